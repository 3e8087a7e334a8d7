"""Types of fewer than eight bits. XLA packs them, and NumPy gives each element a byte. A program
does as NumPy does, so they cross into the module as uint8."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from rota import _ports


def _unsigned(dtype: Any) -> np.dtype[Any] | None:
    bits = _ports.stored_bits(dtype)
    return _ports.numpy_dtype(f"u{bits}") if bits < 8 else None


def as_stored(argument: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return (
        argument
        if _unsigned(argument.dtype) is None
        else jax.ShapeDtypeStruct(argument.shape, np.uint8)
    )


def from_bytes(array: Any, dtype: Any) -> Any:
    unsigned = _unsigned(dtype)
    return (
        array if unsigned is None else jax.lax.bitcast_convert_type(array.astype(unsigned), dtype)
    )


def to_bytes(array: Any) -> Any:
    unsigned = _unsigned(jax.typeof(array).dtype)
    return (
        array
        if unsigned is None
        else jax.lax.bitcast_convert_type(array, unsigned).astype(np.uint8)
    )


def in_nibbles(value: Any, axis: int) -> NDArray[np.uint8]:
    """Numbers of four bits, two to a byte. Of two neighbours along the axis, the first is low."""
    nibbles = np.moveaxis(np.asarray(value).view(np.uint8), axis, 0)
    return np.ascontiguousarray(np.moveaxis(nibbles[::2] & 15 | nibbles[1::2] << 4, 0, axis))


def from_nibbles(pairs: Any, dtype: Any, axis: int) -> Any:
    order = [*range(axis + 1), pairs.ndim, *range(axis + 1, pairs.ndim)]
    unpacked = jax.lax.transpose(jax.lax.bitcast_convert_type(pairs, dtype), order)
    return jax.lax.collapse(unpacked, axis, axis + 2)
