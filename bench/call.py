"""Whole calls, against jax.jit."""

import functools
import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rota
from bench import call_workloads as workloads
from bench import library_workloads, versus_jit
from bench.harness import BUILD, ROUNDS, Case, Row, looped, race
from bench.workload import Workload

NOTE = versus_jit.NOTE

_JAX_SCRIPT = """
import json, pickle, sys, jax
layers, x = pickle.load(open(sys.argv[1], "rb"))
def mlp(x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]
print(json.dumps({"out": jax.jit(mlp)(x).tolist()}), flush=True)
"""


def _case(make: Callable[[], Workload], target: float, python_target: float) -> Case:
    def run(name: str, scratch: Path) -> Iterator[Row]:
        work = make()
        return versus_jit.compare(
            name, work.export(scratch / f"{name}.rota"), work, target, python_target
        )

    return run


def _mjx_trees(name: str, scratch: Path) -> Iterator[Row]:
    """From Python, where taking the arguments apart costs more than the step itself."""
    step, model, data = library_workloads.mjx_hopper()
    rota.export(step, model, data, path=scratch / "mjx.rota")
    program, jitted = rota.load(scratch / "mjx.rota"), jax.jit(step)
    model, data = jax.device_put((model, data))
    ours, theirs = program(model, data), jitted(model, data)
    versus_jit.check(program(model, ours).qvel, jitted(model, theirs).qvel, 1e-3)
    for suffix, our_data, their_data in (("", data, data), ("-chained", ours, theirs)):
        times = race(
            {
                "python": looped(functools.partial(program, model, our_data)),
                "jax.jit": looped(functools.partial(_finished, jitted, model, their_data)),
            }
        )
        yield Row(f"{name}{suffix}", "jax.jit", times["python"], times["jax.jit"], 1)


def _finished(step: Callable[..., Any], model: Any, data: Any) -> None:
    step(model, data).qpos.block_until_ready()


def _cold_start(name: str, scratch: Path) -> Iterator[Row]:
    work = workloads.mlp(1)
    expected = jax.jit(work.closed)(*work.args)
    np.save(scratch / "x.npy", work.args[0])
    (scratch / "mlp.pickle").write_bytes(pickle.dumps((work.weights, work.args[0])))
    commands: list[list[str | Path]] = [
        [BUILD / "rota", "run", work.export(scratch / "mlp.rota"), scratch / "x.npy"],
        [sys.executable, "-c", _JAX_SCRIPT, scratch / "mlp.pickle"],
    ]
    times: list[list[float]] = [[], []]
    memories: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for index, command in enumerate(commands):
            lines = subprocess.check_output(
                [BUILD / "bench/native/first_line", *command]
            ).splitlines()
            np.testing.assert_allclose(json.loads(lines[0])["out"], expected, atol=1e-4)
            milliseconds, megabytes = map(float, lines[1].split())
            times[index].append(milliseconds)
            memories[index].append(megabytes)
    yield Row(name, "jax.jit", times[0], times[1], 300, "ms")
    yield Row(f"{name}-memory", "jax.jit", memories[0], memories[1], 20, "MB")


CASES: dict[str, Case] = {
    "tiny": _case(workloads.tiny, 50, 5),
    "mlp-1": _case(lambda: workloads.mlp(1), 8, 3),
    "mlp-32": _case(lambda: workloads.mlp(32), 2, 2),
    "scan": _case(workloads.scan, 1.2, 1.1),
    "decode": _case(workloads.decode, 2, 2),
    "render": _case(workloads.render, 1, 1),
    "minilm-1x32": _case(lambda: workloads.minilm(1, 32), 1.2, 1.2),
    "minilm-8x128": _case(lambda: workloads.minilm(8, 128), 1.2, 1.2),
    "mjx-python": _mjx_trees,
    "cold-start": _cold_start,
}
