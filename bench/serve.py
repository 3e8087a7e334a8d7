"""`rota serve` under wrk, against Python's servers around jax.jit, and against Redis."""

import contextlib
import dataclasses
import functools
import http.client
import json
import re
import resource
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import rota
from bench import serve_peers
from bench.harness import BUILD, Case, Row
from bench.workload import normal

_ROUNDS = 5
_START_SECONDS = 120
_MANY_CONNECTIONS = 10_000
_GRPC_CALLS = 64_000
_GRPC_PREFIX_BYTES = 5
_REPORT = """
done = function(summary, latency)
  local e = summary.errors
  print(summary.duration / summary.requests, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end"""
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

NOTE = (
    "wrk shares the CPUs with each server, and sends the same numbers in JSON. Throughput is the "
    "time for each request. Memory is the proportional set size of all processes, after the load. "
    "The floor of throughput is the same body sent to a route that does nothing, and that of a "
    "stall is a quiet server. Redis is under redis-benchmark, and writes to the same disk. "
    "gRPC is under h2load, with raw contents."
)


@dataclasses.dataclass
class _Server:
    url: str
    pid: int
    body: str
    method: str = "POST"

    def ask(self) -> Any:
        with _opener.open(self.url, self.body.encode()) as reply:
            answer = json.load(reply)
        return answer["outputs"][0]["data"] if "outputs" in answer else answer["y"]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def _await_start(process: subprocess.Popen[bytes], probe: Callable[[], object]) -> None:
    for _ in range(10 * _START_SECONDS):
        with contextlib.suppress(OSError):
            probe()
            return
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} ended with {process.returncode}")
        time.sleep(0.1)
    raise RuntimeError(f"{process.args!r} did not answer")


@contextlib.contextmanager
def _running(command: list[Any], path: str, body: Mapping[str, Any]) -> Iterator[_Server]:
    port, nowhere = _free_port(), subprocess.DEVNULL
    with subprocess.Popen([*command, f"--port={port}"], stdout=nowhere, stderr=nowhere) as process:
        try:
            server = _Server(f"http://127.0.0.1:{port}{path}", process.pid, json.dumps(body))
            _await_start(process, server.ask)
            yield server
        finally:
            process.terminate()


def _rota(
    program: Path, inputs: Mapping[str, Any], *options: str
) -> contextlib.AbstractContextManager[_Server]:
    state = program.with_suffix(f".state{len(options)}")
    command = [BUILD / "rota", "serve", program, "--state-dir", state, *options]
    types = {"float32": "FP32", "int32": "INT32", "int64": "INT64", "bool": "BOOL"}
    tensors = [
        {"name": name, "datatype": types[x.dtype.name], "shape": x.shape, "data": x.tolist()}
        for name, x in inputs.items()
    ]
    return _running(command, f"/v2/models/{program.stem}/infer", {"inputs": tensors})


def _round(server: _Server, connections: int, scratch: Path) -> dict[str, float]:
    """The microseconds of each figure."""
    script = scratch / "post.lua"
    script.write_text(
        f'wrk.method = "{server.method}"\nwrk.body = [==[{server.body}]==]\n{_REPORT}'
    )
    command = ["wrk", "-t1", f"-c{connections}", "-d1s", "-s", str(script), server.url]
    *times, errors = subprocess.check_output(command, text=True).split()[-4:]
    if float(errors):
        raise RuntimeError(f"{server.url} failed {errors} requests")
    if server.method == "POST":
        server.ask()  # waits out the requests that wrk left behind
    return dict(zip(("each", "median", "p99"), map(float, times), strict=True))


def _race(
    servers: Mapping[str, _Server], connections: int, scratch: Path
) -> dict[str, dict[str, list[float]]]:
    """By server and then by figure, the microseconds of each round."""
    for server in servers.values():
        if server.method == "POST":
            np.testing.assert_allclose(server.ask(), servers["rota"].ask(), atol=1e-4)
    figures: dict[str, dict[str, list[float]]] = {name: {} for name in servers}
    for _ in range(_ROUNDS):
        for name, server in servers.items():
            for figure, value in _round(server, connections, scratch).items():
                figures[name].setdefault(figure, []).append(value)
    return figures


def _megabytes(pid: int) -> float:
    process = Path(f"/proc/{pid}")
    kibibytes = int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    children = " ".join(path.read_text() for path in process.glob("task/*/children"))
    return kibibytes * 1024 / 1e6 + sum(_megabytes(int(child)) for child in children.split())


@functools.cache
def _mlp_program(scratch: Path) -> Path:
    rota.export(serve_peers.mlp(), normal(64), batch=serve_peers.SIZES, path=scratch / "mlp.rota")
    return scratch / "mlp.rota"


@functools.cache
def _mlp_rows(scratch: Path) -> list[Row]:
    """All of its cases at once, since the peers are slow to start."""
    x, program = normal(64), _mlp_program(scratch)
    body = {"x": x.tolist()}
    peer = [sys.executable, "-m", "bench.serve_peers"]
    commands = {"FastAPI": [*peer, "fastapi"], "Mosec": [*peer, "mosec", "--address=127.0.0.1"]}
    with contextlib.ExitStack() as stack:
        servers = {"rota": stack.enter_context(_rota(program, {"x": x}))}
        for name, command in commands.items():
            servers[name] = stack.enter_context(_running(command, "/inference", body))
        idle = urllib.parse.urljoin(servers["rota"].url, "/v2/health/live")
        floor = dataclasses.replace(servers["rota"], url=idle, method="GET")
        many, one = _race({**servers, "floor": floor}, 32, scratch), _race(servers, 1, scratch)
        sizes = {name: [_megabytes(server.pid)] for name, server in servers.items()}
    targets = {"FastAPI": 4, "Mosec": 7}
    return [
        row
        for name in commands
        for row in (
            Row("throughput", name, many["rota"]["each"], many[name]["each"], targets[name]),
            Row("throughput-p99", name, many["rota"]["p99"], many[name]["p99"], 1),
            Row("latency", name, one["rota"]["median"], one[name]["median"], 2),
            Row("memory", name, sizes["rota"], sizes[name], 10, "MB"),
        )
    ] + [Row("throughput", "floor", many["rota"]["each"], many["floor"]["each"])]


def _mlp(name: str, scratch: Path) -> Iterator[Row]:
    yield from (row for row in _mlp_rows(scratch) if row.case.startswith(name))


def _worst_wait(server: _Server, has_ended: Callable[[], bool]) -> float:
    """The microseconds of the slowest of small requests, sent a millisecond apart."""
    address, worst = urllib.parse.urlsplit(server.url), 0.0
    with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
        while not has_ended():
            began = time.perf_counter()
            connection.request("POST", address.path, server.body.encode())
            reply = connection.getresponse()
            reply.read()
            worst = max(worst, time.perf_counter() - began)
            if reply.status != 200:
                raise RuntimeError(f"{server.url} answered {reply.status}")
            time.sleep(0.001)
    return worst * 1e6


def _beside(command: list[Any], server: _Server) -> float:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        worst = _worst_wait(server, lambda: process.poll() is not None)
    if process.returncode:
        raise RuntimeError(f"{command!r} ended with {process.returncode}")
    return worst


def _stall(name: str, scratch: Path) -> Iterator[Row]:
    """The slowest small request, while another client sends 50 MB of JSON and gets 25 MB back."""
    x, large, body = normal(2_500_000), scratch / "large.rota", scratch / "large.json"
    rota.export(lambda x: x + 1, x, path=large)
    body.write_text(json.dumps({"x": x.tolist()}))
    with _rota(_mlp_program(scratch), {"x": normal(64)}, str(large)) as server:
        url = urllib.parse.urljoin(server.url, "/v2/models/large/generate")
        send = ["curl", "-sf", "--noproxy", "*", "-X", "POST", "-T", body, url]
        rounds = [
            (_beside(send, server), _beside(["sleep", "0.2"], server)) for _ in range(2 * _ROUNDS)
        ]
    yield Row(name, "floor", [ours for ours, _ in rounds], [quiet for _, quiet in rounds])


def _connections(name: str, scratch: Path) -> Iterator[Row]:
    """The rate of 32 busy connections, beside 10,000 that are open and idle."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * _MANY_CONNECTIONS), most))
    program, inputs = _mlp_program(scratch), {"x": normal(64)}
    with contextlib.ExitStack() as stack:
        crowded = stack.enter_context(_rota(program, inputs, "--idle-timeout=600"))
        alone = stack.enter_context(_rota(program, inputs))
        address = urllib.parse.urlsplit(crowded.url)
        for _ in range(_MANY_CONNECTIONS):
            stack.enter_context(socket.create_connection((address.hostname, address.port or 0)))
        figures = _race({"rota": crowded, "alone": alone}, 32, scratch)
    yield Row(name, "no others", figures["rota"]["each"], figures["alone"]["each"])


def _grpc_call(port: int, x: Any, expected: Any, body: Path) -> int:
    """Checks one call with Triton's stub, and writes its body. Returns the bytes of the reply's."""
    import grpc
    from tritonclient.grpc import service_pb2, service_pb2_grpc

    request = service_pb2.ModelInferRequest(model_name="mlp", raw_input_contents=[x.tobytes()])
    request.inputs.add(name="x", datatype="FP32", shape=x.shape)
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    outputs = np.frombuffer(reply.raw_output_contents[0], np.float32)
    np.testing.assert_allclose(outputs, expected, atol=1e-4)
    body.write_bytes(struct.pack(">BI", 0, request.ByteSize()) + request.SerializeToString())
    return _GRPC_PREFIX_BYTES + int(reply.ByteSize())


def _grpc_round(port: int, connections: int, body: Path, reply_bytes: int) -> float:
    """The microseconds for each call. A call that fails has no body, so the total shows it."""
    url = f"http://127.0.0.1:{port}/inference.GRPCInferenceService/ModelInfer"
    load = [f"-c{connections}", f"-m{32 // connections}", f"-n{_GRPC_CALLS}", f"-d{body}"]
    headers = ["-Hcontent-type: application/grpc", "-Hte: trailers"]
    report = subprocess.check_output(["h2load", *load, *headers, url], text=True)
    rate = re.search(r"([\d.]+) req/s", report)
    if not rate or f"({_GRPC_CALLS * reply_bytes}) data" not in report:
        raise RuntimeError(f"{url} failed some calls:\n{report}")
    return 1e6 / float(rate[1])


def _grpc(name: str, scratch: Path) -> Iterator[Row]:
    """32 calls at once: on one channel, as gRPC's clients make them, and on a connection each."""
    x, port, body = normal(64), _free_port(), scratch / "call.grpc"
    shared, apart, over_http = [], [], []
    with _rota(_mlp_program(scratch), {"x": x}, f"--grpc-port={port}") as server:
        reply_bytes = _grpc_call(port, x, server.ask(), body)
        for _ in range(_ROUNDS):
            shared.append(_grpc_round(port, 1, body, reply_bytes))
            apart.append(_grpc_round(port, 32, body, reply_bytes))
            over_http.append(_round(server, 32, scratch)["each"])
    yield Row(name, "HTTP with JSON", shared, over_http, 1)
    yield Row(f"{name}-32-channels", "HTTP with JSON", apart, over_http)


def _minilm(name: str, scratch: Path) -> Iterator[Row]:
    from examples.minilm import model, rank

    weights, program = model.load_weights(), scratch / "minilm.rota"

    def embed(ids: Any, mask: Any) -> Any:
        return model.embed(weights, ids[None], mask[None])[0]

    (ids,), (mask,) = model.tokenize_padded(rank.SAMPLE[:1], 16)
    rota.export(embed, ids, mask, batch=[1, 4, 16], path=program)
    body = {"ids": ids, "mask": mask}
    with _rota(program, body) as batched, _rota(program, body, "--batch=1") as unbatched:
        figures = _race({"rota": batched, "off": unbatched}, 32, scratch)
    yield Row(name, "batching off", figures["rota"]["each"], figures["off"]["each"])


@contextlib.contextmanager
def _on_disk() -> Iterator[Path]:
    """The usual scratch directory may be in memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir=BUILD) as directory:
        kind = subprocess.check_output(["stat", "-f", "-c%T", directory], text=True).strip()
        if kind in ("tmpfs", "ramfs"):
            raise RuntimeError(f"{BUILD} is on {kind}: build on a real disk to time durability")
        yield Path(directory)


@contextlib.contextmanager
def _redis(directory: Path) -> Iterator[int]:
    """Yields its port. Debian's redis-server is a link to a program of redis-tools."""
    port = _free_port()
    settings = {"bind": "127.0.0.1", "port": port, "dir": directory, "save": ""}
    settings |= {"appendonly": "yes", "appendfsync": "always"}
    words = [word for key, value in settings.items() for word in (f"--{key}", str(value))]
    program = shutil.which("redis-server") or "redis-check-rdb"
    command = ["redis-server", *words]
    with subprocess.Popen(command, executable=program, stdout=subprocess.DEVNULL) as process:
        try:
            _await_start(process, lambda: socket.create_connection(("127.0.0.1", port)).close())
            yield port
        finally:
            process.terminate()


def _redis_round(port: int, connections: int, requests: int) -> float:
    """The microseconds for each INCR."""
    command = f"redis-benchmark -p {port} -t incr -c {connections} -n {requests} --csv".split()
    rate = subprocess.check_output(command, text=True).splitlines()[-1].split(",")[1]
    return 1e6 / float(rate.strip('"'))


def _durable(name: str, scratch: Path) -> Iterator[Row]:
    one, ours, loose, redis = np.ones(1, np.int32), [], [], []
    with _on_disk() as disk, contextlib.ExitStack() as stack:
        program = disk / "counter.rota"
        rota.export(lambda total, x: (total + x, total + x), one, state=0 * one, path=program)
        durable = stack.enter_context(_rota(program, {"x": one}))
        volatile = stack.enter_context(_rota(program, {"x": one}, "--durable=false"))
        port = stack.enter_context(_redis(disk))
        for _ in range(_ROUNDS):
            ours.append(_round(durable, 32, scratch)["each"])
            loose.append(_round(volatile, 32, scratch)["each"])
            redis.append(_redis_round(port, 32, round(1e6 / ours[-1])))
    yield Row(name, "durable=false", ours, loose, 0.6)
    yield Row(name, "Redis INCR", ours, redis)


CASES: dict[str, Case] = {
    "throughput": _mlp,
    "latency": _mlp,
    "memory": _mlp,
    "grpc": _grpc,
    "stall": _stall,
    "connections": _connections,
    "minilm": _minilm,
    "durable": _durable,
}
