"""A fleet on loopback: splitting against one lone server, `auto` against hand-made assignments, and
pauses against their limits."""

import contextlib
import itertools
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import rota
from bench import cluster
from bench.harness import Case, Row
from examples import portable
from examples.scene import walk

_ROUNDS = 7
_LEASE_MS = 2000
_FRAME_MS = 1000 / 30

NOTE = (
    "Each server is held to one CPU, and shares it with its worker. etcd and the measuring process "
    "share those CPUs, and so does the third server where there is one. A pause is the longest "
    "time between two frames on any machine."
)

_BANDS = """
#include <rota/kernel.h>

const char *advance(const rota_kernel_frame *frame) {
    ++*(uint32_t *)frame->args[0].data;
    return 0;
}

const char *draw(const rota_kernel_frame *frame) {
    uint32_t seed = *(const uint32_t *)frame->args[0].data + *(const uint32_t *)frame->args[1].data;
    uint32_t *pixels = frame->args[2].data;
    for (uint32_t turn = 0; turn < TURNS; turn++)
        seed = (seed ^ seed >> 15) * 2654435761U + 1;
    for (uint32_t i = 0; i < frame->args[2].size / 4; i++)
        pixels[i] = seed + i;
    return 0;
}
"""


def _bands(home: Path, turns: int, height: int, width: int, state_bytes: int = 4) -> Path:
    """Frames whose work, size and state can each be chosen."""
    advance = {"op": "kernel", "kernel": "advance", "outputs": ["cells"]}
    draw = {"op": "kernel", "kernel": "draw", "inputs": ["index", "cells"], "outputs": ["picture"]}
    part = {
        "name": "part",
        "inputs": [{"name": "index", "type": "i32[]"}],
        "outputs": [{"name": "picture", "type": f"u8[{height // 8},{width},3]"}],
        "steps": [draw],
    }
    description = {
        "cflags": [f"-DTURNS={turns}"],
        "parts": 8,
        "place": "split",
        "state": [{"name": "cells", "type": f"u32[{state_bytes // 4}]"}],
        "entries": [{"name": "advance", "steps": [advance]}, part],
    }
    (home / "source").mkdir()
    (home / "source/bands.c").write_text(_BANDS)
    (home / "source/program.json").write_text(json.dumps(description))
    return portable.build(home / "source", home / "bands.rota")


def _next_frame(count_frames: Callable[[], int]) -> tuple[int, float]:
    last = count_frames()
    while (count := count_frames()) == last:
        time.sleep(0.002)
    return count, time.perf_counter()


def _frame_ms(count_frames: Callable[[], int], seconds: float = 1.0) -> float:
    """From one frame to another, since a second may hold only a few."""
    time.sleep(0.3)
    first, began = _next_frame(count_frames)
    time.sleep(seconds)
    last, ended = _next_frame(count_frames)
    return (ended - began) * 1000 / (last - first)


def _shown_ms(server: cluster.Server, seconds: float = 1.0) -> float:
    return _frame_ms(lambda: int(server.program("GET", "placement")["shown"]), seconds)


def _check_shown(program: Path, servers: Sequence[cluster.Server]) -> None:
    """From the initial state, one machine takes as many steps, and must get the same picture."""
    alone = rota.load(program)
    inputs = [np.zeros(port.shape, port.dtype) for port in alone.inputs]
    frames = []
    for server in servers:
        with server.show() as show:
            frames.append(show.read(timeout=60))
    wanted, number = None, 0
    for frame in sorted(frames, key=lambda frame: frame.number):
        while number < frame.number:
            wanted, number = alone(*inputs), number + 1
        np.testing.assert_array_equal(frame.outputs["picture"], wanted)


def _splitting(make: Callable[[Path], Path], spec: str = "", target: float | None = None) -> Case:
    def case(name: str, scratch: Path) -> Iterator[Row]:
        home = Path(tempfile.mkdtemp(dir=scratch))
        program = make(home)
        ours, theirs = [], []
        with (
            cluster.fleet(home, 2, program, "--rate=inf") as servers,
            cluster.lone(home, program, "--rate=inf") as one,
        ):
            servers[0].place("split")
            _check_shown(program, servers)
            for _ in range(_ROUNDS):
                for server in servers:
                    server.program("POST", "stop")
                one.program("POST", "start")
                theirs.append(_frame_ms(lambda: int(one.program("GET")["runs"])))
                one.program("POST", "stop")
                for server in servers:
                    server.program("POST", "start")
                assert servers[0].place("split", spec)["renderers"].count(1) == 4
                ours.append(_shown_ms(servers[1]))
        yield Row(name, "one server", ours, theirs, target, "ms")

    return case


@contextlib.contextmanager
def _slowed(cpu: int) -> Iterator[None]:
    """Two busy loops leave a third of the CPU."""
    with contextlib.ExitStack() as running:
        for _ in range(2):
            loop = ["taskset", "-c", str(cluster.CPUS[cpu]), "sh", "-c", "while :; do :; done"]
            running.callback(running.enter_context(subprocess.Popen(loop)).kill)
        yield


def _auto(name: str, scratch: Path) -> Iterator[Row]:
    home = Path(tempfile.mkdtemp(dir=scratch))
    with cluster.fleet(home, 2, walk.build(home), "--rate=inf") as (slow, fast), _slowed(0):

        def by_hand(spec: str) -> float:
            fast.place("split", spec)
            return _shown_ms(fast, 2)

        specs = [f"1:{8 - n},0:{n}" for n in range(5)] + [f"0:{n},1:{8 - n}" for n in range(1, 5)]
        best = min(specs, key=by_hand)
        ours, theirs = [], []
        for _ in range(_ROUNDS):
            theirs.append(by_hand(best))
            slow.place("split", "auto")
            time.sleep(4)
            ours.append(_shown_ms(fast, 2))
    yield Row(name, best, ours, theirs, 0.85, "ms")


def _pause_ms(servers: Sequence[cluster.Server], act: Callable[[], object]) -> float:
    """From before `act` until each machine has shown five frames after it."""
    has_acted = threading.Event()
    gaps: list[float] = []
    ready = threading.Barrier(len(servers) + 1)

    def watch(server: cluster.Server) -> None:
        with server.show() as show:
            last = show.read(timeout=60)
            epoch, later = last.epoch, 0
            ready.wait()
            while later < 5:
                frame = show.read(after=last.sequence, timeout=60)
                gaps.append((frame.shown_at - last.shown_at) * 1000)
                later += has_acted.is_set() and frame.epoch != epoch
                last = frame

    watchers = [threading.Thread(target=watch, args=[server]) for server in servers]
    for watcher in watchers:
        watcher.start()
    ready.wait()
    act()
    has_acted.set()
    for watcher in watchers:
        watcher.join()
    return max(gaps)


def _changing(state_bytes: int) -> Case:
    def case(name: str, scratch: Path) -> Iterator[Row]:
        home = Path(tempfile.mkdtemp(dir=scratch))
        program = _bands(home, 100_000, 240, 320, state_bytes)
        orders = [("split", ""), ("pin", "1"), ("split", "0,1"), ("pin", "0"), ("local", "")]
        with cluster.fleet(home, 2, program, "--rate=30") as servers:
            pauses = [
                _pause_ms(servers, lambda order=order: servers[0].place(*order))  # type: ignore[misc]
                for order in orders * 4
            ]
        limit = [3 * _FRAME_MS]
        yield Row(name, "3 frames", pauses, limit, 1, "ms")
        yield Row(f"{name}-worst", "3 frames", [max(pauses)], limit, 1, "ms")

    return case


def _failover(name: str, scratch: Path) -> Iterator[Row]:
    home = Path(tempfile.mkdtemp(dir=scratch))
    pauses: dict[str, list[float]] = {"follower": [], "owner": [], "leader": []}
    with cluster.fleet(home, 3, _bands(home, 100_000, 240, 320), "--rate=30") as servers:
        for _, role in itertools.product(range(5), pauses):
            leader = servers[0].ask("GET", "/rota/fleet")["leader"]
            others = [number for number in range(3) if number != leader]
            order = [leader, *others] if role == "leader" else [*others, leader]
            servers[0].place("split", ",".join(map(str, order)))
            victim = servers[order[role == "follower"]]
            survivors = [server for server in servers if server is not victim]
            pauses[role].append(_pause_ms(survivors, victim.kill))
            _pause_ms(survivors, victim.start)
    yield Row(f"{name}-follower", "1 s", pauses["follower"], [1000], 1, "ms")
    for role in "owner", "leader":
        yield Row(f"{name}-{role}", "the lease + 1 s", pauses[role], [_LEASE_MS + 1000], 1, "ms")


CASES: dict[str, Case] = {
    # The scene's lower half is the heavier, so that two runs of four can give 1.72x at most.
    "split": _splitting(walk.build, "0,1,1,0,0,1,1,0", 1.7),
    "split-halves": _splitting(walk.build, "", 1.7),
    "auto": _auto,
    "change": _changing(4),
    "change-16mb": _changing(16 << 20),
    "kill": _failover,
    "light-small": _splitting(lambda home: _bands(home, 50_000, 240, 320)),
    "light-1080p": _splitting(lambda home: _bands(home, 500_000, 1080, 1920)),
    "heavy-1080p": _splitting(lambda home: _bands(home, 8_000_000, 1080, 1920)),
    "heavy-16mb": _splitting(lambda home: _bands(home, 8_000_000, 240, 320, 16 << 20)),
}
