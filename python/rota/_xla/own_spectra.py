"""Lets the second opinion take Rota's own eigh and SVD, wherever NumPy finds them right.

Both have many right answers: a vector's sign, a basis for equal values, and the digits of a value
that is zero up to rounding. A function of those can be checked only on Rota's choice.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from numpy.typing import NDArray

from rota._manifest import Json
from rota._ports import type_text
from rota._program import Program
from rota._xla import graph, linalg
from rota._xla.executable import UnsupportedError

Arrays = Mapping[str, NDArray[Any]]
Callback = Callable[..., tuple[NDArray[Any], ...]]

_CALLS = r"lapack_[sd](gesdd|gesvd|syevd)_ffi"
_MATRICES = ("a", "out", "u", "vt")
# How far from its definition a right answer may be, relative to the matrix's norm.
_ROUNDINGS = 512


def _load(step: Json, values: Mapping[str, Any]) -> Program:
    """The step alone, with one batch axis. It takes and gives each matrix transposed."""
    batch_rank = len(graph.shape(values["info"]))
    count = math.prod(graph.shape(values["info"]))
    ports: list[Json] = []
    operands: dict[str, Json] = {}
    for key, value in values.items():
        shape, dtype = graph.shape(value)[batch_rank:], np.dtype(graph.dtype(value))
        ports.append({"name": key, "type": type_text(dtype, (count, *shape[::-1]))})
        operands[key] = {"buffer": key, "type": type_text(dtype, (count, *shape))}
        if key in _MATRICES:
            operands[key]["strides"] = [math.prod(shape), 1, shape[0]]
    entry = {"inputs": ports[:1], "outputs": ports[1:], "steps": [step | operands]}
    return linalg.load_without_openblas(entry)


def _largest(matrices: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.abs(matrices).max((-2, -1), initial=0))


def is_right(step: Json, a: NDArray[Any], ours: Arrays, values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each matrix, whether `ours` decomposes it and has the `values` that LAPACK found."""
    info = np.finfo(a.dtype)
    if step["routine"] == "syevd":
        half = a if step.get("lower") else a.mT
        a = np.tril(half) + np.tril(half, -1).mT
    unit = np.maximum(_largest(a), info.tiny / info.eps).astype(np.float64)[..., None, None]
    found, expected = ours["values"][..., None, :] / unit, values[..., None, :] / unit
    norm = np.maximum(_largest(expected), 1)
    errors = [_largest(found - expected) / norm]
    if (left := ours.get("out", ours.get("u"))) is not None:
        u, vt = left.astype(np.float64), ours.get("vt", left.mT).astype(np.float64)
        k = values.shape[-1]
        errors.append(_largest(u[..., :k] * found @ vt[..., :k, :] - a / unit) / norm)
        errors += [_largest(q.mT @ q - np.eye(q.shape[-1])) for q in (u, vt.mT)]
    is_spoiled = ~np.isfinite(a).all((-2, -1)) & ~np.isfinite(ours["values"]).all(-1)
    return np.asarray(is_spoiled | (np.max(errors, 0) <= _ROUNDINGS * info.eps))


def _choose(
    step: Json, program: Program, keys: list[str], a: NDArray[Any], *results: NDArray[Any]
) -> tuple[NDArray[Any], ...]:
    """For each matrix, Rota's results if they are right, and otherwise LAPACK's."""
    theirs = dict(zip(keys, results, strict=True))
    given = program(a.mT.reshape(program.inputs[0].shape))
    ours = {
        key: (each.mT if key in _MATRICES else each).reshape(theirs[key].shape)
        for key, each in zip(keys, given, strict=True)
    }
    with np.errstate(all="ignore"):
        right = is_right(step, a, ours, theirs["values"])
    return tuple(
        np.where(np.expand_dims(right, tuple(range(right.ndim, each.ndim))), ours[key], each)
        for key, each in theirs.items()
    )


def _follow_with_callback(call: Any, index: int) -> Callback:
    """Raises UnsupportedError, and changes nothing, if Rota leaves the call to OpenBLAS."""
    a = call.operands[0]
    attributes = str(call.attributes["mhlo.backend_config"])
    step, keys = linalg.read_call(graph.call_target(call), attributes, graph.shape(a)[-1])
    results = {key: result for key, result in zip(keys[1:], call.results, strict=True) if key}
    program = _load(step, {"a": a, **results})
    with ir.InsertionPoint(call), call.location:
        chosen = ir.Operation.create(
            "stablehlo.custom_call",
            [result.type for result in results.values()],
            [a, *results.values()],
            {
                "call_target_name": ir.StringAttr.get("xla_ffi_python_cpu_callback"),
                "mhlo.backend_config": ir.Attribute.parse(f"{{index = {index} : ui64}}"),
            },
        )
    chosen.move_after(call)
    for old, new in zip(results.values(), chosen.results, strict=True):
        old.replace_all_uses_except(new, chosen.operation)
    return functools.partial(_choose, step, program, list(results))


def prefer(parsed: Any) -> list[Callback]:
    """Rewrites the module. Returns the host callbacks that it must be compiled with."""
    callbacks: list[Callback] = []
    for call in list(graph.operations(parsed.operation)):
        if re.fullmatch(_CALLS, graph.call_target(call)):
            with contextlib.suppress(UnsupportedError):
                callbacks.append(_follow_with_callback(call, len(callbacks)))
    return callbacks
