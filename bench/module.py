"""Inputs of any size, sessions and parameters."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rota
from bench import call_workloads
from bench.harness import THREADS, Case, Row, looped, race
from bench.workload import Workload, normal
from examples.policy import model as policy

TEXTS, FEWEST_TOKENS, MOST_TOKENS = 64, 5, 256
CLIENTS, GRU_WIDTH, GRU_BATCHES = 256, 256, (1, 4, 16, 64, 256)
MOST_FILE_GROWTH = 1.1

NOTE = (
    f"minilm-mixed is the mean of {TEXTS} texts of {FEWEST_TOKENS} to {MOST_TOKENS} tokens, about "
    "60 on average, one at a time from Python; its second row is the file's size against the "
    f"weights'. sessions is one call of each of {CLIENTS} sessions of a {GRU_WIDTH}-wide GRU: a "
    "map, against the faster of a loop of calls and a map with no batch sizes. params is a call "
    "from Python with params=, against the same function closed over its weights."
)


def _texts() -> list[NDArray[Any]]:
    """Log-uniform lengths, with both ends among them, in a shuffled order."""
    from examples.minilm import model, rank

    lengths = np.geomspace(FEWEST_TOKENS, MOST_TOKENS, TEXTS).round().astype(int)
    text = " ".join(rank.SAMPLE * 8)
    return [model.tokenize(text, int(n)) for n in np.random.default_rng(0).permutation(lengths)]


def _minilm_mixed(name: str, scratch: Path) -> Iterator[Row]:
    from examples.minilm import model, onnx_peer

    path, weights, texts = scratch / "minilm.rota", model.load_weights(), _texts()
    model.export(weights, path)
    program, peer = rota.load(path), onnx_peer.embedder(THREADS)
    feeds = [(ids[None], np.ones_like(ids[None])) for ids in texts]
    for ids, feed in zip(texts, feeds, strict=True):
        np.testing.assert_allclose(program(ids), peer(*feed)[0], rtol=0, atol=1e-4)
    times = race(
        {
            "rota": looped(lambda: [program(ids) for ids in texts]),
            "peer": looped(lambda: [peer(*feed) for feed in feeds]),
        }
    )
    ours, theirs = ([sample / TEXTS for sample in times[who]] for who in ("rota", "peer"))
    yield Row(name, "ONNX Runtime", ours, theirs, 1.2)
    megabytes = [path.stat().st_size / 1e6], [sum(w.nbytes for w in weights.values()) / 1e6]
    yield Row(f"{name}-file", "floor", *megabytes, round(1 / MOST_FILE_GROWTH, 3), "MB")


def _sessions(name: str, scratch: Path) -> Iterator[Row]:
    policy.export(scratch / "batched.rota", GRU_WIDTH, GRU_BATCHES)
    policy.export(scratch / "unbatched.rota", GRU_WIDTH, (1,))
    batched, unbatched = (rota.load(scratch / f"{way}.rota") for way in ("batched", "unbatched"))
    observations = normal(CLIENTS, policy.OBSERVED)
    with contextlib.ExitStack() as stack:
        together, in_turn, looping = (
            [stack.enter_context(program.session()) for _ in range(CLIENTS)]
            for program in (batched, unbatched, unbatched)
        )
        calls = [(robot["step"], obs) for robot, obs in zip(looping, observations, strict=True)]
        ways: dict[str, Callable[[], Any]] = {
            "rota": lambda: batched["step"].map(observations, sessions=together),
            "unbatched/map": lambda: unbatched["step"].map(observations, sessions=in_turn),
            "unbatched/loop": lambda: [step(obs) for step, obs in calls],
        }
        for _ in range(3):
            first, *others = (way() for way in ways.values())
            for other in others:
                np.testing.assert_allclose(first, other, rtol=0, atol=1e-4)
        times = race({who: looped(way) for who, way in ways.items()})
    ours, theirs = ([sample / CLIENTS for sample in times[who]] for who in ("rota", "unbatched"))
    yield Row(name, "unbatched", ours, theirs, 4)


def _params(make: Callable[[], Workload]) -> Case:
    def case(name: str, scratch: Path) -> Iterator[Row]:
        work, named, closed = make(), scratch / "params.rota", scratch / "closed.rota"
        rota.export(work.fn, *work.args, params=work.weights, path=named)
        rota.export(functools.partial(work.fn, work.weights), *work.args, path=closed)
        ours, theirs = (functools.partial(rota.load(path), *work.args) for path in (named, closed))
        np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-4)
        times = race({"rota": looped(ours), "closed": looped(theirs)})
        yield Row(name, "closed over", times["rota"], times["closed"], 0.95)

    return case


CASES: dict[str, Case] = {
    "minilm-mixed": _minilm_mixed,
    "sessions": _sessions,
    "params-mlp": _params(lambda: call_workloads.mlp(1)),
    "params-minilm": _params(lambda: call_workloads.minilm(1, 32)),
}
