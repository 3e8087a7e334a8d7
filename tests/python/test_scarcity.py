"""The command, the worker and the server, with each thing that they ask of the system refused in
turn. tests/c/scarcity has the injector, and does the same to the library."""

import contextlib
import ctypes
import gzip
import http.client
import itertools
import json
import mmap
import os
import re
import resource
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import rota
from helpers import BUILD, COMMAND, ROOT, build, command
from serving import COUNTDOWN, HALVE, Server, adder, until

INJECTOR = BUILD / "tests/c/libinjector.so"
CAUSE = re.compile(
    "out of memory|Cannot allocate memory|Memory allocation failure|Too many open files"
    "|Resource temporarily unavailable|No space left on device"
)
FOR_GOOD = 2**63
GRPC_OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]


class Controls(ctypes.Structure):
    """As in injector.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64 if name in ("blocks", "pages", "threads") else ctypes.c_uint64)
        for name in ("requests", "first", "last", "refusals", "blocks", "pages", "threads")
    )


class Shortage:
    def __init__(self, directory):
        path = directory / "controls"
        path.write_bytes(bytes(ctypes.sizeof(Controls)))
        with path.open("r+b") as file:
            self.controls = Controls.from_buffer(mmap.mmap(file.fileno(), 0))
        self.prefix = ("env", f"LD_PRELOAD={INJECTOR}", f"ROTA_SCARCITY={path}")
        self.case = None

    @contextlib.contextmanager
    def applied(self):
        """Within it, the request that `sweep` has come to is refused."""
        nth, lasts = self.case
        self.controls.first = self.controls.requests + nth
        self.controls.last = FOR_GOOD if lasts else self.controls.first
        try:
            yield
        finally:
            self.controls.last = 0

    def sweep(self, attempt, stride, lasting=(False, True)):
        """`attempt` checks its own outcome, and returns whether it got what it asked for."""
        outcomes = []
        for lasts in lasting:
            for nth in itertools.count(1, stride):
                self.case, self.controls.refusals = (nth, lasts), 0
                try:
                    outcomes.append(attempt())
                except BaseException:
                    print(f"request {nth} was refused", "for good" if lasts else "once")
                    raise
                if not self.controls.refusals:
                    assert nth > 1 and outcomes[-1]
                    break
        print(len(outcomes), "runs,", outcomes.count(False), "failed")
        return outcomes


@pytest.fixture
def shortage(tmp_path):
    return Shortage(tmp_path)


def strides(quick):
    """The default run takes a sample of the requests, and the long one takes all."""
    return pytest.mark.parametrize("stride", [quick, pytest.param(1, marks=pytest.mark.long)])


def failure_of(function, kind):
    try:
        function()
    except kind as failure:
        return failure
    return None


# The command


def files_in(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def sweep_command(shortage, directory, arguments, stride):
    """It prints and writes what it does in plenty, or it fails, says why and leaves no litter."""
    directory.mkdir()
    options = {"cwd": directory, "env": {**os.environ, "TMPDIR": str(directory)}}
    printed, written = command(*arguments, **options), files_in(directory)

    def attempt():
        for path in directory.iterdir():
            path.unlink()
        with shortage.applied():
            line = [*shortage.prefix, COMMAND, *arguments]
            ended = subprocess.run(line, capture_output=True, text=True, timeout=60, **options)
        if ended.returncode == 0:
            assert (ended.stdout, files_in(directory)) == (printed, written)
        else:
            assert ended.returncode > 0 and CAUSE.search(ended.stderr), ended
            assert not re.search("damaged|not JSON|not valid", ended.stderr)
            assert files_in(directory).items() <= written.items()
        return ended.returncode == 0

    assert not all(shortage.sweep(attempt, stride))


@strides(5)
@pytest.mark.parametrize(
    "arguments",
    [
        ("run", HALVE, '{"x": [2, 4, 6, 8, 10]}'),
        ("run", COUNTDOWN, "../start.npz", "-o", "."),
        ("inspect", COUNTDOWN),
    ],
    ids=["json", "npz", "inspect"],
)
def test_run_and_inspect(shortage, tmp_path, arguments, stride):
    np.savez_compressed(tmp_path / "start.npz", start=np.int32(4))
    sweep_command(shortage, tmp_path / "work", arguments, stride)


@strides(5)
@pytest.mark.parametrize("output", ["next.rota", "all.npz", "all.safetensors"])
def test_params(shortage, tmp_path, output, stride):
    params = [{"name": "w", "type": "f32[3]"}, {"name": "k", "type": "i32[]"}]
    program = build(tmp_path / "c", "", {"sources": [], "params": params, "steps": []})
    command("params", program, "w=[1, 2, 3]", "-o", tmp_path / "w.safetensors")
    arguments = ("params", program, "../w.safetensors", "-o", output)
    sweep_command(shortage, tmp_path / "work", arguments, stride)


@strides(61)
def test_build(shortage, tmp_path, stride):
    arguments = ("build", ROOT / "tests/c/tame", "-o", "out.rota")
    sweep_command(shortage, tmp_path / "work", arguments, stride)


# The worker


@strides(23)
def test_a_worker_that_is_short(shortage, tmp_path, monkeypatch, stride):
    worker = tmp_path / "worker"
    worker.write_text(f'#!/bin/sh\nexec {" ".join(shortage.prefix)} {BUILD}/rota-worker "$@"\n')
    worker.chmod(0o700)
    monkeypatch.setenv("ROTA_WORKER", str(worker))

    def call():
        with shortage.applied(), rota.load(HALVE, backend="process") as program:
            assert program(np.int32(42)) == 21

    def attempt():
        failure = failure_of(call, rota.Error)
        assert not failure or CAUSE.search(str(failure))
        return not failure

    assert not all(shortage.sweep(attempt, stride))


# The server


def check_grpc_failure(code, text):
    """A stream or a connection may just be cut, and a status may lack the memory for its text."""
    if code != grpc.StatusCode.UNAVAILABLE:
        assert code == grpc.StatusCode.INTERNAL, (code, text)
        assert not text or "RST_STREAM" in text or CAUSE.search(text), text


class Victim:
    """A server with a total of 5 in `adder`, which is started again whenever it gives up."""

    def __init__(self, home, shortage, versions):
        self.home, self.shortage, self.versions = home, shortage, versions
        plain = Server(home, HALVE, COUNTDOWN)
        plain.must("PUT", "/rota/programs/adder", versions[1])
        plain.call("adder", x=5)
        plain.stop()
        self.start_warm()

    def start(self):
        controls = self.shortage.controls
        controls.blocks = controls.pages = controls.threads = 0
        (self.home / "log").write_text("")
        self.server = Server(
            self.home, "--snapshot=3600", "--grpc-port=0", prefix=self.shortage.prefix
        )

    def start_warm(self):
        """OpenSSL makes thousands of requests for the first digest, all from one allocator."""
        self.start()
        self.server.must("PUT", "/rota/programs/halve", HALVE.read_bytes())

    def holdings(self):
        """Descriptors, threads and children, once it has closed every connection but one."""
        process = Path(f"/proc/{self.server.process.pid}")
        with contextlib.closing(self.server.connect()) as only:

            def connections():
                only.request("GET", "/rota/programs", headers=self.server.owner)
                return json.load(only.getresponse())["server"]["connections"]

            until(lambda: connections() == connections() == 1)  # a socket closes a turn later
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread is ending
                children = [path.read_text().split() for path in process.glob("task/*/children")]
                return len(os.listdir(process / "fd")), len(children), sum(map(len, children))

    def ask(self, *request):
        """The body of a success, or None after an error that names its cause."""
        try:
            with self.shortage.applied():
                status, body = self.server.ask(*request)
        except (ConnectionError, http.client.IncompleteRead):
            status, body = 503, {"error": "out of memory"}  # as it closes, or ends
        self.revive()
        assert status == 200 or (status >= 500 and CAUSE.search(body["error"])), (status, body)
        return body if status == 200 else None

    def ask_by_grpc(self, call, in_shortage=True):
        """What `call` makes of a stub on a new connection, or None after a fitting error."""
        with (
            self.shortage.applied() if in_shortage else contextlib.nullcontext(),
            grpc.insecure_channel(self.server.grpc, GRPC_OPTIONS) as channel,
        ):
            try:
                answer = call(service_pb2_grpc.GRPCInferenceServiceStub(channel))
            except grpc.RpcError as error:
                check_grpc_failure(error.code(), error.details())
                answer = None
        self.revive()
        return answer

    def revive(self):
        try:
            self.server.must("GET", "/v2/health/live")
        except ConnectionError:
            assert self.shortage.case[1], "it gave up after one refusal"
            assert self.server.process.wait(60) == 1
            assert self.server.log.read_text().endswith("rota: out of memory\n")
            self.start_warm()

    def version(self):
        _, total, version = self.server.call("adder", x=0)["answer"]
        assert total == 5
        return version

    def stop(self):
        """Returns what it never gave back."""
        self.server.stop()
        controls = self.shortage.controls
        return controls.blocks, controls.pages, controls.threads

    def sweep(self, attempt, stride):
        def in_plenty():
            self.shortage.case = (FOR_GOOD // 2, False)
            assert attempt()

        in_plenty()
        usual = self.stop()
        self.start_warm()
        held = self.holdings()
        self.shortage.sweep(attempt, stride, lasting=[False])
        until(lambda: self.holdings() == held)
        assert self.stop() == usual
        self.start_warm()
        assert not all(self.shortage.sweep(attempt, stride, lasting=[True]))
        self.stop()
        self.start()
        in_plenty()


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("adders")
    return {version: adder(directory, version).read_bytes() for version in (1, 2)}


@pytest.fixture
def victim(tmp_path_factory, shortage, versions):
    made = Victim(tmp_path_factory.mktemp("s"), shortage, versions)
    yield made
    made.server.kill()


def binary_call(values):
    size = {"binary_data_size": values.nbytes}
    x = {"name": "x", "datatype": "INT32", "shape": values.shape, "parameters": size}
    head = json.dumps({"inputs": [x], "parameters": {"binary_data_output": True}}).encode()
    return head + values.tobytes(), {"Inference-Header-Content-Length": len(head)}


ROWS = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [3], "data": [2, 4, 6]}], "id": "a"}
REQUESTS = {
    "json": ("POST", "/v2/models/halve/infer", ROWS),
    "plain": ("POST", "/v2/models/adder/generate", {"x": 0}),
    "binary": ("POST", "/v2/models/halve/infer", *binary_call(np.int32([2, 4, 6]))),
    "gzip": (
        "POST",
        "/v2/models/halve/generate",
        gzip.compress(b'{"x": 8}'),
        {"Content-Encoding": "gzip"},
    ),
    "metadata": ("GET", "/v2/models/countdown"),
    "index": ("POST", "/v2/repository/index", {"ready": True}),
    "snapshot": ("GET", "/rota/programs/adder/state"),
}


@strides(13)
@pytest.mark.parametrize("request_", REQUESTS.values(), ids=REQUESTS)
def test_a_reply_is_right_or_an_error(victim, request_, stride):
    _, right = victim.server.ask(*request_)

    def attempt():
        body = victim.ask(*request_)
        assert body in (right, None)
        assert victim.server.ask(*request_) == (200, right)
        return body is not None

    victim.sweep(attempt, stride)


@strides(13)
def test_a_stream_is_right_until_it_ends_in_an_error(victim, stride):
    request = ("POST", "/v2/models/countdown/generate_stream", {"start": 3})
    right = victim.server.must(*request).split(b"\n\n")
    assert len(right) == 4

    def attempt():
        body = victim.ask(*request)
        if body is None or body.split(b"\n\n") == right:
            return body is not None
        *events, last, end = body.split(b"\n\n")
        assert (events, end) == (right[: len(events)], b"")
        assert CAUSE.search(json.loads(last.removeprefix(b"data: "))["error"])
        return False

    victim.sweep(attempt, stride)


def grpc_request(model, name, values):
    made = service_pb2.ModelInferRequest(model_name=model, id="a")
    made.inputs.add(name=name, datatype="INT32", shape=[len(values)]).contents.int_contents.extend(
        values
    )
    return made


def hear_stream(stub):
    asked = grpc_request("countdown", "start", [3])
    heard = list(stub.ModelStreamInfer(iter([asked]), timeout=60))
    failures = [each.error_message for each in heard if each.error_message]
    assert all(map(CAUSE.search, failures)), failures
    return None if failures else heard


GRPC_CALLS = {
    "infer": lambda stub: stub.ModelInfer(grpc_request("halve", "x", [2, 4, 6]), timeout=60),
    "gzip": lambda stub: stub.ModelInfer(
        grpc_request("halve", "x", [2] * 100), timeout=60, compression=grpc.Compression.Gzip
    ),
    "stream": hear_stream,
    "config": lambda stub: stub.ModelConfig(
        service_pb2.ModelConfigRequest(name="halve"), timeout=60
    ),
    "index": lambda stub: stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(), timeout=60),
}


@strides(7)
@pytest.mark.parametrize("call", GRPC_CALLS.values(), ids=GRPC_CALLS)
def test_a_grpc_reply_is_right_or_an_error(victim, call, stride):
    right = victim.ask_by_grpc(call, in_shortage=False)
    assert right

    def attempt():
        answer = victim.ask_by_grpc(call)
        assert answer in (right, None)
        assert victim.ask_by_grpc(call, in_shortage=False) == right
        return answer is not None

    victim.sweep(attempt, stride)


@strides(97)
def test_an_upgrade_by_grpc_keeps_the_state(victim, stride):
    def attempt():
        other = 3 - victim.version()
        asked = service_pb2.RepositoryModelLoadRequest(model_name="adder")
        asked.parameters["file:1/model.rota"].bytes_param = victim.versions[other]
        owner = [("authorization", victim.server.owner["Authorization"])]
        answer = victim.ask_by_grpc(lambda stub: stub.RepositoryModelLoad(asked, 60, owner))
        assert victim.version() == other or answer is None
        return answer is not None

    victim.sweep(attempt, stride)


@strides(97)
def test_an_upgrade_keeps_the_state(victim, stride):
    def attempt():
        other = 3 - victim.version()
        body = victim.ask("PUT", "/rota/programs/adder", victim.versions[other])
        assert victim.version() == other or body is None
        return body is not None

    victim.sweep(attempt, stride)


@strides(97)
def test_a_first_load(victim, stride):
    def attempt():
        body = victim.ask("PUT", "/rota/programs/new?queue=7", HALVE.read_bytes())
        status, program = victim.server.ask("GET", "/rota/programs/new")
        if body or status != 404:
            assert program["settings"] == {"queue": "7"}
            assert body is None or body.keys() == {*program, "kept_state"}
            assert victim.server.call("new", x=8)["half"] == 4
            victim.server.must("DELETE", "/rota/programs/new")
        assert victim.version() == 1
        return body is not None

    victim.sweep(attempt, stride)


@strides(67)
@pytest.mark.parametrize("action", ["unload", "restore"])
def test_the_state_outlives(victim, action, stride):
    request = {
        "unload": ("POST", "/v2/repository/models/adder/unload"),
        "restore": ("PUT", "/rota/programs/adder/state", victim.server.must(*REQUESTS["snapshot"])),
    }[action]

    def attempt():
        body = victim.ask(*request)
        if body and action == "unload":
            assert victim.server.ask(*REQUESTS["plain"])[0] == 404
        victim.server.must("POST", "/v2/repository/models/adder/load")
        assert victim.version() == 1
        return body is not None

    victim.sweep(attempt, stride)


@strides(211)
def test_a_start(victim, stride):
    """It serves, perhaps without a program that it could not bring back, or it says why not."""
    victim.stop()
    stored = (victim.home / "state/index.json").read_text()

    def attempt():
        with victim.shortage.applied():
            failure = failure_of(victim.start, AssertionError)
        if failure:
            code, log = failure.args[0]
            assert code > 0 and CAUSE.search(log.splitlines()[-1]), failure
            return False
        programs = victim.server.must("GET", "/rota/programs")["programs"]
        assert len(programs) == 3
        for program in programs:
            assert program["ready"] or CAUSE.search(program["reason"]), program
            assert not (program["ready"] and program["name"] == "adder") or victim.version() == 1
        victim.stop()
        return True

    assert not all(victim.shortage.sweep(attempt, stride))
    assert (victim.home / "state/index.json").read_text() == stored


def test_a_lost_index_is_noticed_or_nothing_is_touched(victim):
    victim.stop()
    state = victim.home / "state"
    (state / "index.json").unlink()
    for snapshot in (state / "state").iterdir():
        snapshot.unlink()
    programs = files_in(state / "programs")

    def attempt():
        with pytest.raises(AssertionError) as failure, victim.shortage.applied():
            victim.start()
        assert files_in(state / "programs") == programs
        return "has programs or snapshots but no index.json" in str(failure.value)

    victim.shortage.sweep(attempt, 1, lasting=[False])


def test_a_server_outlives_requests_that_are_too_large_for_its_memory(serve, tmp_path):
    source = "const char *rest(const rota_kernel_frame *frame) { return 0; }"
    description = {
        "inputs": [{"name": "x", "type": "i32[]"}],
        "outputs": [{"name": "y", "type": "f32[8000000]"}],
        "steps": [{"op": "kernel", "kernel": "rest", "outputs": ["y"]}],
    }
    server = serve(HALVE, build(tmp_path / "wide", source, description))
    pid = server.process.pid

    def leave_room(mebibytes):
        used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        resource.prlimit(pid, resource.RLIMIT_DATA, ((used << 10) + (mebibytes << 20), -1))

    leave_room(8)
    with contextlib.suppress(ConnectionError):  # it may close before the refusal is read
        assert server.ask("POST", "/v2/models/halve/infer", bytes(60 << 20))[0] == 503
    until(lambda: "out-of-memory" in server.log.read_text())
    many_objects = b'{"x": [' + b"{}," * 300_000 + b"{}]}"
    assert server.ask("POST", "/v2/models/halve/generate", many_objects) == (
        500,
        {"error": "out of memory"},
    )
    leave_room(36)
    status, body = server.ask("POST", "/v2/models/out/generate", {"x": 1})
    assert (status, body["error"]) == (
        500,
        "the program ran, but its answer cannot be written: out of memory",
    )
    assert server.call("halve", x=8)["half"] == 4
