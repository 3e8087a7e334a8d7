"""Races one JAX function, in Rota and under jax.jit."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rota
from bench.from_c import CLoop
from bench.harness import Row, Timer, looped, race
from bench.runtimes import other_runtimes
from bench.workload import Workload

NOTE = (
    "jax.jit has its arguments on the device already, and ONNX Runtime has them bound. "
    "Their times include a call from Python. IREE is timed by its own C loop."
)


def under_jit(work: Workload, passes_weights: bool) -> Callable[[], Any]:
    """The state is donated, so that jit too may update it in place."""
    weights = (jax.device_put(work.weights),) if passes_weights else ()
    donated = () if work.state is None else (len(weights),)
    step = jax.jit(work.fn if passes_weights else work.closed, donate_argnums=donated)
    args = jax.device_put(work.args)
    state = jax.tree.map(jax.numpy.array, work.state)

    def call_with_state() -> Any:
        nonlocal state
        state, result = step(*weights, state, *args)
        return (
            jax.block_until_ready(result)
            if isinstance(result, tuple)
            else result.block_until_ready()
        )

    if work.state is not None:
        return call_with_state
    all_args = (*weights, *args)
    if isinstance(step(*all_args), tuple):
        return lambda: step(*all_args)[0].block_until_ready()
    return lambda: step(*all_args).block_until_ready()


def check(actual: Any, expected: Any, tolerance: float) -> None:
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def compare(
    name: str, path: Path, work: Workload, target: float | None, python_target: float | None = None
) -> Iterator[Row]:
    """`path` is the exported workload. With a `python_target` the binding is timed as well."""
    if work.state is None:
        expected = jax.jit(work.closed)(*work.args)
    else:
        expected = jax.jit(work.closed)(work.state, *work.args)[1]
    runtimes = other_runtimes(name, work, path.parent)
    from_c = CLoop(path, jax.tree.leaves(work.args))
    check(from_c.result(), expected, work.tolerance)
    timers: dict[str, Timer] = {"c": from_c, "jax.jit/closed over": looped(under_jit(work, False))}
    if work.weights is not None:
        timers["jax.jit/passed"] = looped(under_jit(work, True))
    calls = dict(work.other_peers)
    if python_target:
        calls["python"] = functools.partial(rota.load(path), *work.args)
    for peer, call in calls.items():
        check(call(), expected, work.tolerance)
        timers[peer] = looped(call)

    times = race(timers | runtimes)
    yield Row(name, "jax.jit", times["c"], times["jax.jit"], target)
    if python_target:
        yield Row(f"{name}-python", "jax.jit", times["python"], times["jax.jit"], python_target)
    for peer in (*work.other_peers, *runtimes):
        yield Row(name, peer, times["c"], times[peer])
