"""Scatter. An update from the padding, or past the true size, is sent out of bounds and dropped."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.padding import arrays
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Dim
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.rules.gather import Mode, bounded
from rota._jax.padding.sizes import Padded, Sizes


class _Scatter(NamedTuple):
    starts: Array
    is_kept: Array  # for each index vector
    updates: Array
    numbers: lax.ScatterDimensionNumbers


def _window_axes(numbers: lax.ScatterDimensionNumbers, rank: int) -> dict[int, int]:
    """For each axis of the operand that a window runs along, that axis of the updates."""
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    axes = [axis for axis in range(rank) if axis not in single]
    return dict(zip(axes, numbers.update_window_dims, strict=True))


def _indexing(sizes: Sizes, old: _Scatter, rank: int, axis: int, length: Dim) -> _Scatter:
    """Gives each element of the window along `axis` its own index, so that it can be dropped."""
    numbers, windows = old.numbers, _window_axes(old.numbers, rank)
    along = windows.pop(axis)
    outer = [a for a in range(old.updates.ndim) if a not in numbers.update_window_dims]
    updates = lax.transpose(old.updates, [*outer, along, *windows.values()])
    shape = updates.shape[: len(outer) + 1]
    steps = arrays.positions(shape, len(outer))
    columns = {
        indexed: jnp.broadcast_to(old.starts[..., at, None], shape)
        for at, indexed in enumerate(numbers.scatter_dims_to_operand_dims)
    }
    columns[axis] = columns[axis] + steps if axis in columns else steps
    return _Scatter(
        jnp.stack(list(columns.values()), -1),
        old.is_kept[..., None] & (steps < sizes.value(length)),
        updates,
        numbers._replace(
            update_window_dims=tuple(range(len(shape), updates.ndim)),
            inserted_window_dims=tuple(sorted((*numbers.inserted_window_dims, axis))),
            scatter_dims_to_operand_dims=tuple(columns),
        ),
    )


@rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(op: Operation, operand: Padded, indices: Padded, updates: Padded) -> Any:
    sizes, numbers, rank = op.sizes, op.params["dimension_numbers"], len(operand.shape)
    lengths = {axis: updates.shape[a] for axis, a in _window_axes(numbers, rank).items()}
    rooms = [operand.shape[a] - lengths.get(a, 1) for a in numbers.scatter_dims_to_operand_dims]
    starts, is_kept = bounded(sizes, indices, rooms)
    if op.params["mode"] == Mode.CLIP:
        is_kept = jnp.ones_like(is_kept)
    if (live := sizes.is_live(Padded(is_kept, indices.shape[:-1]))) is not None:
        is_kept &= live
    scatter = _Scatter(starts, is_kept, updates.array, numbers)
    for axis, along in _window_axes(numbers, rank).items():
        # The padding of a window that spans its whole axis lands in padding.
        is_partial = not sizes.are_equal(lengths[axis], operand.shape[axis])
        needs_index = live is not None and not scatter.starts.shape[-1]
        if (updates.varying([along]) and is_partial) or needs_index:
            scatter = _indexing(sizes, scatter, rank, axis, lengths[axis])
    return op.bind(
        operand.array,
        arrays.select(scatter.is_kept[..., None], scatter.starts, np.int32(-1)),
        scatter.updates,
        dimension_numbers=scatter.numbers,
        mode=Mode.FILL_OR_DROP,
        indices_are_sorted=False,
        unique_indices=False,
    )
