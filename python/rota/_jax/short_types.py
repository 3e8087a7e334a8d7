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


def in_nibbles(value: Any, dtype: Any) -> NDArray[np.uint8] | None:
    """A constant of four bits as it is stored: two to a byte, the first in the low half."""
    if _ports.stored_bits(dtype) != 4 or np.shape(value)[-1] % 2:
        return None
    nibbles = np.asarray(value).view(np.uint8)
    return np.ascontiguousarray(nibbles[..., ::2] & 15 | nibbles[..., 1::2] << 4)


def from_nibbles(pairs: Any, dtype: Any) -> Any:
    unpacked = jax.lax.bitcast_convert_type(pairs, dtype)
    return jax.lax.collapse(unpacked, pairs.ndim - 1)
