"""Broadcasts, transposes and reshapes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Shape
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded, Sizes


@rule("transpose", "squeeze", "stack")
def _whole_axes(op: Operation, *operands: Padded) -> Any:
    return op.bind(*(operand.array for operand in operands))


@rule("unstack")
def _unstack(op: Operation, operand: Padded) -> Any:
    if operand.varying([op.params["axis"]]):
        raise NoRuleError("along a varying axis")
    return op.bind(operand.array)


@rule("broadcast_in_dim", "iota", "empty")
def _to_shape(op: Operation, *operands: Padded) -> Any:
    return op.bind(*(operand.array for operand in operands), shape=op.extents)


def _groups(sizes: Sizes, old: Shape, new: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The shortest runs of axes that hold the same elements before and after."""
    while old and new:
        ends = ((i, j) for i in range(1, len(old) + 1) for j in range(1, len(new) + 1))
        equal = ((i, j) for i, j in ends if sizes.are_equal(math.prod(old[:i]), math.prod(new[:j])))
        i, j = next(equal, (len(old), len(new)))
        yield old[:i], new[:j]
        old, new = old[i:], new[j:]
    if old or new:
        yield old, new


def _is_dense(sizes: Sizes, shape: Shape) -> bool:
    """Whether the true elements come before all of the padding."""
    long = [dim for dim in shape if sizes.extent(dim) != 1]
    return not any(map(dims.varies, long[1:]))


def _sources(sizes: Sizes, old: Shape, new: Shape) -> Array:
    """For each element of the padded `new`, where it is in the padded `old`. Both are flat."""
    extents = sizes.extents(new)
    if max(math.prod(extents), math.prod(sizes.extents(old))) > np.iinfo(np.int32).max:
        raise NoRuleError("for moving more than 2^31 - 1 elements")
    rank = sum(
        (arrays.positions(extents, a) * sizes.value(math.prod(new[a + 1 :])))
        for a in range(len(new))
    )
    rank = jnp.ravel(rank)
    if _is_dense(sizes, old):
        return rank
    place: Array = np.int32(0)
    stride = 1
    for dim in reversed(old[1:]):
        length = lax.max(sizes.value(dim), np.int32(1))
        place, rank = place + lax.rem(rank, length) * stride, lax.div(rank, length)
        stride *= sizes.extent(dim)
    return place + rank * stride


def reshape(sizes: Sizes, value: Padded, shape: Shape) -> Array:
    """Only a run of axes with padding between its true elements has to be moved."""
    extents = sizes.extents(shape)
    if 0 in extents or 0 in value.array.shape:
        return jnp.zeros(extents, value.dtype)
    groups = list(_groups(sizes, value.shape, shape))
    before, after = ([math.prod(sizes.extents(g[side])) for g in groups] for side in (0, 1))
    moved = [not (_is_dense(sizes, old) and _is_dense(sizes, new)) for old, new in groups]
    if before == after and not any(moved):
        return lax.reshape(value.array, extents)
    array = lax.reshape(value.array, before)
    for axis, (old, new) in enumerate(groups):
        if moved[axis] and new:
            array = arrays.take(array, _sources(sizes, old, new), axis)
    return lax.reshape(arrays.fit(array, after), extents)


@rule("reshape")
def _reshape(op: Operation, operand: Padded) -> Any:
    if (order := op.params["dimensions"]) is not None:
        shape = tuple(operand.shape[axis] for axis in order)
        operand = Padded(lax.transpose(operand.array, order), shape)
    return reshape(op.sizes, operand, op.shape)


@rule("tile")
def _tile(op: Operation, operand: Padded) -> Any:
    shape = tuple(d for pair in zip(op.params["reps"], operand.shape, strict=True) for d in pair)
    copies = lax.broadcast_in_dim(operand.array, op.sizes.extents(shape), range(1, len(shape), 2))
    return reshape(op.sizes, Padded(copies, shape), op.shape)
