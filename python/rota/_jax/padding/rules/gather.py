"""Gather, with the bounds of the true size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.padding import arrays
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Dim
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.rules.slices import clamped
from rota._jax.padding.sizes import Padded, Sizes

Mode = lax.GatherScatterMode


def bounded(sizes: Sizes, indices: Padded, rooms: Sequence[Dim]) -> tuple[Array, Array]:
    """The index vectors with each start clamped to its room, and which needed no clamping."""
    given = arrays.as_index(indices.array)
    if not rooms:
        return given, jnp.ones(given.shape[:-1], np.bool_)
    most = jnp.broadcast_to(jnp.stack([sizes.value(room) for room in rooms]), given.shape)
    is_inside = ((given >= 0) & (given <= most)).all(-1)
    return lax.max(lax.min(given, most), np.int32(0)), is_inside


def _as_slice(op: Operation, operand: Padded, indices: Padded) -> Array:
    """A gather of one slice."""
    numbers, lengths = op.params["dimension_numbers"], op.params["slice_sizes"]
    array = operand.array
    for axis, length in enumerate(lengths):
        start = arrays.Offset.fixed(0)
        if axis in numbers.start_index_map:
            at = numbers.start_index_map.index(axis)
            index = Padded(
                indices.array[at], (), None if indices.known is None else indices.known[at]
            )
            start = clamped(op.sizes, index, operand.shape[axis] - length)
        array = arrays.window(array, axis, start, op.sizes.extent(length))
    return lax.squeeze(array, numbers.collapsed_slice_dims)


@rule("gather")
def _gather(op: Operation, operand: Padded, indices: Padded) -> Any:
    numbers, lengths, mode = (op.params[k] for k in ("dimension_numbers", "slice_sizes", "mode"))
    if mode not in (Mode.CLIP, Mode.FILL_OR_DROP, Mode.PROMISE_IN_BOUNDS):
        raise NoRuleError(f"for the mode {mode}")
    if len(indices.shape) == 1 and mode != Mode.FILL_OR_DROP:
        return _as_slice(op, operand, indices)
    rooms = [operand.shape[axis] - lengths[axis] for axis in numbers.start_index_map]
    starts, is_inside = bounded(op.sizes, indices, rooms)
    extents = op.sizes.extents(lengths)
    # XLA would move a padded slice that passes the end, so the operand leaves room for it.
    reach = list(map(max, operand.array.shape, extents))
    for axis, room in zip(numbers.start_index_map, rooms, strict=True):
        reach[axis] = max(reach[axis], op.sizes.span(room)[1] + extents[axis])
    result = op.bind(
        arrays.fit(operand.array, reach),
        starts,
        slice_sizes=extents,
        mode=Mode.PROMISE_IN_BOUNDS,
        fill_value=None,
        indices_are_sorted=False,
        unique_indices=False,
    )
    if mode != Mode.FILL_OR_DROP:
        return result
    op.require_fixed("fill_value")
    batch = [axis for axis in range(result.ndim) if axis not in numbers.offset_dims]
    is_inside = lax.broadcast_in_dim(is_inside, result.shape, batch)
    return arrays.select(is_inside, result, arrays.scalar(op.params["fill_value"], result.dtype))
