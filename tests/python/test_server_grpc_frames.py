"""gRPC frame by frame, for what its own clients never send or never show."""

import contextlib
import gzip
import http.client
import json
import resource
import signal
import socket
import struct
import subprocess
import urllib.parse

import h2.config
import h2.connection
import h2.events
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from helpers import build
from limits import limit
from serving import HALVE, Server, endless, until

INVALID, DEADLINE, EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAUTHENTICATED = 3, 4, 8, 12, 13, 16
UNAVAILABLE = 14
SERVICE = "/inference.GRPCInferenceService/"


def framed(data, flag=0):
    return struct.pack(">BI", flag, len(data)) + data


def request(model, name, x, id=""):
    made = service_pb2.ModelInferRequest(model_name=model, id=id, raw_input_contents=[x.tobytes()])
    made.inputs.add(name=name, datatype=f"INT{8 * x.itemsize}", shape=x.shape)
    return made.SerializeToString()


FOUR = request("halve", "x", np.int32([4]))


def connect(server):
    host, port = server.grpc.split(":")
    return socket.create_connection((host, int(port)), 60)


class Peer(contextlib.AbstractContextManager):
    """It gives back no window, so it takes 64 KiB of replies in all."""

    def __init__(self, server):
        self.socket, self.events = connect(server), []
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.h2.initiate_connection()
        self.wait(h2.events.WindowUpdated)

    def __exit__(self, *cause):
        self.socket.close()

    def find(self, kind, stream=None):
        alike = [each for each in self.events if isinstance(each, kind)]
        return [each for each in alike if stream is None or each.stream_id == stream]

    def wait(self, kind, stream=None):
        self.socket.sendall(self.h2.data_to_send())
        while not self.find(kind, stream):
            data = self.socket.recv(1 << 16)
            assert data, self.events
            self.events += self.h2.receive_data(data)
        self.events.remove(found := self.find(kind, stream)[0])
        return found

    def ping(self):
        self.h2.ping(b"12345678")
        self.wait(h2.events.PingAckReceived)

    def begin(self, method="ModelInfer", more=()):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": SERVICE + method}
        headers |= {":authority": "localhost", "content-type": "application/grpc", **dict(more)}
        self.h2.send_headers(stream, list(headers.items()))
        return stream

    def send(self, stream, data, piece=16384):
        for at in range(0, len(data), piece):
            self.h2.send_data(stream, data[at : at + piece])

    def status(self, stream):
        self.wait(h2.events.StreamEnded, stream)
        last = self.find((h2.events.ResponseReceived, h2.events.TrailersReceived), stream)[-1]
        headers = dict(last.headers)
        return int(headers["grpc-status"]), urllib.parse.unquote(headers.get("grpc-message", ""))

    def call(self, data, more=(), piece=16384):
        self.send(stream := self.begin(more=more), data, piece)
        self.h2.end_stream(stream)
        return self.status(stream)


@pytest.fixture(scope="module")
def forever(tmp_path_factory):
    return endless(tmp_path_factory.mktemp("p"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, forever):
    started = Server(tmp_path_factory.mktemp("s"), HALVE, forever, "--grpc-port=0")
    yield started
    started.stop()


def test_http_is_told_where_to_go(server):
    with contextlib.closing(http.client.HTTPConnection(server.grpc, timeout=60)) as connection:
        connection.request("POST", "/v2/models/halve/infer", bytes(1 << 20))
        reply = connection.getresponse()
        assert reply.status == 400 and "only gRPC" in json.load(reply)["error"]
    with Peer(server) as peer:
        assert peer.call(b"{}", {"content-type": "application/json"})[0] == INVALID
        assert (":status", "415") in peer.find(h2.events.ResponseReceived)[0].headers


GZIP = {"grpc-encoding": "gzip"}
NEVER = framed(request("endless", "until", np.int64([2**39])))


@pytest.mark.parametrize(
    ("data", "headers", "code", "words"),
    [
        (
            framed(FOUR),
            {"content-type": "application/grpc+proto", "grpc-timeout": "99999999H"},
            0,
            "",
        ),
        (framed(FOUR), GZIP, 0, ""),
        (framed(gzip.compress(FOUR), 1), GZIP, 0, ""),
        (framed(FOUR + b"\x1a\x01i\xa0\x06\x01"), {}, 0, ""),  # fields after the raw one
        (NEVER, {"grpc-timeout": "20m"}, DEADLINE, "deadline passed"),
        (b"", {}, INTERNAL, "without a message"),
        (framed(FOUR)[:-1], {}, INTERNAL, "inside a message"),
        (framed(FOUR, 1), {}, INTERNAL, "no grpc-encoding"),
        (framed(FOUR, 2), GZIP, INTERNAL, "does not begin"),
        (framed(FOUR, 1), GZIP, INTERNAL, "not whole gzip"),
        (framed(FOUR), {"grpc-encoding": "snappy"}, UNIMPLEMENTED, "gzip or deflate"),
        (framed(FOUR), {"grpc-timeout": "5"}, INVALID, "grpc-timeout"),
        (framed(FOUR), {"note": "x" * limit("MAX_HEADER_BYTES")}, EXHAUSTED, "metadata"),
        (b"\0\xff\xff\xff\xff", {}, EXHAUSTED, "--max-body"),
        (framed(FOUR[:-1]), {}, INVALID, "not valid protobuf"),
        (framed(FOUR + b"\x3a\0"), {}, INVALID, "1 inputs, and 2 raw_input_contents"),
        (framed(b"\x2a\0" * limit("MAX_REQUEST_FIELDS") + FOUR), {}, INVALID, "fields"),
        (framed(b"\x2a\x80\x80\x20" + b"\x22\0" * (1 << 18) + FOUR), {}, INVALID, "would unpack"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_call_gets_its_status_and_the_connection_goes_on(server, data, headers, code, words):
    with Peer(server) as peer:
        status, text = peer.call(data, headers)
        assert status == code and words in text, text
        assert peer.call(framed(FOUR), piece=1) == (0, "")


def test_a_stranger_is_refused_by_the_headers(server):
    with Peer(server) as peer:
        assert peer.status(stream := peer.begin("RepositoryModelLoad"))[0] == UNAUTHENTICATED
        assert peer.wait(h2.events.StreamReset, stream).error_code == 0


def test_a_client_that_does_not_read_is_held_back(server):
    one = framed(request("halve", "x", np.int32([4]), id="i" * 16000))
    with Peer(server) as peer:
        stream, sent = peer.begin("ModelStreamInfer"), 0
        while peer.h2.local_flow_control_window(stream) >= len(one):
            peer.send(stream, one)
            peer.ping()
            sent += 1
            assert sent * len(one) < 16 << 20
        peer.h2.end_stream(stream)
        peer.h2.increment_flow_control_window(1 << 30)
        peer.h2.increment_flow_control_window(1 << 30, stream)
        assert peer.status(stream) == (0, "")
        data = b"".join(each.data for each in peer.find(h2.events.DataReceived))
        assert data.count(b"i" * 16000) == sent


WIDE_BYTES = 32 << 20
WIDE = framed(request("wide", "x", np.int32(1)))


@pytest.fixture
def wide(serve, tmp_path):
    """A server whose program gives much for little."""
    source = "const char *rest(const rota_kernel_frame *frame) { return 0; }"
    description = {
        "inputs": [{"name": "x", "type": "i32[]"}],
        "outputs": [{"name": "y", "type": f"u8[{WIDE_BYTES}]"}],
        "steps": [{"op": "kernel", "kernel": "rest", "outputs": ["y"]}],
    }
    program = build(tmp_path / "c", source, description).rename(tmp_path / "wide.rota")
    return serve(HALVE, program, "--grpc-port=0")


def test_a_stream_is_held_back_by_the_outputs_to_come(wide):
    """All of them at once would be past the server's limit on bytes in flight."""
    with Peer(wide) as peer:
        peer.send(stream := peer.begin("ModelStreamInfer"), WIDE * 100)
        peer.wait(h2.events.ResponseReceived, stream)
        peer.ping()
        stats = wide.must("GET", "/v2/models/wide/stats")["model_stats"][0]["inference_stats"]
        assert (stats["success"]["count"], stats["fail"]["count"]) == (1, 0)


def test_a_connection_is_held_back_by_the_replies_of_all_its_calls(wide):
    with Peer(wide) as peer:
        count = limit("MAX_UNSENT_PER_CONNECTION") // WIDE_BYTES + 1  # the window takes a little
        for _ in range(count):
            peer.send(unread := peer.begin(), WIDE)
            peer.wait(h2.events.ResponseReceived, unread)
        peer.send(waiting := peer.begin(), framed(request("absent", "x", np.int32(1))))
        peer.ping()
        peer.ping()
        assert not peer.find(h2.events.ResponseReceived, waiting)
        assert wide.call("halve", x=4)["half"] == 2
        peer.h2.reset_stream(unread)
        assert "absent" in peer.status(waiting)[1]


def test_strangers_cannot_take_the_room_for_bodies(server):
    own, further = limit("OWN_PUBLIC_CALLS"), limit("MAX_FURTHER_PUBLIC_CALLS")

    def is_refused(peer, count):
        streams = [peer.begin("ServerLive") for _ in range(count)]
        peer.ping()
        peer.ping()
        return bool(peer.find(h2.events.ResponseReceived)) and peer.status(streams[-1])[0]

    def is_refused_alone(count):
        with Peer(server) as peer:
            return is_refused(peer, count)

    with contextlib.ExitStack() as stack:
        for _ in range(8):
            assert not is_refused(stack.enter_context(Peer(server)), own + further // 8)
        assert is_refused_alone(own + 1) == UNAVAILABLE and not is_refused_alone(own)
    until(lambda: not is_refused_alone(own + 100))


def test_steps_that_are_not_read_end_their_request(server):
    with Peer(server) as peer:
        stream = peer.begin("ModelStreamInfer")
        peer.send(stream, framed(request("endless", "until", np.int64([2**39]), id="i" * 100_000)))
        peer.h2.end_stream(stream)
        peer.ping()
        until(lambda: "16 MiB behind" in server.log.read_text())
        peer.h2.increment_flow_control_window(1 << 30)
        peer.h2.increment_flow_control_window(1 << 30, stream)
        assert peer.status(stream) == (0, "")
        assert b"16 MiB behind" in b"".join(e.data for e in peer.find(h2.events.DataReceived)[-9:])


def test_messages_count_among_the_bodies_that_are_held(server):
    """Each call alone would be small."""
    size = limit("SMALL_BODY_BYTES") - 2048
    most = limit("MAX_BODY_BYTES_HELD") // size
    with contextlib.ExitStack() as stack:
        for count in range(most + 1):
            if count % 1000 == 0:
                peer = stack.enter_context(Peer(server))
            peer.send(peer.begin(), framed(bytes(size))[:-1])
            if count % 50 == 49:
                peer.ping()
        refusal = peer.wait(h2.events.ResponseReceived)
        assert "256 MiB" in dict(refusal.headers)["grpc-message"]
        assert server.ask("POST", "/v2/models/halve/generate", bytes(1 << 20))[0] == 503
        assert stack.enter_context(Peer(server)).call(framed(FOUR)) == (0, "")
    until(lambda: server.ask("POST", "/v2/models/halve/generate", bytes(1 << 20))[0] == 400)


def test_timeouts(serve, forever):
    server = serve(HALVE, forever, "--grpc-port=0", "--idle-timeout=0.5")
    with Peer(server) as peer, connect(server) as silent:
        quiet, partial = peer.begin("ModelStreamInfer"), peer.begin()
        peer.send(partial, framed(FOUR)[:-1])
        peer.send(unread := peer.begin("ModelStreamInfer"), NEVER)
        assert peer.status(partial)[0] == DEADLINE
        assert peer.wait(h2.events.StreamReset, unread).error_code == 8
        assert silent.recv(1) == b""
        peer.h2.end_stream(quiet)
        assert peer.status(quiet) == (0, "")
        with peer.socket.makefile("rb") as reader:
            assert reader.read().endswith(struct.pack(">II", unread, 0))  # a GOAWAY


def test_a_drain_warns_and_then_names_the_last_call(serve, forever):
    """h2 takes no frame after a GOAWAY, so they are read here."""
    server = serve(forever, "--grpc-port=0", "--drain=1000")
    with Peer(server) as peer, peer.socket.makefile("rb") as reader:

        def wait_for(kind):
            while True:
                head = reader.read(9)
                payload = reader.read(int.from_bytes(head[:3], "big"))
                if head[3] == kind:
                    return payload

        peer.send(peer.begin(), NEVER)
        peer.ping()
        server.process.send_signal(signal.SIGTERM)
        assert wait_for(7) == struct.pack(">II", 2**31 - 1, 0)
        peer.socket.sendall(b"\0\0\x08\x06\x01\0\0\0\0" + wait_for(6))
        assert wait_for(7) == struct.pack(">II", 1, 0) and server.process.poll() is None
    assert server.process.wait(60) == 0


def test_h2load(server, tmp_path):
    (tmp_path / "body").write_bytes(framed(b""))
    line = ["h2load", "-c20", "-n1000", "-m4", "-d", tmp_path / "body"]
    line += ["-H", "content-type: application/grpc", f"http://{server.grpc}{SERVICE}ServerLive"]
    report = subprocess.check_output(line, text=True, timeout=120)
    assert "1000 succeeded" in report and "(7000) data" in report


@pytest.mark.long
def test_ten_thousand_connections_at_once(server):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 40_000), most))
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Peer(server)) for _ in range(10_000)]
        assert all(peer.call(framed(FOUR)) == (0, "") for peer in peers)
