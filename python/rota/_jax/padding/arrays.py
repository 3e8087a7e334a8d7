"""Fixed-shape building blocks of the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = Any  # a tracer, or a constant


class Offset(NamedTuple):
    """An index that is found at each call, with bounds that are known now."""

    value: Array
    least: int
    most: int

    @staticmethod
    def fixed(value: int) -> Offset:
        return Offset(np.int32(value), value, value)


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def lowest(dtype: Any) -> Any:
    if dtype == np.bool_:
        return False
    if jnp.issubdtype(dtype, np.integer):
        return jnp.iinfo(dtype).min
    if jnp.issubdtype(dtype, np.complexfloating):
        return complex(-np.inf, -np.inf)
    has_infinity = np.isinf(np.array(np.inf).astype(dtype))
    return -np.inf if has_infinity else jnp.finfo(dtype).min


def highest(dtype: Any) -> Any:
    if dtype == np.bool_:
        return True
    return jnp.iinfo(dtype).max if jnp.issubdtype(dtype, np.integer) else -lowest(dtype)


def scalar(value: Any, dtype: Any) -> Array:
    return value if isinstance(value, jax.Array) else np.asarray(value).astype(dtype)


def positions(shape: Sequence[int], axis: int) -> Array:
    return lax.broadcasted_iota(np.int32, tuple(shape), axis)


def select(condition: Array, chosen: Array, other: Array) -> Array:
    """`condition` and `other` are broadcast to the shape of `chosen`."""
    shape = chosen.shape
    return lax.select(jnp.broadcast_to(condition, shape), chosen, jnp.broadcast_to(other, shape))


def grow(array: Array, widths: Sequence[tuple[int, int, int]], fill: Any = 0) -> Array:
    """`lax.pad`, for keys too."""
    if not any(map(any, widths)):
        return array
    if is_key(array.dtype):
        words = grow(jax.random.key_data(array), [*widths, (0, 0, 0)])
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
    return lax.pad(array, scalar(fill, array.dtype), widths)


def grow_axis(array: Array, axis: int, widths: tuple[int, int, int], fill: Any = 0) -> Array:
    return grow(array, [widths if a == axis else (0, 0, 0) for a in range(array.ndim)], fill)


def fit(array: Array, shape: Sequence[int]) -> Array:
    """The same leading corner, in another shape."""
    kept = tuple(map(min, array.shape, shape))
    if kept != array.shape:
        array = lax.slice(array, [0] * len(kept), kept)
    return grow(array, [(0, want - have, 0) for want, have in zip(shape, kept, strict=True)])


def window(array: Array, axis: int, start: Offset, length: int, fill: Any = 0) -> Array:
    """`length` elements from `start`, with `fill` for those before or after the array."""
    before = max(-start.least, 0)
    after = max(start.most + length - array.shape[axis], 0)
    array = grow_axis(array, axis, (before, after, 0), fill)
    if start.least < start.most:
        return lax.dynamic_slice_in_dim(
            array, start.value + before, length, axis, allow_negative_indices=False
        )
    if length == array.shape[axis]:
        return array
    return lax.slice_in_dim(array, start.least + before, start.least + before + length, axis=axis)


def take(array: Array, indices: Array, axis: int) -> Array:
    return jnp.take(array, indices, axis=axis, mode="clip")


def as_index(array: Array) -> Array:
    """As int32. What is beyond its range stays out of any array's bounds."""
    have, want = jnp.iinfo(array.dtype), np.iinfo(np.int32)
    if have.max > want.max:
        ends = (scalar(end, array.dtype) for end in (max(have.min, want.min), want.max))
        array = jnp.clip(array, *ends)
    return lax.convert_element_type(array, np.int32)


@jax.custom_batching.custom_vmap
def most_of_batch(value: Array) -> Array:
    """`value`, or under vmap the most of any row's. A loop or a branch on it stays one."""
    return value


@most_of_batch.def_vmap
def _most_of_rows(rows: int, is_batched: Sequence[bool], value: Array) -> tuple[Array, bool]:
    return most_of_batch(value.max(0) if is_batched[0] else value), False


def clamp(least: Any, array: Any, most: Any) -> Any:
    """`lax.clamp` cannot be vmapped over a bound alone, and a size is one that varies by row."""
    return lax.min(lax.max(array, least), most)
