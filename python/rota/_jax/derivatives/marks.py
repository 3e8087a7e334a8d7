"""What each primitive does to marks.

A mark says what is known of one element of a function that is linear in a vector. It is 0 if the
element is always zero. Otherwise bit 0 is set, and so is bit 1 + j if it can depend on the vector's
element j. Arrays that depend on nothing hold uint8, and the others Python's integers.

The function is linear, so nonlinear primitives hardly meet the second kind, and need few rules.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from numpy.typing import NDArray

from rota._jax import jaxprs
from rota._jax.derivatives.linear import ELEMENTWISE, Indices

Marks = NDArray[Any]

_MOST_PROBED = 2**26  # elements, over all the probes of a window


@dataclasses.dataclass(frozen=True)
class Value:
    marks: Marks
    known: NDArray[Any] | None = None  # its elements, if they are the same in every call

    @staticmethod
    def constant(array: NDArray[Any]) -> Value:
        return Value(np.asarray(array != 0).view(np.uint8), array)

    @staticmethod
    def unknown(shape: Sequence[int]) -> Value:
        return Value(np.broadcast_to(np.uint8(1), shape))

    @property
    def depends(self) -> bool:
        return bool(self.marks.dtype == object)


def join(*marks: Marks) -> Marks:
    dtype = np.result_type(*marks)
    return functools.reduce(lambda a, b: np.asarray(a | b, dtype), marks)


def _reduced(marks: Marks, axes: Sequence[int], keepdims: bool = False) -> Marks:
    reduce: Any = np.bitwise_or.reduce
    found = reduce(marks, tuple(axes), keepdims=keepdims, initial=0)
    return np.asarray(found, marks.dtype)


def _spread(marks: Marks, axes: Sequence[int]) -> Marks:
    """Each element has the marks of all that differ from it only along those axes."""
    return np.broadcast_to(_reduced(marks, axes, keepdims=True), marks.shape)


def _unless_zero(marks: Marks, factor: Marks) -> Marks:
    return np.where(factor.astype(bool), marks, np.zeros((), marks.dtype))


def joined_into(count: int, targets: Indices, marks: Marks) -> Marks:
    """Row i joins the rows of `marks` whose target is i. The targets are in rising order."""
    result = np.zeros((count, *marks.shape[1:]), marks.dtype)
    if marks.size:
        starts = np.flatnonzero(np.diff(targets, prepend=-1))
        result[targets[starts]] = np.bitwise_or.reduceat(marks, starts)
    return result


def set_bits(marks: Marks) -> tuple[Indices, Indices]:
    """For each bit that is set, its element's place in the flat array, and its number."""
    numbers = marks.ravel().tolist()
    width = max(numbers, default=0).bit_length() // 8 + 1
    octets = np.frombuffer(b"".join(n.to_bytes(width, "little") for n in numbers), np.uint8)
    used = np.flatnonzero(octets)
    which, bits = np.nonzero(np.unpackbits(octets[used, None], axis=1, bitorder="little"))
    return used[which] // width, used[which] % width * 8 + bits


def dense(eqn: Any, operands: Sequence[Value]) -> list[Marks]:
    """Every result may depend on all that any operand does."""
    totals = (_reduced(v.marks, range(v.marks.ndim)) for v in operands if v.depends)
    total = join(np.ones((), np.uint8), *totals)
    return [np.broadcast_to(total, getattr(var.aval, "shape", ())) for var in eqn.outvars]


def _broadcast_in_dim(x: Marks, shape: Any, broadcast_dimensions: Any, **_: Any) -> Marks:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Marks, start_indices: Any, limit_indices: Any, strides: Any) -> Marks:
    index: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    return np.asarray(x[index])


def _pad(x: Marks, filler: Marks, padding_config: Any) -> Marks:
    x = x.astype(np.result_type(x, filler), copy=False)
    for axis, (low, high, inner) in enumerate(padding_config):
        if low or high or inner:
            count = x.shape[axis]
            length = low + high + count + max(count - 1, 0) * inner
            places = low + (inner + 1) * np.arange(count)
            inside = (places >= 0) & (places < length)
            moved = np.moveaxis(x, axis, 0)
            padded = np.full((length, *moved.shape[1:]), filler, x.dtype)
            padded[places[inside]] = moved[inside]
            x = np.moveaxis(padded, 0, axis)
    return x


def _unstack(x: Marks, axis: int) -> list[Marks]:
    moved = np.moveaxis(x, axis, 0)
    return [moved[index, ...] for index in range(len(moved))]


# These only move elements, so they serve for known values as well as for marks.
MOVES: dict[str, Callable[..., Marks | list[Marks]]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "pad": _pad,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions) if dimensions else x,
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": _unstack,
    **dict.fromkeys(
        ("copy", "device_put", "name", "optimization_barrier", "sharding_constraint"),
        lambda *xs, **_: list(xs),
    ),
}


def _sum(eqn: Any, *operands: Value) -> Marks:
    return join(*(value.marks for value in operands))


def _product(eqn: Any, a: Value, b: Value) -> Marks:
    return join(_unless_zero(a.marks, b.marks), _unless_zero(b.marks, a.marks))


def _quotient(eqn: Any, a: Value, b: Value) -> Marks:
    return _unless_zero(join(a.marks, b.marks), a.marks)


def _select(eqn: Any, which: Value, *cases: Value) -> Marks:
    if which.known is None:
        either = _sum(eqn, *cases)
        return join(either, which.marks) if which.depends else either
    chosen = np.clip(which.known.astype(int), 0, len(cases) - 1)
    return join(
        *(_unless_zero(case.marks, np.asarray(chosen == i)) for i, case in enumerate(cases))
    )


def _cumulative_sum(eqn: Any, x: Value) -> Marks:
    axis = eqn.params["axis"]
    if eqn.params["reverse"]:
        return np.flip(np.bitwise_or.accumulate(np.flip(x.marks, axis), axis), axis)
    return np.bitwise_or.accumulate(x.marks, axis)


def _as_matrices(marks: Marks, batch: Sequence[int], summed: Sequence[int]) -> Marks:
    """With the axes [batch, summed, free]."""
    groups = [batch, summed, [a for a in range(marks.ndim) if a not in (*batch, *summed)]]
    sizes = [math.prod(marks.shape[axis] for axis in group) for group in groups]
    return marks.transpose([axis for group in groups for axis in group]).reshape(sizes)


def _through(marks: Marks, factor: Marks) -> Marks:
    """What a product takes from `marks`, with the axes [batch, the factor's, its own]."""
    (batch, _, own), others = marks.shape, factor.shape[2]
    if factor.all():
        return np.broadcast_to(_reduced(marks, [1], keepdims=True), (batch, others, own))
    matrix, other, summed = np.nonzero(factor.transpose(0, 2, 1))
    joined = joined_into(batch * others, matrix * others + other, marks[matrix, summed])
    return joined.reshape(batch, others, own)


def _dot(eqn: Any, a: Value, b: Value) -> Marks:
    summed, batch = eqn.params["dimension_numbers"]
    left, right = map(_as_matrices, (a.marks, b.marks), batch, summed)
    parts = []
    if a.depends:
        parts.append(_through(left, right).transpose(0, 2, 1))
    if b.depends:
        parts.append(_through(right, left))
    if not parts:
        counts = left.transpose(0, 2, 1).astype(np.float32) @ right.astype(np.float32)
        parts.append((counts > 0).view(np.uint8))
    return join(*parts).reshape(eqn.outvars[0].aval.shape)


def _window(shape: Sequence[int], sizes: Sequence[int], starts: Sequence[Value]) -> Any:
    """Where a dynamic slice can lie, and the axes along which that is not known."""
    spans, loose = [], []
    for axis, (length, size, start) in enumerate(zip(shape, sizes, starts, strict=True)):
        if start.known is None and size < length:
            spans.append(slice(None))
            loose.append(axis)
        else:
            first = 0 if start.known is None else min(max(int(start.known), 0), length - size)
            spans.append(slice(first, first + size))
    return (*spans, ...), loose


def _dynamic_slice(eqn: Any, x: Value, *starts: Value) -> Marks:
    spans, loose = _window(x.marks.shape, eqn.params["slice_sizes"], starts)
    return _reduced(x.marks[spans], loose, keepdims=True)


def _dynamic_update_slice(eqn: Any, x: Value, update: Value, *starts: Value) -> Marks:
    spans, loose = _window(x.marks.shape, update.marks.shape, starts)
    result = x.marks.astype(np.result_type(x.marks, update.marks))
    new = _reduced(update.marks, loose, keepdims=True)
    result[spans] = join(result[spans], new) if loose else new
    return result


def _places(shape: Any, indices: Value, numbers: Any, sizes: Any, clips: bool) -> Indices:
    """The flat places that a gather reads, or -1. Indices that are not known are taken as 0."""
    starts = np.zeros(indices.marks.shape, np.int32) if indices.known is None else indices.known
    places = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    mode = "clip" if clips else "fill"
    return np.asarray(lax.gather(places, starts, numbers, sizes, mode=mode, fill_value=-1), np.intp)


def _gather(eqn: Any, x: Value, indices: Value) -> Marks:
    numbers, fills = eqn.params["dimension_numbers"], eqn.params["mode"].name == "FILL_OR_DROP"
    places = _places(x.marks.shape, indices, numbers, eqn.params["slice_sizes"], not fills)
    filler = np.asarray(fills and eqn.params["fill_value"] != 0, np.uint8)
    marks = x.marks
    if indices.known is None:
        marks = join(_spread(marks, numbers.start_index_map), filler)
    return np.append(marks, filler)[places.ravel()].reshape(places.shape)


def _scatter(eqn: Any, x: Value, indices: Value, updates: Value) -> Marks:
    if eqn.primitive.name == "scatter" and eqn.params["update_jaxpr"] is not None:
        return dense(eqn, [x, updates])[0]  # it applies a function
    numbers, shape = eqn.params["dimension_numbers"], x.marks.shape
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    widths = (updates.marks.shape[axis] for axis in numbers.update_window_dims)
    sizes = [1 if axis in single else next(widths) for axis in range(len(shape))]
    inverse = lax.GatherDimensionNumbers(*numbers)
    places = _places(shape, indices, inverse, sizes, eqn.params["mode"].name == "CLIP").ravel()
    order = np.argsort(places)
    order = order[places[order] >= 0]
    new = joined_into(x.marks.size, places[order], updates.marks.ravel()[order]).reshape(shape)
    if indices.known is None:
        return join(x.marks, _spread(new, numbers.scatter_dims_to_operand_dims))
    kept = np.ones(x.marks.size, bool)
    kept[places[order]] = eqn.primitive.name != "scatter"
    return join(_unless_zero(x.marks, kept.reshape(shape)), new)


def _triangular_solve(eqn: Any, a: Value, b: Value) -> Marks:
    marks = _spread(b.marks, [-2 if eqn.params["left_side"] else -1])
    return join(marks, _reduced(a.marks, [-2, -1], keepdims=True)) if a.depends else marks


def _fft(eqn: Any, x: Value) -> Marks:
    return _reduced(x.marks, range(-len(eqn.params["fft_lengths"]), 0), keepdims=True)


def _windows(eqn: Any, *operands: Value) -> Marks:
    """Runs the primitive once for each distinct mark, on ones where the operand has that mark."""
    varying = [index for index, value in enumerate(operands) if value.depends]
    if len(varying) != 1:
        return dense(eqn, operands)[0]
    marks, shape = operands[varying[0]].marks, eqn.outvars[0].aval.shape
    distinct, kinds = np.unique(marks.ravel(), return_inverse=True)
    if len(distinct) * max(marks.size, math.prod(shape)) > _MOST_PROBED:
        return dense(eqn, operands)[0]
    params = {k: None if k == "preferred_element_type" else v for k, v in eqn.params.items()}

    def probe(kind: jax.Array) -> Any:
        ones = [v.marks != 0 for v in operands]
        ones[varying[0]] = kind == kinds.reshape(marks.shape)
        return jaxprs.bind(eqn.primitive, [x.astype(np.float32) for x in ones], params) > 0

    reached = np.asarray(jax.jit(jax.vmap(probe))(np.arange(len(distinct))))
    targets, sources = np.nonzero(reached.reshape(len(distinct), math.prod(shape)).T)
    return joined_into(math.prod(shape), targets, distinct[sources]).reshape(shape)


LINEAR = ("add", "add_any", "complex", "conj", "convert_element_type", "imag", "neg", "real", "sub")

# A rule's result is broadcast to the shape of the equation's.
RULES: dict[str, Callable[..., Marks]] = {
    **dict.fromkeys(ELEMENTWISE, lambda eqn, *xs: join(np.ones((), np.uint8), _sum(eqn, *xs))),
    **dict.fromkeys((*LINEAR, "reduce_precision", "stop_gradient"), _sum),
    **dict.fromkeys(("scatter", "scatter-add", "scatter-sub", "scatter-mul"), _scatter),
    **dict.fromkeys(("conv_general_dilated", "reduce_window_sum"), _windows),
    "cumsum": _cumulative_sum,
    "div": _quotient,
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "fft": _fft,
    "gather": _gather,
    "mul": _product,
    "reduce_sum": lambda eqn, x: _reduced(x.marks, eqn.params["axes"]),
    "select_n": _select,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": lambda eqn, *operands: join(
        _spread(operands[3].marks, [-2]), *dense(eqn, operands[:3])
    ),
}
