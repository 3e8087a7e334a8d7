"""The second child: runs a module as jax.jit does, where a crash costs the user nothing."""

from __future__ import annotations

import functools
import math
import re
import resource
import signal
from collections.abc import Sequence
from typing import Any

import jax
import jax.experimental.sparse  # registers its custom calls
import jax.numpy as jnp
import numpy as np
from jax.extend import backend
from jaxlib._jax import DeviceList
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

from rota._errors import ExportError
from rota._xla import builds, child, graph, module, own_spectra, schema, updates
from rota._xla.client import FREE_SIGNS, Trial
from rota._xla.spilling import Spill

_PRODUCTS = ("stablehlo.dot_general", "stablehlo.convolution", "stablehlo.fft")
_REDUCTIONS = ("stablehlo.reduce", "stablehlo.reduce_window")
_WIDER = {"f16": "f64", "bf16": "f64", "f32": "f64", "complex<f32>": "complex<f64>"}
_WIDER_ROUTINES = {"lapack_s": "lapack_d", "lapack_c": "lapack_z"}
_NUDGED_AT_ONCE = 1 << 20
_LARGE_ARGUMENT_BYTES = 32 << 20


def _is_sum(operation: Any) -> bool:
    """Whether its terms may be added in any order."""
    if operation.name in _REDUCTIONS:
        names = [inner.name for inner in graph.operations(operation)]
        return names == ["stablehlo.add", "stablehlo.return"]
    return operation.name in _PRODUCTS or graph.call_target(operation).startswith("lapack_")


def _widen(operation: Any) -> None:
    if re.search(FREE_SIGNS, graph.call_target(operation)):
        return  # in another type it might choose other signs
    if "algorithm" in operation.attributes:
        del operation.attributes["algorithm"]
    target = graph.call_target(operation)
    if target[:8] in _WIDER_ROUTINES:
        wider = _WIDER_ROUTINES[target[:8]] + target[8:]
        operation.attributes["call_target_name"] = ir.StringAttr.get(wider)
    graph.compute_in(operation, lambda element: _WIDER.get(element, element))


def _keep_ties_in_order(parsed: Any) -> None:
    """Of the orders that JAX allows, that is Rota's."""
    for operation in list(graph.operations(parsed.operation)):
        if operation.name == "stablehlo.sort":
            operation.attributes["is_stable"] = ir.BoolAttr.get(True)
        elif graph.call_target(operation) == "ApproxTopK":
            name = ir.FlatSymbolRefAttr(operation.attributes["called_computations"][0]).value
            comparator = graph.functions(parsed)[name].regions[0].blocks[0]
            a, b, index_a, index_b = comparator.arguments
            ending = graph.children(comparator)[-1]
            with ir.InsertionPoint(ending), operation.location:
                is_tie, is_first = graph.compare(a, "EQ", b), graph.compare(index_a, "LT", index_b)
                ending.operands[0] = stablehlo.select(is_tie, is_first, ending.operands[0])


def _signs(shape: Sequence[int], dtype: Any, roundings: int, rng: Any) -> NDArray[np.float64]:
    """Factors next to 1. A short float has too few digits for more than the least step."""
    info = jnp.finfo(dtype)
    step = float(info.eps) * (roundings if info.bits >= 32 else 2)
    return np.asarray(1 + step * rng.choice([-1.0, 1.0], shape))


def _nudge_array(array: NDArray[Any], roundings: int, rng: Any) -> NDArray[Any]:
    """In place and by parts, since it may be a model's weights and the factors are f64."""
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        return array
    array = np.require(array, requirements=("C", "W"))
    flat = array.reshape(-1)
    for start in range(0, flat.size, _NUDGED_AT_ONCE):
        part = flat[start : start + _NUDGED_AT_ONCE]
        part[...] = part * _signs(part.shape, array.dtype, roundings, rng)
    return array


def _nudge_operands(operation: Any, roundings: int, rng: Any) -> None:
    """A sum in another order is the exact sum of slightly other terms."""
    for index, operand in enumerate(list(operation.operands)):
        shape, dtype = graph.shape(operand), graph.dtype(operand)
        if not jnp.issubdtype(dtype, jnp.inexact) or math.prod(shape) <= 1:
            continue
        axis = int(np.argmax(shape))
        factors = ir.DenseElementsAttr.get(_signs([shape[axis]], dtype, roundings, rng))
        with ir.InsertionPoint(operation), operation.location:
            line = graph.converted(stablehlo.constant(factors), graph.element(operand))
            spread = stablehlo.broadcast_in_dim(operand.type, line, [axis])
            operation.operands[index] = stablehlo.multiply(operand, spread)


def _is_in_a_branch(operation: Any) -> bool:
    while (operation := operation.parent).name != "func.func":
        if operation.name in graph.BRANCHINGS:
            return True
    return False


def _is_callback(operation: Any) -> bool:
    return "callback" in graph.call_target(operation)


def _drop_callbacks(parsed: Any, main: Any) -> None:
    """Rota's call would have failed in a branch that has one, so that branch is not taken."""
    module.drop_prints(parsed)
    if any(map(_is_callback, graph.operations(parsed.operation))):
        graph.inline_calls(parsed, _is_callback)
    for call in list(filter(_is_callback, graph.operations(main))):
        if not _is_in_a_branch(call):
            raise ExportError("jax.jit cannot call back into Python from another process")
        for result in call.results:
            if str(result.type) == graph.TOKEN:
                result.replace_all_uses_with(call.operands[0])
                continue
            with ir.InsertionPoint(call), call.location:
                zero = stablehlo.constant(ir.DenseElementsAttr.get(np.zeros((), np.int32)))
                zero = graph.converted(zero, graph.element(result))
                result.replace_all_uses_with(stablehlo.broadcast_in_dim(result.type, zero, []))
        call.erase()


@functools.cache
def _frugal_schedule() -> tuple[str, Any]:
    """XLA's own order widens or transposes every weight before it uses the first."""
    newer = "xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    try:
        jax.jit(lambda: 0).lower().compile(dict([newer]))
    except jax.errors.JaxRuntimeError:
        return "xla_cpu_enable_concurrency_optimized_scheduler", False
    return newer


def _rewrite(parsed: Any, trial: Trial, rng: Any) -> list[own_spectra.Callback]:
    """Returns the host callbacks that the module then has."""
    for operation in list(filter(_is_sum, graph.operations(parsed.operation))):
        if trial.nudge:
            _nudge_operands(operation, trial.nudge, rng)
        is_chosen = operation.name in _PRODUCTS or not trial.only_products
        if trial.is_precise and is_chosen and not graph.is_inside_a_kernel(operation):
            _widen(operation)
    if trial.is_precise:
        _keep_ties_in_order(parsed)
    is_second_opinion = trial.is_precise and not trial.only_products
    return own_spectra.prefer(parsed) if is_second_opinion else []


def _compile(parsed: Any, callbacks: list[own_spectra.Callback], options: Any) -> Any:
    client = backend.get_backend("cpu")
    devices = DeviceList(tuple(client.devices()[:1]))
    executable = client.compile_and_load(parsed, devices, options, callbacks)
    optimized = executable.hlo_modules()[0].as_serialized_hlo_module_proto()
    if not updates.has_unsafe_kernel(schema.parse_module(optimized)):
        return executable
    unfused = ("xla_disable_hlo_passes", "fusion")
    options.env_option_overrides = [*options.env_option_overrides, unfused]
    return client.compile_and_load(parsed, devices, options, callbacks)


def run(text: str, arrays: Sequence[NDArray[Any]] | Spill, trial: Trial) -> list[NDArray[Any]]:
    if isinstance(arrays, Spill):
        with arrays.streamed() as mapped:
            return run(text, mapped, trial)
    rng = np.random.default_rng(trial.seed)
    if "lapack_" in text:
        _lapack.initialize()
    options = builds.options(uses_libraries=not trial.is_precise)
    if sum(array.nbytes for array in arrays) > _LARGE_ARGUMENT_BYTES:
        options.env_option_overrides = [*options.env_option_overrides, _frugal_schedule()]
    try:
        with module.parsed(text) as (parsed, main):
            _drop_callbacks(parsed, main)
            executable = _compile(parsed, _rewrite(parsed, trial, rng), options)
            arguments = main.regions[0].blocks[0].arguments
            tokens = sum(str(each.type) == graph.TOKEN for each in arguments)
        if trial.nudge:
            arrays = [_nudge_array(array, trial.nudge, rng) for array in arrays]
        signal.alarm(trial.seconds)
        with jax.enable_x64():
            given = jax.device_put([np.zeros(0, np.bool_)] * tokens + list(arrays))
            return [np.array(result) for result in executable.execute(given)[tokens:]]
    except jax.errors.JaxRuntimeError as error:
        raise ExportError(f"jax.jit failed: {error}") from None
    finally:
        signal.alarm(0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    child.serve(run)
