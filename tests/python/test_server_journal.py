"""A journal's files: their limits, and damage to them."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess

import pytest

from fleets import journal
from helpers import build, command
from limits import limit
from serving import HALVE, adder, until
from test_executors import recorder

PROGRAM, CALL = "/rota/programs/journal", "/v2/models/journal/generate"
MARK = 0x0123456789ABCDEF


def files_of(server):
    return {path.suffix: path for path in (server.state / "state").iterdir()}


def flip_the_mark(path):
    mark, contents = MARK.to_bytes(8, "little"), path.read_bytes()
    assert mark in contents
    path.write_bytes(contents.replace(mark, b"\0" + mark[1:]))


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:4096]),
    "flipped": flip_the_mark,
}


@pytest.mark.parametrize("padding", [0, 4096], ids=["database", "snapshot"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_never_served(serve, tmp_path, padding, damage):
    server = serve(journal(tmp_path, padding), HALVE)
    server.call("journal", x=MARK)
    saved = server.must("GET", f"{PROGRAM}/state")
    server.stop()
    files = files_of(server)
    database = files.pop(".db")
    assert len(files) == (padding > 0)
    DAMAGE[damage](files.popitem()[1] if padding else database)

    server = serve()
    status, reply = server.ask("POST", CALL, {"x": 1})
    assert status == 503 and "restore or reset" in reply["error"]
    assert server.ask("POST", f"{PROGRAM}/start")[0] == 400
    assert server.ask("GET", f"{PROGRAM}/state")[0] == 400
    assert server.call("halve", x=8)["half"] == 4
    server.must("PUT", f"{PROGRAM}/state", saved)
    assert server.call("journal", x=1)["answer"] == [MARK + 1, 2]


def test_stored_state_is_not_dropped_by_a_version_without_any(serve, tmp_path):
    server = serve(path := journal(tmp_path))
    server.call("journal", x=5)
    server.must("POST", "/v2/repository/models/journal/unload")
    status, reply = server.ask("PUT", PROGRAM, HALVE.read_bytes())
    assert status == 400 and "reset" in reply["error"]
    server.must("PUT", PROGRAM, path.read_bytes())
    assert server.call("journal", x=1)["answer"] == [6, 2]


def test_a_repeat_gets_no_reply_of_another_versions_type(serve, tmp_path):
    server = serve()
    server.must("PUT", PROGRAM, adder(tmp_path, 1).read_bytes())
    once = {"x": 5, "parameters": {"client_id": "c", "sequence_number": 1}}
    server.must("POST", CALL, once)
    description = {
        "inputs": [{"name": "x", "type": "i64[]"}],
        "outputs": [{"name": "answer", "type": "f64[3]"}],
        "state": [{"name": "total", "type": "i64[]"}],
        "steps": [{"op": "kernel", "kernel": "nothing", "outputs": ["answer", "total"]}],
    }
    source = "const char *nothing(const rota_kernel_frame *frame) { return 0; }"
    server.must("PUT", PROGRAM, build(tmp_path / "floats", source, description).read_bytes())
    status, reply = server.ask("POST", CALL, once)
    assert status == 400 and "was applied" in reply["error"]


def test_a_long_journal_gets_a_checkpoint_early(serve, tmp_path):
    source = """
        #include <stdint.h>
        const char *add(const rota_kernel_frame *frame) {
            int64_t *total = frame->args[2].data;
            *(int64_t *)frame->args[1].data = *total += *(const uint8_t *)frame->args[0].data;
            return 0;
        }"""
    size = 4 << 20
    description = {
        "inputs": [{"name": "x", "type": f"u8[{size}]"}],
        "outputs": [{"name": "now", "type": "i64[]"}],
        "state": [{"name": "total", "type": "i64[4096]"}],
        "steps": [{"op": "kernel", "kernel": "add", "inputs": ["x"], "outputs": ["now", "total"]}],
    }
    server = serve("--snapshot", 10**6)
    server.must("PUT", PROGRAM, build(tmp_path / "wide", source, description).read_bytes())
    given = {"name": "x", "datatype": "UINT8", "shape": [size]}
    head = json.dumps({"inputs": [given | {"parameters": {"binary_data_size": size}}]}).encode()

    def add(server, x):
        headers = {"Inference-Header-Content-Length": len(head)}
        status, reply = server.ask("POST", CALL, head + bytes([x]) * size, headers)
        assert status == 200, reply
        return reply["outputs"][0]["data"][0]

    count = limit("LONG_JOURNAL_BYTES") // size
    for x in range(1, count):
        add(server, x)
    assert files_of(server).keys() == {".db", ".db-wal"}
    add(server, count)
    until(lambda: any(suffix[1:].isdigit() for suffix in files_of(server)))
    add(server, count + 1)
    server.kill()
    assert add(serve(), 0) == sum(range(count + 2))


def test_the_oldest_clients_are_forgotten(serve, tmp_path):
    server, most = serve(journal(tmp_path), "--durable=false"), limit("MAX_CLIENTS")

    def add(connection, client):
        body = {"x": 1, "parameters": {"client_id": str(client), "sequence_number": 1}}
        connection.request("POST", CALL, json.dumps(body))
        return json.load(connection.getresponse())["answer"][0]

    with contextlib.closing(server.connect()) as connection:
        for client in range(most + 1):
            add(connection, client)
    server.stop()
    with contextlib.closing(sqlite3.connect(files_of(server)[".db"])) as database:
        assert database.execute("SELECT count(*) FROM receipts").fetchone() == (most,)
    with contextlib.closing(serve().connect()) as connection:
        assert [add(connection, client) for client in (1, most, 0)] == [2, most + 1, most + 2]


@pytest.mark.parametrize("suffix", [".db-wal", ""], ids=["log", "restored snapshot"])
def test_a_missing_file_is_noticed(serve, tmp_path, suffix):
    server = serve(journal(tmp_path))
    server.call("journal", x=5)
    if not suffix:
        server.must("PUT", f"{PROGRAM}/state", server.must("GET", f"{PROGRAM}/state"))
    server.kill()
    files_of(server)[suffix].unlink()
    for _ in range(2):
        server = serve()
        status, reply = server.ask("POST", CALL, {"x": 1})
        assert status == 503 and "restore or reset" in reply["error"]
        server.stop()


LOG_DAMAGE = {
    "flipped": flip_the_mark,
    "cut": lambda path: os.truncate(path, path.read_bytes().index(MARK.to_bytes(8, "little"))),
    "emptied": DAMAGE["emptied"],
}


@pytest.mark.parametrize("padding", [0, 4096], ids=["state", "calls"])
@pytest.mark.parametrize("damage", LOG_DAMAGE)
def test_damage_in_the_log_is_not_taken_for_a_torn_write(serve, tmp_path, padding, damage):
    server = serve(journal(tmp_path, padding), "--snapshot", 10**6)
    for x in (0, MARK, 1):
        server.call("journal", x=x)
    server.kill()
    LOG_DAMAGE[damage](files_of(server)[".db-wal"])
    for _ in range(2):
        server.stop()
        server = serve()
        program = server.program("journal")
        assert program["state"] == "failed" and "that were synced" in program["reason"]
    server.must("POST", f"{PROGRAM}/reset")
    assert server.call("journal", x=1)["answer"] == [1, 1]
    assert len(list((server.state / "synced").iterdir())) == 1


@pytest.mark.parametrize("left", [None, b"", b"\xff" * 16], ids=["missing", "empty", "noise"])
def test_a_torn_write_and_a_lost_count_of_syncs_are_no_damage(serve, tmp_path, left):
    server = serve(journal(tmp_path))
    server.call("journal", x=5)
    server.kill()
    with files_of(server)[".db-wal"].open("ab") as log:
        log.write(b"\x55" * 1000)
    (count,) = (server.state / "synced").iterdir()
    count.unlink() if left is None else count.write_bytes(left)
    assert serve().call("journal", x=1)["answer"] == [6, 2]


def test_an_action_whose_index_was_not_synced_is_taken_back(serve, tmp_path):
    """A preloaded library fails the state directory's fsync while a file says so."""
    source, library, flag = tmp_path / "fail.c", tmp_path / "fail.so", tmp_path / "flag"
    source.write_text(f"""
        #include <errno.h>
        #include <fcntl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int fsync(int fd) {{
            if (!access("{flag}", F_OK) && !faccessat(fd, "index.json", F_OK, 0))
                return errno = EIO, -1;
            return syscall(SYS_fsync, fd);
        }}""")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    preload = ["env", f"LD_PRELOAD={library}", "ASAN_OPTIONS=verify_asan_link_order=0"]
    server = serve(journal(tmp_path), prefix=preload)
    server.call("journal", x=100)
    flag.touch()
    assert server.ask("POST", f"{PROGRAM}/reset")[0] == 500
    assert server.ask("POST", CALL, {"x": 7})[0] == 503
    flag.unlink()
    until(lambda: server.ask("POST", CALL, {"x": 1})[0] == 200)
    server.kill()
    assert serve().call("journal", x=0)["answer"] == [101, 3]


def test_a_worker_that_loses_its_state_gets_it_from_the_disk(serve, tmp_path):
    """Its own replay is killed until it gives up."""
    server = serve("--snapshot", 10**6)
    server.must("PUT", "/rota/programs/log", recorder(tmp_path, padding=4096))
    server.call("log", x=7, ms=300)
    killed = set()

    def has_given_up():
        pid = server.program("log")["pid"]
        if "the state is lost" in server.log.read_text():
            return True
        if pid and pid not in killed and server.program("log")["ready"]:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)
        return False

    until(has_given_up)
    until(lambda: server.ask("POST", "/v2/models/log/generate", {"x": 0, "ms": 0})[0] == 200)
    assert server.call("log", x=1, ms=0)["answer"][0] == 71


@pytest.mark.parametrize("ms", [60, 90, 120, 400])
def test_a_call_that_a_stop_cuts_short_is_answered_truly(serve, tmp_path, ms):
    server = serve("--drain", 0.05)
    server.must("PUT", "/rota/programs/log", recorder(tmp_path))
    with contextlib.closing(server.connect()) as caller:
        caller.request("POST", "/v2/models/log/generate", json.dumps({"x": 7, "ms": ms}))
        server.program("log")
        server.must("POST", "/rota/programs/log/stop")
        status = caller.getresponse().status
    server.must("POST", "/rota/programs/log/start")
    assert (status, server.call("log", x=0, ms=0)["answer"][0]) in ((200, 7), (503, 0))


def test_the_inputs_of_runs_outlast_a_reset_of_an_unloaded_program(serve, tmp_path):
    server = serve(journal(tmp_path), "--rate", 100)
    server.must("PUT", f"{PROGRAM}/inputs", {"x": 70})
    server.must("POST", "/v2/repository/models/journal/unload")
    server.must("POST", "/v2/repository/models/journal/load?reset=true")
    until(lambda: server.ask("GET", f"{PROGRAM}/latest")[0] == 200)
    total, runs = server.must("GET", f"{PROGRAM}/latest")["outputs"][0]["data"]
    assert total == 70 * runs


def test_durability_comes_back_when_its_flag_is_taken_out(serve, tmp_path):
    server = serve(path := journal(tmp_path), "--durable=false", "--queue=7")
    assert "not durable" in command("ps", "--state-dir", server.state)
    server.stop()
    server = serve(path)
    assert server.program("journal")["settings"] == {"queue": "7"}
    assert "not durable" not in command("ps", "--state-dir", server.state)
