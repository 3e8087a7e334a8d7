"""Puts scaled values in one of the formats that a step reads. What is already in one stays a view
of what the user gave, so that a parameter is held once."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.small.parts import EXCESS_8, EXCESS_128, INT4, Part, Parts
from rota._jax.small.ranges import is_integer
from rota._jax.small.scaling import KEYS, Scaled, Scalings
from rota._xla.nested_views import NestedView
from rota._xla.widening import LEAST_BLOCK

_FLOATS = tuple(map(jnp.dtype, (jnp.bfloat16, np.float16, np.float32)))


def copied(array: Any, dtype: Any, shift: int = 0) -> Any:
    """Hoisting stores this even where it is only a view."""
    array = array.astype(np.int32) - np.int32(shift) if shift else array
    return lax.optimization_barrier(array) if array.dtype == dtype else array.astype(dtype)


def _packed(array: Any, shift: int) -> Any:
    nibbles = ((array.astype(np.int32) - np.int32(shift)) & 15).astype(np.uint8)
    low, high = (lax.slice_in_dim(nibbles, first, None, 2, nibbles.ndim - 1) for first in (0, 1))
    return low | high << 4


def _shift(least: int, most: int, bits: int) -> int:
    """What to take from the values to make them signed."""
    half = 1 << bits - 1
    return next(s for s in (0, half, least + half) if -half <= least - s and most - s < half)


class Storage:
    """Each part's last axis is the one that is summed."""

    def __init__(self, parts: Parts, scalings: Scalings) -> None:
        self._parts = parts
        self._scalings = scalings
        self.paired: dict[Any, int] = {}  # for each array that it packs, the stride of the pairs

    def _in_type(self, part: Part, dtype: Any, shift: int = 0) -> Part:
        if part.dtype == dtype and not shift and part.view.plain():
            return part
        return self._copy(part, 1, dtype, shift)

    def _without_repeats(self, part: Part, block: int) -> tuple[Part, list[int]]:
        """A step can repeat along the whole of an axis, and for blocks of the last."""
        pairs = zip(part.view.shape[:-1], part.view.repeats, strict=False)
        repeats = [*(size if count == size else 1 for size, count in pairs), block]
        return part._replace(view=part.view.shrunk(repeats)), repeats

    def _copy(self, part: Part, block: int, dtype: Any, shift: int = 0) -> Part:
        part, repeats = self._without_repeats(part, block)
        copy = Part.whole(self._parts.computed(copied, [part], dtype=jnp.dtype(dtype), shift=shift))
        return copy._replace(view=copy.view.repeated(repeats))

    def _in_nibbles(self, part: Part, shift: int) -> Part:
        view = part.view
        if part.is_nibbles and view.pairs_up_along(len(view.axes) - 1) and view.evened().plain():
            return part._replace(coding=EXCESS_8) if shift else part
        self.paired.setdefault(part.source, view.axes[-1][-1].strides[0])
        part, repeats = self._without_repeats(part, 1)
        pairs = self._parts.computed(_packed, [part], shift=shift)
        return Part(pairs, NestedView.dense(part.view.shape).repeated(repeats), INT4)

    def in_bytes(self, part: Part) -> Part | None:
        """As they are in a product of integers."""
        least, most = self._scalings.bounds(part)
        types = [np.int8] * (-128 <= least <= most < 128) + [np.uint8] * (0 <= least <= most < 256)
        return (
            self._in_type(part, part.dtype if part.dtype in types else types[0]) if types else None
        )

    def _values(self, part: Part) -> tuple[Part, int]:
        """With what has been taken from each."""
        if not is_integer(part.dtype):
            return self._in_type(part, part.dtype if part.dtype in _FLOATS else jnp.bfloat16), 0
        least, most = self._scalings.bounds(part)
        if most - least < 16 and part.view.shape[-1] % 2 == 0:
            return self._in_nibbles(part, shift := _shift(least, most, 4)), shift
        shift = _shift(least, most, 8)
        if part.dtype == np.uint8 and shift == 128 and part.view.plain():
            return part._replace(coding=EXCESS_128), shift
        return self._in_type(part, np.int8, shift), shift

    def _lowered(self, zeros: Part, shift: int) -> Part:
        """Less `shift`, as floats."""
        if is_integer(zeros.dtype):
            least, most = self._scalings.bounds(zeros)
            dtype = jnp.bfloat16 if max(shift - least, most - shift) <= 256 else np.float32
            return self._parts.apply(copied, zeros, dtype=jnp.dtype(dtype), shift=shift)
        by = self._parts.scalar(shift, zeros.view.shape)
        return self._scalings.compute(jnp.subtract, zeros, by) if shift else zeros

    def _others(self, scaled: Scaled, shift: int) -> dict[str, Part]:
        """With at most one of zeros and offsets."""
        shape, compute = scaled.values.view.shape, self._scalings.compute
        zeros, scales, offsets = (scaled.others.get(key) for key in KEYS)
        zero = self._scalings.whole_number(zeros) if zeros else 0
        if zero is not None:
            zeros = self._parts.scalar(zero - shift, shape) if zero != shift else None
        elif zeros:
            zeros = self._lowered(zeros, shift)
        if zeros and scales and offsets:
            offsets = compute(jnp.subtract, offsets, compute(jnp.multiply, zeros, scales))
            return {"scales": scales, "offsets": offsets}
        return {key: part for key, part in zip(KEYS, (zeros, scales, offsets), strict=True) if part}

    def _in_blocks(self, part: Part, block: int) -> Part:
        is_even = part.view.shrunk([*[1] * (len(part.view.axes) - 1), block]).plain()
        if part.dtype in _FLOATS:
            return part if is_even else self._copy(part, block, part.dtype)
        is_short = part.dtype.itemsize == 1
        return self._copy(part, block, jnp.bfloat16 if is_short else np.float32)

    def stored(self, scaled: Scaled) -> Scaled | None:
        """None if its scales change too often along the sum."""
        if block_length(scaled) < LEAST_BLOCK and scaled.others:
            return None
        values, shift = self._values(scaled.values)
        result = Scaled(values, self._others(scaled, shift))
        block = block_length(result)
        return result.having(**{key: self._in_blocks(p, block) for key, p in result.others.items()})


def block_length(scaled: Scaled) -> int:
    return math.gcd(
        scaled.values.view.shape[-1], *(p.view.repeats[-1] for p in scaled.others.values())
    )
