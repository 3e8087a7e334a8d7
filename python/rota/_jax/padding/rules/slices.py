"""Slices, updates, joins and reversal: true elements move by an offset that depends on a size."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from jax import lax

from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array, Offset
from rota._jax.padding.dims import Dim
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded, Sizes

LEAST_CACHE_ELEMENTS = 16384


def _strided(sizes: Sizes, array: Array, axis: int, start: Dim, stride: Dim, count: int) -> Array:
    if dims.varies(stride):
        indices = sizes.value(start) + sizes.value(stride) * arrays.positions([count], 0)
        return arrays.take(array, indices, axis)
    array = arrays.window(array, axis, sizes.offset(start), max((count - 1) * stride + 1, 0))
    return array if stride == 1 else lax.slice_in_dim(array, 0, None, stride, axis)


@rule("slice")
def _slice(op: Operation, operand: Padded) -> Any:
    array, strides = operand.array, op.params["strides"] or [1] * len(op.shape)
    for axis, start in enumerate(op.params["start_indices"]):
        array = _strided(op.sizes, array, axis, start, strides[axis], op.extents[axis])
    return array


@rule("split")
def _split(op: Operation, operand: Padded) -> Any:
    lengths = op.params["sizes"]
    starts = map(op.sizes.offset, itertools.accumulate(lengths, initial=0))
    return [
        arrays.window(operand.array, op.params["axis"], start, op.sizes.extent(length))
        for start, length in zip(starts, lengths, strict=False)
    ]


def clamped(sizes: Sizes, index: Padded, room: Dim) -> Offset:
    """A start as JAX clamps it: from 0 to `room`, the true length less that of the slice."""
    least, most = (max(end, 0) for end in sizes.span(room))
    if index.known is not None:
        wanted = max(int(index.known), 0)
        least, most = min(wanted, least), min(wanted, most)
    else:
        least = 0
    if least == most:
        return Offset.fixed(least)
    return Offset(
        arrays.clamp(np.int32(0), arrays.as_index(index.array), sizes.value(room)), least, most
    )


@rule("dynamic_slice")
def _dynamic_slice(op: Operation, operand: Padded, *indices: Padded) -> Any:
    array = operand.array
    for axis, index in enumerate(indices):
        start = clamped(op.sizes, index, operand.shape[axis] - op.shape[axis])
        array = arrays.window(array, axis, start, op.extents[axis])
    return array


def _update(array: Array, update: Array, starts: list[Array]) -> Array:
    return lax.dynamic_update_slice(array, update, starts, allow_negative_indices=False)


def _update_by_position(
    array: Array, update: Array, corner: list[Array], axis: int, length: Array
) -> Array:
    """Writes the first `length` positions of that axis, a window each, and drops the rest."""
    count = update.shape[axis]
    steps = arrays.positions([count], 0)
    along = lax.select(lax.lt(steps, length), steps + corner[axis], np.full(count, -1, np.int32))
    columns = [
        along if a == axis else lax.broadcast(start, [count]) for a, start in enumerate(corner)
    ]
    others = tuple(a for a in range(array.ndim) if a != axis)
    numbers = lax.ScatterDimensionNumbers(others, (axis,), tuple(range(array.ndim)))
    starts = lax.concatenate([lax.expand_dims(column, [1]) for column in columns], 1)
    return lax.scatter(array, starts, update, numbers, mode="drop")


@rule("dynamic_update_slice")
def _dynamic_update(op: Operation, operand: Padded, update: Padded, *indices: Padded) -> Any:
    rooms = [whole - part for whole, part in zip(operand.shape, update.shape, strict=True)]
    starts = [clamped(op.sizes, *pair) for pair in zip(indices, rooms, strict=True)]
    varying = update.varying()
    is_cache = math.prod(op.extents) >= max(LEAST_CACHE_ELEMENTS, 2 * update.array.size)
    if is_cache and len(varying) == 1 and not operand.varying() and update.array.size:
        # Making room for the padding would copy all of the operand, there and back.
        corner, length = [start.value for start in starts], op.sizes.value(update.shape[varying[0]])
        return _update_by_position(operand.array, update.array, corner, varying[0], length)
    reach = [start.most + n for start, n in zip(starts, update.array.shape, strict=True)]
    array = arrays.fit(operand.array, list(map(max, op.extents, reach)))
    corner, new = [start.value for start in starts], update.array
    # Where the update's padding would land on true elements, it is replaced by them.
    live = op.sizes.is_live(update, [a for a, r in enumerate(rooms) if op.sizes.span(r) != (0, 0)])
    if live is not None:
        old = lax.dynamic_slice(array, corner, new.shape, allow_negative_indices=False)
        new = lax.select(live, new, old)
    return _update(array, new, corner)


@rule("concatenate")
def _concatenate(op: Operation, *parts: Padded) -> Any:
    axis = op.params["dimension"]
    fixed = next((i for i, part in enumerate(parts) if part.varying([axis])), len(parts))
    array = lax.concatenate([part.array for part in parts[: fixed + 1]], axis)
    # Each later part overwrites the padding of the one before it.
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))
    later = [(op.sizes.offset(ends[i - 1]), parts[i].array) for i in range(fixed + 1, len(parts))]
    reach = max((start.most + part.shape[axis] for start, part in later), default=0)
    array = arrays.grow_axis(array, axis, (0, max(reach - array.shape[axis], 0), 0))
    for start, part in later:
        corner = [start.value if a == axis else np.int32(0) for a in range(part.ndim)]
        array = _update(array, part, corner)
    return array


@rule("pad")
def _pad(op: Operation, operand: Padded, fill: Padded) -> Any:
    config = op.params["padding_config"]
    shown = [a for a, (_, high, _) in enumerate(config) if op.sizes.span(high)[1] > 0]
    shown += [a for a in operand.varying() if op.sizes.span(operand.shape[a])[0] == 0]
    array = op.sizes.mask(operand, sorted(set(shown)), fill.array)
    for axis, (low, _, between) in enumerate(config):
        if dims.varies(between):
            raise NoRuleError("for varying interior padding")
        array = arrays.grow_axis(array, axis, (0, 0, between), fill.array)
        array = arrays.window(array, axis, op.sizes.offset(-low), op.extents[axis], fill.array)
    return array


@rule("rev")
def _reverse(op: Operation, operand: Padded) -> Any:
    array = op.bind(operand.array)
    for axis in operand.varying(op.params["dimensions"]):
        extent = array.shape[axis]
        array = arrays.window(array, axis, op.sizes.offset(extent - operand.shape[axis]), extent)
    return array
