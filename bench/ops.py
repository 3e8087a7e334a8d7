"""Linear algebra, convolution, sort, FFT and programs from other libraries, against jax.jit."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from bench import library_workloads, linalg_workloads, versus_jit
from bench.from_c import CLoop
from bench.harness import PAUSE_SECONDS, ROUNDS, Case, Row, Timer, looped
from bench.workload import Workload, normal

TAIL_CALLS = 2000

NOTE = f"{versus_jit.NOTE} A round's p99 and worst are of {TAIL_CALLS:,} calls."


def _tails(name: str, path: Path, work: Workload) -> Iterator[Row]:
    timers: tuple[Timer, ...] = (
        CLoop(path, jax.tree.leaves(work.args)),
        looped(versus_jit.under_jit(work, False)),
    )
    rounds: tuple[list[list[float]], ...] = ([], [])
    for _ in range(ROUNDS):
        for timer, found in zip(timers, rounds, strict=True):
            time.sleep(PAUSE_SECONDS)
            timer(TAIL_CALLS // 10)
            found.append([timer(1) * 1e6 for _ in range(TAIL_CALLS)])
    ours, theirs = ([statistics.quantiles(times, n=100)[-1] for times in found] for found in rounds)
    yield Row(f"{name}-p99", "jax.jit", ours, theirs)
    ours, theirs = (list(map(max, found)) for found in rounds)
    yield Row(f"{name}-worst", "jax.jit", ours, theirs)


def _case(
    make: Callable[[], Workload], target: float, x64: bool = False, tails: bool = False
) -> Case:
    def run(name: str, scratch: Path) -> Iterator[Row]:

        jax.config.update("jax_enable_x64", x64)
        work = make()
        path = work.export(scratch / f"{name}.rota")
        yield from versus_jit.compare(name, path, work, target)
        if tails:
            yield from _tails(name, path, work)

    return run


CASES = {
    "kalman": _case(linalg_workloads.kalman, 3, x64=True),
    "ilqr": _case(linalg_workloads.ilqr, 1.5, x64=True, tails=True),
    **{
        f"{make.__name__}-{rows}": _case(functools.partial(make, rows), 1, x64=True)
        for make in (linalg_workloads.eigh, linalg_workloads.svd)
        for rows in (3, 6, 12, 32, 64)
    },
    "pinv": _case(linalg_workloads.pinv, 1, x64=True),
    "resnet18": _case(library_workloads.resnet18, 1),
    "mjx-step": _case(library_workloads.mjx_step, 1.2),
    "diffrax": _case(library_workloads.diffrax_solve, 1.2),
    "train-step": _case(library_workloads.train_step, 1.2),
    "sort": _case(lambda: Workload(jnp.sort, (normal(100_000),), tolerance=0), 0.8),
    "fft": _case(lambda: Workload(jnp.fft.fft, (normal(8192).view(np.complex64),)), 0.8),
}
