"""IREE's CPU runtime and ONNX Runtime, on any workload that they can run."""

import functools
import json
import logging
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from bench.harness import THREADS, Timer, looped, seconds_a_call
from bench.workload import Workload

Arrays = Sequence[NDArray[Any]]
Function = Callable[..., Any]
# One way to set a peer up. It gives the timer and the outputs, or raises if the peer cannot.
Setting = Callable[[], tuple[Timer, Arrays]]

_COMPILE_SECONDS = 300
_IREE_TARGET = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
)
_IREE_LAYOUTS = ((), ("--iree-opt-data-tiling",))
_IREE_TASKS = ("--device=local-task", f"--task_topology_group_count={THREADS}")
_IREE_DEVICES = (("--device=local-sync",), _IREE_TASKS, (*_IREE_TASKS, "--task_worker_spin_us=100"))


def _iree_tool(name: str, *args: str | Path) -> str:
    command = [Path(sys.executable).with_name(name), *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_COMPILE_SECONDS)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.rpartition("error: ")[2] or f"{name} crashed")
    return done.stdout


def _iree_settings(fn: Function, args: Arrays, scratch: Path) -> Iterator[Setting]:
    lowered = jax.jit(fn, keep_unused=True).lower(*args)
    source = scratch / "iree.mlir"
    source.write_text(lowered.as_text())
    outputs = [scratch / f"iree-out-{index}.npy" for index in range(len(lowered.out_info))]
    inputs = [scratch / f"iree-in-{index}.npy" for index in range(len(args))]
    for path, value in zip(inputs, args, strict=True):
        np.save(path, value)

    @functools.cache
    def compiled(layout: tuple[str, ...]) -> Path:
        module = scratch / f"iree-{_IREE_LAYOUTS.index(layout)}.vmfb"
        _iree_tool("iree-compile", source, "-o", module, *_IREE_TARGET, *layout)
        return module

    def start(layout: tuple[str, ...], device: tuple[str, ...]) -> tuple[Timer, Arrays]:
        call = [f"--module={compiled(layout)}", "--function=main", *device]
        call += [f"--input=@{path}" for path in inputs]

        def timer(count: int) -> float:
            rounds = (f"--benchmark_min_time={count}x", "--benchmark_repetitions=2")
            form = ("--benchmark_format=json", "--time_unit=ns")
            report = json.loads(_iree_tool("iree-benchmark-module", *call, *rounds, *form))
            # The first repetition warms the new process up.
            return float(report["benchmarks"][1]["real_time"]) * 1e-9 * count

        _iree_tool("iree-run-module", *call, *(f"--output=@{path}" for path in outputs))
        return timer, [np.load(path) for path in outputs]

    for layout in _IREE_LAYOUTS:
        for device in _IREE_DEVICES:
            yield functools.partial(start, layout, device)


def _onnx_settings(fn: Function, args: Arrays, _: Path) -> Iterator[Setting]:
    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    import jax2onnx

    logging.getLogger("onnx_ir").setLevel(logging.ERROR)
    onnxruntime.set_default_logger_severity(4)

    @functools.cache
    def converted(form: Function) -> bytes:
        shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in args]
        has_doubles = any(value.dtype == np.float64 for value in args)
        try:
            model = jax2onnx.to_onnx(form, shapes, enable_double_precision=has_doubles)
        finally:
            jax.clear_caches()  # they hold traces of the converter's own primitives
        return bytes(model.SerializeToString())

    def start(form: Function, threads: int) -> tuple[Timer, Arrays]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(converted(form), options)
        feed = {port.name: value for port, value in zip(session.get_inputs(), args, strict=True)}
        outputs = session.run(None, feed)
        binding = session.io_binding()
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        for port in session.get_outputs():
            binding.bind_output(port.name)
        return looped(functools.partial(session.run_with_iobinding, binding)), outputs

    # The converter keeps more of the function's own operators, and takes more as primitives.
    for form in (fn, jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(fn)(*args))):
        for threads in {1, THREADS}:
            yield functools.partial(start, form, threads)


def other_runtimes(name: str, work: Workload, scratch: Path) -> dict[str, Timer]:
    """Each peer in its fastest setting that gives JAX's results. One with none is named on
    standard error, with the reason."""
    fn, args = work.flattened()
    expected = jax.jit(fn)(*args)
    found = {}
    for peer, settings in (("IREE", _iree_settings), ("ONNX Runtime", _onnx_settings)):
        if peer in work.other_peers:
            continue
        timers, reason = [], ""
        for start in settings(fn, args, scratch):
            try:
                timer, outputs = start()
                for theirs, wanted in zip(outputs, expected, strict=True):
                    np.testing.assert_allclose(theirs, wanted, work.tolerance, work.tolerance)
                timers.append(timer)
            except Exception as failure:  # a converter may raise anything
                reason = str(failure).strip().partition("\n")[0][:150]
        if timers:
            found[peer] = min(timers, key=seconds_a_call)
        else:
            print(f"{name}: {peer} cannot run it: {reason}", file=sys.stderr)
    return found
