"""What a server refuses."""

import gzip
import json
import os
import pathlib
import signal
import socket
import ssl
import subprocess
import urllib.request

import pytest

from helpers import command
from serving import HALVE, until

INFER = "/v2/models/halve/infer"


def request(shape=(1,), **rest):
    return json.dumps({"inputs": [{"name": "x", "datatype": "INT32", "shape": shape, **rest}]})


def exchange(server, sent):
    """All that the server says to these bytes, until it closes."""
    with socket.create_connection(("127.0.0.1", server.port), 60) as raw:
        raw.sendall(sent)
        with raw.makefile("rb") as reader:
            return reader.read()


def test_malformed_requests_are_named(serve):
    server = serve(HALVE, "--max-body", "64K")
    binary = request(parameters={"binary_data_size": 4})
    length = "Inference-Header-Content-Length"
    for body, headers, cause in [
        ("", {}, "JSON"),
        (request(data=[2])[:-3], {}, "JSON"),
        (b"\xff\x00{", {}, "JSON"),
        ("[" * 1000, {}, "nested"),
        ('{"inputs": []}', {}, '"x"'),
        (request(data=[2, 4]), {}, '"x"'),
        (request(data=[2**31]), {}, '"x"'),
        (request(data=["2"]), {}, '"x"'),
        (request([-1], data=[2]), {}, "shape"),
        (request([2**62], data=[2]), {}, "rows"),
        (request([2**32, 2**32], data=[2]), {}, "shape"),
        (binary + "ab", {length: len(binary)}, "bytes"),
        (binary + "abcdef", {length: len(binary)}, "bytes"),
        (binary + "abcd", {length: 10**6}, length),
        (binary + "abcd", {length: -1}, length),
        (gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"}, "limit"),
        (b"plain", {"Content-Encoding": "gzip"}, "gzip"),
    ]:
        status, answer = server.ask("POST", INFER, body, headers)
        assert status == 400, body
        assert cause in answer["error"], body
    assert server.must("POST", INFER, request(data=[8]))["outputs"][0]["data"] == [4]


def test_every_truncation_and_changed_byte_gets_an_answer(serve):
    server = serve(HALVE)
    whole = request([2], data=[2, 4]).encode()
    for at in range(len(whole)):
        assert server.ask("POST", INFER, whole[:at])[0] == 400
        for byte in b'"[]\\\0':
            changed = whole[:at] + bytes([byte]) + whole[at + 1 :]
            assert server.ask("POST", INFER, changed)[0] == (200 if changed == whole else 400)


def test_pipelined_requests_are_answered_in_order(serve):
    sent = b""
    for x in range(2, 42, 2):
        body, last = f'{{"x":{x}}}', "Connection: close\r\n" * (x == 40)
        head = f"POST /v2/models/halve/generate HTTP/1.1\r\nHost: localhost\r\n{last}"
        sent += f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    replies = exchange(serve(HALVE), sent).split(b"HTTP/1.1 200 OK")[1:]
    assert [json.loads(each.split(b"\r\n\r\n")[1])["half"] for each in replies] == [*range(1, 21)]


def test_the_server_sleeps_while_a_pipelined_request_waits_its_turn(serve):
    server = serve(HALVE)
    worker = server.program("halve")["pid"]
    head = "POST /v2/models/halve/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: 7\r\n"
    stat = pathlib.Path(f"/proc/{server.process.pid}/stat")
    os.kill(worker, signal.SIGSTOP)
    with socket.create_connection(("127.0.0.1", server.port), 60) as raw:
        raw.sendall(f'{head}\r\n{{"x":2}}'.encode())
        server.must("GET", "/v2/health/live")
        raw.sendall(f'{head}Connection: close\r\n\r\n{{"x":4}}'.encode())
        server.must("GET", "/v2/health/live")
        until(lambda: stat.read_text().split()[2] == "S")
        os.kill(worker, signal.SIGCONT)
        with raw.makefile("rb") as reader:
            assert reader.read().count(b"HTTP/1.1 200 OK") == 2


def test_unfinished_and_oversized_requests_are_dropped(serve):
    server = serve(HALVE, "--idle-timeout", 0.5, "--max-body", "1K")
    head = f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\n".encode()
    assert exchange(server, head) == b""
    assert exchange(server, head + b"Content-Length: 99\r\n\r\n{") == b""
    assert exchange(server, head + b"Content-Length: 1025\r\n\r\n").startswith(b"HTTP/1.1 413")


def test_a_connection_past_the_limit_is_told_so(serve):
    server = serve("--max-connections", 1)
    first = server.connect()
    first.request("GET", "/v2/health/live")
    first.getresponse().read()
    assert exchange(server, b"").startswith(b"HTTP/1.1 503")
    first.close()


def test_control_needs_the_token_and_pages_elsewhere_get_nothing(serve):
    server = serve(HALVE)
    stop = "/rota/programs/halve/stop"
    assert server.ask("POST", stop, headers={})[0] == 401
    assert server.ask("POST", stop, headers={"Authorization": "Bearer " + "0" * 64})[0] == 401
    assert server.ask("GET", stop)[0] == 405
    for header in ({"Host": "elsewhere.invalid"}, {"Origin": "http://elsewhere.invalid"}):
        assert server.ask("POST", stop, headers=server.owner | header)[0] == 403
    for name in ("..", "..%2Fout", "a%0Ab", "%FF", "a" * 129):
        assert server.ask("PUT", f"/rota/programs/{name}", HALVE.read_bytes())[0] == 400
    assert server.program("halve")["state"] == "running"
    for name in ("", "token", "control.sock"):
        assert (server.state / name).stat().st_mode & 0o077 == 0


def test_a_request_token_allows_no_control(serve, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsixteen-or-more-letters\r\n")
    server = serve(HALVE, "--request-token-file", tmp_path / "token")
    client = {"Authorization": "Bearer sixteen-or-more-letters"}
    for headers, codes in ((client, [200, 401]), ({}, [401, 401]), (server.owner, [200, 200])):
        routes = (INFER, "/rota/programs/halve/start")
        assert [server.ask("POST", to, request(data=[2]), headers)[0] for to in routes] == codes


def test_an_address_beyond_loopback_needs_a_token(tmp_path):
    arguments = ("serve", "--host=0.0.0.0", "--port=0", "--state-dir", tmp_path)
    assert "needs a token" in command(*arguments, status=1, env={"XDG_RUNTIME_DIR": str(tmp_path)})


def test_tls(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(
        [
            *["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"],
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
        ],
        check=True,
        capture_output=True,
    )
    server = serve(HALVE, "--tls-cert", certificate, "--tls-key", key)
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), secure)
    with opener.open(f"{server.url}/v2/models/halve/generate", b'{"x": 6}') as reply:
        assert json.load(reply)["half"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--port=65536"], "--port"), ([HALVE, "--queue=0"], "queue"), ([HALVE, HALVE], "two")],
)
def test_a_mistaken_option_is_named(tmp_path, arguments, cause):
    assert cause in command("serve", "--port=0", "--state-dir", tmp_path, *arguments, status=2)
