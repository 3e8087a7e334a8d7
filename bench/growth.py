"""Ten times the work, against ten times the cost of the usual amount."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

import rota
from bench import growth_workloads as workloads
from bench.growth_export import FUNCTIONS
from bench.harness import BUILD, Case, Row
from bench.usage import family_usage

_ROUNDS = 3
_FACTOR = 10
_PROGRAMS, _CONNECTIONS, _STACKED, _REQUESTS = 25, 80, 100_000, 1000
_ONE = np.float32(1)

NOTE = (
    f"Ours is the cost at {_FACTOR} times a usual size, and the peer is {_FACTOR} times the cost "
    "at that size: 1x is linear growth, and more is a fixed cost that was shared. Times are CPU "
    "time and memory is the peak, with a server's workers and the exporter's compiler included. "
    "The usual sizes are "
    + ", ".join(f"{usual:,} {unit}" for _, usual, unit in workloads.PROGRAMS.values())
    + f"; stacks of {_STACKED:,}; {_REQUESTS:,} requests, {_PROGRAMS} programs and "
    f"{_CONNECTIONS} connections; and for export, "
    + ", ".join(f"{usual:,} {unit}" for _, usual, unit in FUNCTIONS.values())
    + "."
)

# What was measured, with its unit, and the amount.
Costs = Mapping[tuple[str, str], float]


def _growth(measure: Callable[[int, Path], Costs], usual: int) -> Case:
    def run(name: str, scratch: Path) -> Iterator[Row]:
        small: list[Costs] = []
        large: list[Costs] = []
        for _ in range(_ROUNDS):
            for costs, size in ((small, usual), (large, _FACTOR * usual)):
                with tempfile.TemporaryDirectory(dir=scratch) as home:
                    costs.append(measure(size, Path(home)))
        for key in small[0]:
            linear = [_FACTOR * each[key] for each in small]
            ours = [each[key] for each in large]
            yield Row(f"{name} {key[0]}".strip(), "linear", ours, linear, unit=key[1])

    return run


def _in_process(name: str, work: Callable[[], object]) -> Costs:
    began = time.process_time()
    work()
    return {(name, "ms"): (time.process_time() - began) * 1e3}


def _command(*arguments: object) -> Costs:
    """A child's peak starts at its parent's, so a small parent starts it."""
    launcher = (
        "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], {});"
        "_, status, used = os.wait4(child, 0);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss); sys.exit(status > 0)"
    )
    command = [sys.executable, "-IS", "-c", launcher, BUILD / "rota", *arguments]
    seconds, kibibytes = subprocess.check_output(list(map(str, command))).split()[-2:]
    return {("run", "ms"): float(seconds) * 1e3, ("run", "MB"): int(kibibytes) * 1024 / 1e6}


class _Server:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.process = subprocess.Popen(
            [BUILD / "rota", "serve", "--port=0", "--state-dir", home],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"XDG_RUNTIME_DIR": str(home)},
        )
        assert self.process.stdout
        with self.process.stdout as output:
            self.port = int(output.readline().rpartition(b":")[2])
        self.owner = {"Authorization": f"Bearer {(home / 'token').read_text().strip()}"}
        self.connection = self.connect()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, method: str, path: str, body: bytes | None = None) -> bytes:
        self.connection.request(method, path, body, self.owner)
        reply = self.connection.getresponse()
        contents = reply.read()
        assert reply.status == 200, contents
        return contents

    def load(self, name: str, contents: bytes) -> None:
        """Over the socket, which takes a file of any size."""
        path = workloads.save(self.home / f"{name}.rota", contents)
        subprocess.run(
            [BUILD / "rota", "load", path],
            check=True,
            stdout=subprocess.DEVNULL,
            env={"XDG_RUNTIME_DIR": str(self.home)},
        )

    def call(self, name: str, inputs: int = 1) -> None:
        body = json.dumps({f"x{i}": 1 for i in range(inputs)}).encode()
        assert json.loads(self.ask("POST", f"/v2/models/{name}/generate", body))["y0"] == 1

    def costs(self, name: str) -> Costs:
        """Since it started."""
        milliseconds, megabytes = family_usage(self.process.pid)
        return {(name, "ms"): milliseconds, (name, "MB"): megabytes}

    def cost_of(self, name: str, work: Callable[[], object]) -> Costs:
        began = family_usage(self.process.pid)[0]
        work()
        return {(name, "ms"): family_usage(self.process.pid)[0] - began}

    def close(self) -> None:
        self.connection.close()
        self.process.terminate()
        self.process.wait()


def _program(kind: str) -> Case:
    """Each way loads it, and calls it once."""
    make, usual, _ = workloads.PROGRAMS[kind]

    def measure(size: int, home: Path) -> Costs:
        contents, count = make(size), size if kind == "ports" else 1
        path = workloads.save(home / "program.rota", contents)
        (given := home / "inputs.json").write_text(json.dumps({f"x{i}": 1 for i in range(count)}))
        costs = {
            **_in_process("Python", lambda: rota.load(path)(*[_ONE] * count)),
            **_command("run", path, given),
        }
        with contextlib.closing(_Server(home)) as server:
            server.load("p", contents)
            server.call("p", count)
            return {**costs, **server.costs("serve")}

    return _growth(measure, usual)


def _stack(size: int, home: Path) -> Costs:
    path = workloads.save(home / "program.rota", workloads.batched())
    program, requests = rota.load(path), np.arange(size, dtype=np.float32)
    np.save(home / "x.npy", requests)
    return {
        **_in_process("map", lambda: program.map(requests)),
        **_command("run", path, home / "x.npy", "-o", home),
    }


def _requests(count: int, home: Path) -> Costs:
    with contextlib.closing(_Server(home)) as server:
        server.load("p", workloads.batched())
        for _ in range(count):
            server.call("p")
        return server.costs("")


def _programs(count: int, home: Path) -> Costs:
    """There are ten requests for each program."""
    with contextlib.closing(_Server(home)) as server:
        for i in range(count):
            server.load(f"p{i}", workloads.assemble(workloads.entry(), producer=str(i)))

        def call_each() -> None:
            for i in range(10 * count):
                server.call(f"p{i // 10}")

        costs = {
            **server.costs("load"),
            **server.cost_of("ps", lambda: [server.ask("GET", "/rota/programs") for _ in range(9)]),
            **server.cost_of("metrics", lambda: [server.ask("GET", "/metrics") for _ in range(9)]),
            **server.cost_of("calls", call_each),
        }
    with contextlib.closing(_Server(home)) as server:
        server.call(f"p{count - 1}")
        return {**costs, **server.costs("restart")}


def _connections(count: int, home: Path) -> Costs:
    """Each stays open, and asks twenty times."""
    with contextlib.closing(_Server(home)) as server, contextlib.ExitStack() as stack:
        server.load("p", workloads.batched())
        clients = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(count)]
        for _ in range(20):
            for client in clients:
                client.request("POST", "/v2/models/p/generate", b'{"x0": 1}')
            for client in clients:
                assert json.load(client.getresponse())["y0"] == 1
        return server.costs("")


def _export(kind: str) -> Case:
    """In a process of its own, for the sake of its peak."""

    def measure(size: int, home: Path) -> Costs:
        command = [sys.executable, "-m", "bench.growth_export", kind, str(size), str(home)]
        milliseconds, megabytes = map(float, subprocess.check_output(command).split())
        return {("", "ms"): milliseconds, ("", "MB"): megabytes}

    return _growth(measure, FUNCTIONS[kind][1])


CASES: dict[str, Case] = {
    **{kind: _program(kind) for kind in workloads.PROGRAMS},
    "stack": _growth(_stack, _STACKED),
    "requests": _growth(_requests, _REQUESTS),
    "programs": _growth(_programs, _PROGRAMS),
    "connections": _growth(_connections, _CONNECTIONS),
    **{f"export {kind}": _export(kind) for kind in FUNCTIONS},
}
