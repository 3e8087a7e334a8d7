"""Races jax.jit on many ordinary programs of middling size."""

import functools
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import rota
from bench.harness import Row, looped, race
from bench.sweep_programs import PROGRAMS

LEAST_SPEEDUP, MEAN_SPEEDUP = 0.95, 2

NOTE = (
    "Both are called from Python, and return new arrays. jax.jit has its arguments on the device "
    "already. Rota's are NumPy arrays 16 bytes past a multiple of 64, as most large ones are."
)


def unaligned(array: NDArray[Any]) -> NDArray[Any]:
    memory = np.empty(array.nbytes + 64, np.uint8)
    moved = np.ndarray(array.shape, array.dtype, memory, (16 - memory.ctypes.data) % 64)
    moved[...] = array
    return moved


def check(actual: Any, expected: Any, tolerance: float) -> None:
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        allowed = tolerance * np.abs(theirs).max() if np.issubdtype(ours.dtype, np.inexact) else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed)


def _race(name: str, scratch: Path) -> Iterator[Row]:
    work = PROGRAMS[name]()
    path = scratch / "sweep.rota"
    rota.export(work.fn, *work.args, path=path, check=False)
    ours = functools.partial(rota.load(path), *map(unaligned, work.args))
    theirs = functools.partial(jax.jit(work.fn), *map(jax.numpy.array, work.args))
    check(ours(), theirs(), work.tolerance)
    timers = {"ours": looped(ours), "theirs": looped(lambda: jax.block_until_ready(theirs()))}
    times = race(timers, round_seconds=0.03, pause_seconds=0.02)
    yield Row(name, "jax.jit", times["ours"], times["theirs"], LEAST_SPEEDUP)


def summarize(rows: Sequence[Row]) -> Row:
    ours, theirs = (
        statistics.geometric_mean(map(statistics.median, side))
        for side in zip(*((row.ours, row.theirs) for row in rows), strict=True)
    )
    return Row("geometric-mean", "jax.jit", [ours], [theirs], MEAN_SPEEDUP)


CASES = dict.fromkeys(PROGRAMS, _race)
