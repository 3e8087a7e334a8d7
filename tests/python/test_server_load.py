"""Large bodies, which other threads convert, and many connections."""

import base64
import contextlib
import gzip
import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import build
from serving import until

COUNT = 2_000_000
LARGE = json.dumps({"x": [0.12345678901234567] * (COUNT - 1) + [7]}).encode()


def copier(directory, type=f"f32[{COUNT}]", output="y"):
    description = {
        "inputs": [{"name": "x", "type": type}],
        "outputs": [{"name": output, "type": type}],
        "steps": [{"op": "copy", "from": "x", "to": output}],
    }
    return build(directory / output, "", description).rename(directory / "copier.rota")


def keeper(directory):
    """It answers with the `x` of the call before, and takes a large input beside that."""
    description = {
        "inputs": [{"name": "x", "type": "i32[]"}],
        "outputs": [{"name": "before", "type": "i32[]"}],
        "state": [{"name": "last", "type": "i32[]"}],
        "steps": [
            {"op": "kernel", "kernel": "keep", "inputs": ["x"], "outputs": ["before", "last"]}
        ],
    }
    description["inputs"].append({"name": "ballast", "type": f"u8[{4 * COUNT}]"})
    source = """
        #include <stdint.h>
        const char *keep(const rota_kernel_frame *frame) {
            int32_t *last = frame->args[2].data;
            *(int32_t *)frame->args[1].data = *last;
            *last = *(const int32_t *)frame->args[0].data;
            return 0;
        }"""
    return build(directory / "keeper", source, description).rename(directory / "keeper.rota")


def has_read_all(connection):
    """Whether the kernel holds nothing that this client has sent."""
    port = f":{connection.sock.getsockname()[1]:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    sending = [row[4].split(":")[0] for row in rows if row[1].endswith(port) and row[3] == "01"]
    unread = [row[4].split(":")[1] for row in rows if row[2].endswith(port) and row[3] == "01"]
    return not any(int(count, 16) for count in sending + unread)


def send(server, name, body, headers=None, route="generate"):
    connection = server.connect()
    connection.request("POST", f"/v2/models/{name}/{route}", body, headers or {})
    until(lambda: has_read_all(connection))
    return contextlib.closing(connection)


def user_ticks(server):
    """Of CPU time outside the kernel, by the name of the thread."""
    ticks = {}
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name, fields = (task / "stat").read_text().split("(")[1].split(")")
            ticks[name] = ticks.get(name, 0) + int(fields.split()[11])
    return ticks


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_large_body_and_its_reply_are_converted_off_the_loop(serve, tmp_path, encoding):
    server = serve(copier(tmp_path))
    body = gzip.compress(LARGE, 1) if encoding == "gzip" else LARGE
    for _ in range(3):
        with send(server, "copier", body, {"Content-Encoding": encoding}) as connection:
            assert connection.getresponse().read().endswith(b", 0.12345679, 7.0]}")
    ticks = user_ticks(server)
    assert ticks["rota-work"] > 2 * ticks["rota-server"], ticks


def send_quick(server, **parameters):
    """To the keeper. With a type of 64 bits it would count as slow, and wait for a thread."""
    ballast = {"name": "ballast", "datatype": "UINT8", "shape": [4 * COUNT]}
    inputs = [
        {"name": "x", "datatype": "INT32", "shape": [], "data": [2]},
        {**ballast, "parameters": {"binary_data_size": 4 * COUNT}},
    ]
    head = json.dumps({"inputs": inputs, "parameters": parameters}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    return send(server, "keeper", head + bytes(4 * COUNT), headers, "infer")


def test_a_large_load_request_is_read_off_the_loop(serve, tmp_path):
    server, route = serve(), "/v2/repository/models/copier/load"
    junk = b'{"parameters": {"file:1/model.rota": "%s"}}' % (b"AAAA" * (8 << 20))
    for _ in range(3):
        status, answer = server.ask("POST", route, junk, server.owner)
        assert status == 400 and "not a Rota program" in answer["error"]
    ticks = user_ticks(server)
    assert ticks["rota-work"] > 2 * ticks["rota-server"], ticks

    file = base64.b64encode(copier(tmp_path).read_bytes()).decode()
    body = json.dumps({"parameters": {"file:1/model.rota": file, "queue": 7}}).encode()
    padding = b" " * (1 << 20)
    assert (
        "not valid JSON" in server.ask("POST", route, padding + body[:-1], server.owner)[1]["error"]
    )
    assert server.must("POST", route, padding + body)["settings"] == {"queue": "7"}


def test_a_call_that_is_quick_to_read_does_not_overtake_one_before_it(serve, tmp_path):
    server = serve(keeper(tmp_path))
    slow = json.dumps({"x": 1, "ballast": [100] * (4 * COUNT)})
    with send(server, "keeper", slow) as first, send_quick(server) as second:
        assert json.load(second.getresponse())["outputs"][0]["data"] == [1]
        assert json.load(first.getresponse())["before"] == 0


@pytest.mark.parametrize(("parameters", "status"), [({"timeout": 1}, 503), ({"priority": -1}, 400)])
def test_a_timeout_or_a_refusal_does_not_wait_for_the_call_before(
    serve, tmp_path, parameters, status
):
    server = serve(keeper(tmp_path))
    slow = json.dumps({"x": 1, "ballast": [100] * (4 * COUNT - 1) + [256]})

    def has_failed_first():
        with send(server, "keeper", slow) as first, send_quick(server, **parameters) as second:
            assert second.getresponse().status == status
            last = json.load(first.getresponse())["error"]
        return server.program("keeper")["failures"]["recent"][0]["message"] == last

    until(has_failed_first)


def test_an_upgrade_or_a_stop_waits_for_a_body_that_is_being_read(serve, tmp_path):
    server = serve(copier(tmp_path))
    upgrade = ("PUT", "/rota/programs/copier", copier(tmp_path, output="z").read_bytes())
    for version, change in enumerate([upgrade, ("POST", "/rota/programs/copier/stop")], 1):
        with send(server, "copier", LARGE) as connection, ThreadPoolExecutor() as threads:
            reply = threads.submit(lambda: connection.getresponse().read())
            server.must(*change)
            assert f'"model_version":"{version}"'.encode() in reply.result()[:100]
            assert reply.result().endswith(b", 7.0]}")


def test_clients_that_leave_while_their_bodies_are_read_give_their_room_back(serve, tmp_path):
    server = serve(copier(tmp_path), "--queue=1")
    for _ in range(3):
        with send(server, "copier", LARGE):
            pass
        until(lambda: server.ask("POST", "/v2/models/copier/generate", "{}")[0] == 400)
    with send(server, "copier", LARGE) as connection:
        assert connection.getresponse().read().endswith(b", 7.0]}")


def test_ten_thousand_connections_are_held_and_each_is_answered(serve, tmp_path):
    count, (soft, hard) = 10_000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2 * count:
        pytest.skip("this machine cannot run it: its limit on open files is too low")
    server = serve(copier(tmp_path, "i32[]"))
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        address = ("127.0.0.1", server.port)
        clients = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(count)]
        for first in range(0, count, 1000):
            wave = list(enumerate(clients[first : first + 1000], first))
            for number, client in wave:
                head = b"POST /v2/models/copier/generate HTTP/1.1\r\nContent-Length: 12\r\n\r\n"
                client.sendall(head + b'{"x": %5d}' % number)
            for number, client in wave:
                assert client.recv(1024).endswith(b'"y":%d}' % number)
        assert f"rota_connections {count + 1}\n".encode() in server.must("GET", "/metrics")
