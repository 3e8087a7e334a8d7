"""The commands that control a server."""

import contextlib
import http.server
import json
import os
import pty
import re
import select
import subprocess
import threading

import numpy as np
import pytest

from helpers import COMMAND, command
from serving import COUNTDOWN, HALVE, Server, adder

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")


@pytest.fixture(autouse=True)
def no_other_server(monkeypatch):
    for name in ("ROTA_SERVER", "ROTA_TOKEN", "ROTA_STATE_DIR", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)


def rota(server, *arguments, env=None, **options):
    return command(*arguments, env={**server.environment, **(env or {})}, **options)


@pytest.fixture(scope="module")
def adders(tmp_path_factory):
    return [adder(tmp_path_factory.mktemp("adder"), version) for version in (1, 2)]


def add(server, x):
    """The total, and the version that gave it."""
    return np.array(json.loads(rota(server, "call", "sum", x))["answer"])[..., 1:].tolist()


@contextlib.contextmanager
def impostor(status, body):
    """The URL of a server that gives one answer to everything."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            contents = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(contents)))
            self.end_headers()
            self.wfile.write(contents)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def test_a_programs_life(serve, adders):
    server = serve()
    assert rota(server, "load", adders[0], "--name=sum") == "sum: running, version 1\n"
    assert add(server, 5) == [5, 1]
    assert rota(server, "load", adders[1], "--name=sum") == "sum: running, version 2\n"
    assert add(server, 1) == [6, 2]
    assert rota(server, "rollback", "sum") == "sum: running, version 3\n"
    assert rota(server, "stop", "sum") == "sum: stopped, version 3\n"
    assert "stopped" in rota(server, "call", "sum", 1, status=1)
    assert rota(server, "start", "sum") == "sum: running, version 3\n"
    assert add(server, 1) == [7, 1]
    rota(server, "rollback", "sum", "--reset")
    assert add(server, 1) == [1, 2]
    rota(server, "load", "-", "--name=sum", "--reset", input=adders[0].read_bytes())
    assert add(server, 2) == [2, 1]
    assert rota(server, "unload", "sum") == "sum: unloaded, version 5\n"
    assert 'no program named "sum" is loaded' in rota(server, "start", "sum", status=3)
    assert rota(server, "unload", "sum", "--forget") == "sum: forgotten\n"


def test_settings_and_odd_names_arrive(serve):
    server = serve()
    rota(server, "load", HALVE, "--queue=8", "--timeout", 5)
    rota(server, "load", HALVE, "--timeout=")
    assert server.program("halve")["settings"] == {"queue": "8"}
    rota(server, "load", HALVE, "--name", "é ?#%2F&")
    assert rota(server, "call", "é ?#%2F&", 8) == '{"half": 4}\n'


def test_mistakes_name_their_cause(serve, tmp_path):
    server = serve(HALVE, "--max-body=1M")
    (tmp_path / "text.rota").write_text("not a program")
    (tmp_path / "large.rota").write_bytes(bytes(2 << 20))
    for status, cause, *arguments in [
        (3, "none.rota: cannot open", "load", tmp_path / "none.rota"),
        (3, "not a Rota program", "load", tmp_path / "text.rota"),
        (1, "--max-body", "load", tmp_path / "large.rota", "--server", server.url),
        (1, "cannot be halved", "call", "halve", 3),
        (2, "queue needs a whole number", "load", HALVE, "--queue=0"),
        (2, "needs --name", "load", "-"),
        (2, "a program's name", "stop", ".."),
        (1, "no earlier version", "rollback", "halve"),
        (3, 'no program named "other"', "call", "other"),
        (4, 'input "x" (i32[]) is missing', "call", "halve"),
        (4, 'no input is named "y"', "call", "halve", "y=1"),
        (2, "save, restore or reset", "state", "halve"),
        (2, "NAME is missing", "state", "save"),
        (2, "unexpected argument", "state", "reset", "halve", "file"),
        (1, "has no state", "state", "save", "halve"),
        (1, "cannot write", "trace", "halve", "-o", tmp_path),
        (2, "needs a terminal", "top"),
        (2, "a server's URL is like", "ps", "--server=ftp://127.0.0.1:1"),
        (2, "not both", "ps", "--server", server.url, "--state-dir", server.state),
        (1, "no server answers at", "ps", "--state-dir", tmp_path),
    ]:
        assert cause in rota(server, *arguments, status=status), arguments


def test_call_prints_what_run_does(serve, tmp_path):
    server = serve(HALVE)
    np.save(tmp_path / "x.npy", np.arange(2, 200, 2, dtype=np.int32))
    for given in ("8", "x=[2, 4]", "[]", '{"x": 6}', tmp_path / "x.npy"):
        assert rota(server, "call", "halve", given) == command("run", HALVE, given)
    rota(server, "call", "halve", tmp_path / "x.npy", "-o", tmp_path / "a/b", "--timeout=60")
    assert np.load(tmp_path / "a/b/half.npy").tolist() == list(range(1, 100))
    rota(server, "load", COUNTDOWN)
    assert rota(server, "call", "countdown", 3) == command("run", COUNTDOWN, 3)


def test_a_stack_for_a_stateful_program_goes_in_order(serve, adders):
    server = serve()
    rota(server, "load", adders[0], "--name=sum")
    assert add(server, "[1, 2, 3]") == [[1, 1], [3, 1], [6, 1]]
    assert "request 1" in rota(server, "call", "sum", "[1, -1, 1]", status=1)


def test_state(serve, adders, tmp_path):
    server, file = serve(), tmp_path / "snapshot"
    rota(server, "load", adders[0], "--name=sum")
    add(server, 5)
    rota(server, "state", "save", "sum", file)
    rota(server, "state", "reset", "sum")
    assert add(server, 1) == [1, 1]
    rota(server, "state", "restore", "sum", file)
    assert add(server, 1) == [6, 1]
    rota(server, "state", "restore", "sum", input=b"junk", status=4)
    rota(server, "state", "save", "other", file, status=3)
    rota(server, "state", "restore", "sum", input=file.read_bytes())
    assert add(server, 2) == [7, 1]


def test_a_save_that_fails_leaves_the_last_one_whole(serve, adders, tmp_path):
    server, file = serve(), tmp_path / "snapshot"
    rota(server, "load", adders[0], "--name=sum")
    rota(server, "state", "save", "sum", file)
    saved = file.read_bytes()
    save = [COMMAND, "state", "save", "sum", file, "--state-dir", server.state]
    result = subprocess.run(
        ["sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "sh", *save], capture_output=True
    )
    assert result.returncode == 1 and b"cannot write" in result.stderr
    assert file.read_bytes() == saved


def test_ps_and_trace(serve, tmp_path):
    server = serve(HALVE)
    server.call("halve", x=2)
    headings, row = map(str.split, rota(server, "ps").splitlines())
    assert " ".join(headings) == (
        "NAME STATE VERSION BACKEND PID CPU MEMORY REQUESTS FAILURES QUEUE COMPUTE CRASHES"
    )
    (program,) = json.loads(rota(server, "ps", "--json"))["programs"]
    assert row[:5] == ["halve", "running", "1", program["backend"], str(program["pid"])]
    assert re.fullmatch(r"[\d.]+s [\d.]+[KMG] 1 0( [\d.]+[um]?s){2} 0", " ".join(row[5:]))
    rota(server, "trace", "halve", "-o", tmp_path / "trace.json")
    assert rota(server, "trace", "halve") == (tmp_path / "trace.json").read_text()
    assert json.loads(rota(server, "trace", "halve"))["traceEvents"][-1]["ph"] == "X"


def test_finding_the_local_server(serve, tmp_path):
    def found(*arguments, **options):
        return json.loads(rota(first, "ps", "-j", *arguments, **options))["server"]["pid"]

    serve().kill()  # its link stays, and leads to the same directory
    first = serve()
    assert found() == first.process.pid
    home = tmp_path / ("long" * 30)
    home.mkdir()
    second = Server(home)
    try:
        (link,) = (home / "rota").iterdir()
        link.rename(first.state.parent / "rota" / link.name)
        message = rota(first, "ps", status=2)
        assert "2 servers" in message
        assert str(first.state) in message
        assert found("--state-dir", second.state) == second.process.pid
        assert found(env={"ROTA_STATE_DIR": str(second.state)}) == second.process.pid
    finally:
        second.stop()
    assert found(env={"ROTA_STATE_DIR": str(second.state)}) == first.process.pid
    first.kill()
    assert "no server is running" in rota(first, "ps", status=1)


def test_a_url_needs_the_token_and_no_proxy(serve):
    server = serve(HALVE)
    token = server.state / "token"
    with impostor(502, {"error": "the proxy was used"}) as proxy:
        env = {"ROTA_SERVER": server.url + "/", "http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        assert "halve" in rota(server, "ps", env=env)
        assert "halve" in rota(server, "ps", env={**env, "ROTA_SERVER": ""})
        assert "--token-file" in rota(server, "stop", "halve", env=env, status=1)
        rota(server, "stop", "halve", env={**env, "ROTA_TOKEN": token.read_text()})
        env["ROTA_TOKEN"] = "wrong"
        assert "does not accept" in rota(server, "start", "halve", env=env, status=1)
        rota(server, "start", "halve", "--token-file", token, env=env)
        env["ROTA_TOKEN"] = "two\nlines"
        assert "one word" in rota(server, "start", "halve", env=env, status=2)


def test_control_characters_from_a_server_are_not_printed():
    text = "a\x1b[2J\x9b\x7f\rz"
    listing = {"programs": [{"name": text, "state": text, "reason": text, text: 1}, None]}
    with impostor(200, listing) as url:
        assert not CONTROLS.search(command("ps", "--server", url))
        for arguments in (["ps", "--json"], ["trace", "any"]):
            printed = command(*arguments, "--server", url)
            assert not CONTROLS.search(printed)
            assert json.loads(printed) == listing
    with impostor(500, {"error": text}) as url:
        assert not CONTROLS.search(command("stop", "any", "--server", url, status=1))


@pytest.mark.parametrize(
    ("shape", "cause"), [([2], "outputs are not those"), ([2, -1], "no fixed shape")]
)
def test_call_checks_what_the_server_says(shape, cause):
    metadata = {"inputs": [], "outputs": [{"name": "y", "datatype": "FP32", "shape": shape}]}
    with impostor(200, metadata) as url:
        assert cause in command("call", "any", "--server", url, status=1)


def test_top(serve):
    def wait_for(pattern):
        shown = b""
        while not re.search(pattern, shown):
            assert select.select([terminal], [], [], 60)[0], shown
            shown += os.read(terminal, 4096)

    server = serve(HALVE)
    terminal, its_side = pty.openpty()
    top = subprocess.Popen(
        [COMMAND, "top", "--interval=0.02"],
        stdin=its_side,
        stdout=its_side,
        env={**server.environment, "TERM": "vt100", "COLUMNS": "200", "LINES": "24"},
    )
    try:
        wait_for(rb"(?s)CPU%.*MEMORY.*REQ/S.*halve.*running")
        wait_for(rb"0\.0")
        rota(server, "load", COUNTDOWN)
        wait_for(b"countdown")
        server.stop()
        wait_for(b"no answer")
        os.write(terminal, b"q")
        assert top.wait(60) == 0
    finally:
        top.kill()
        top.wait()
        os.close(terminal)
        os.close(its_side)
