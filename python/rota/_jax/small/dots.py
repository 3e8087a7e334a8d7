"""Rewrites the dots that read small weights."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax.small.products import Pair, Product, Products
from rota._jax.small.ranges import is_integer, limits
from rota._jax.small.reading import Matrix, Reader, converted
from rota._jax.small.scaling import Scaled

_F32, _I32 = jnp.dtype(np.float32), jnp.dtype(np.int32)


class _Plan(NamedTuple):
    stored: Scaled
    weights: tuple[Any, ...]  # the types that they are converted to, in turn
    input: Any  # its type
    sums: tuple[Any, ...]  # their type, and any that they pass through on the way to the result's


def _dot(
    given: Any, weights: Any, side: int, summed: Sequence[Pair], axes: Sequence[Pair], dtypes: Any
) -> Any:
    """`dtypes` are the input's, and then those of the sums."""
    turn = 1 if side else -1
    batch = [pair for pair in axes if None not in pair]
    lhs, rhs = (converted(given, dtypes[:1]), weights)[::turn]
    numbers: Any = tuple(
        tuple(tuple(pair[i] for pair in pairs) for i in (0, 1))[::turn] for pairs in (summed, batch)
    )
    product = lax.dot_general(lhs, rhs, numbers, preferred_element_type=dtypes[1])
    free = [
        sorted((p for p in axes if p[1 - i] is None), key=operator.itemgetter(i)) for i in (0, 1)
    ]
    order = [*batch, *free[::turn][0], *free[::turn][1]]
    return converted(lax.transpose(product, list(map(order.index, axes))), dtypes[2:])


def _times(given: Any, scales: Any, axes: Sequence[int]) -> Any:
    """The axes of `scales` are those of the input."""
    scales = lax.transpose(scales.astype(_F32), np.argsort(axes).tolist())
    others = [axis for axis in range(given.ndim) if axis not in axes]
    return lax.mul(given.astype(_F32), lax.expand_dims(scales, others))


class Dots:
    def __init__(self, reader: Reader, gathered: Collection[Any]) -> None:
        """`gathered` are the arrays from which some equation takes rows."""
        self._reader = reader
        self._gathered = gathered
        self._products = Products(reader.parts, reader.scalings)

    def _scales_on_input(self, product: Product) -> Product | None:
        """A scale for each term of the sum, and not for each column, is as well the input's."""
        weights, scales = product.weights, product.weights.others.get("scales")
        pairs = [pair for pair in (*product.summed, *product.axes) if None not in pair]
        if scales is None or len(weights.others) > 1:
            return None
        shared = scales.view.transposed([axis for _, axis in pairs if axis is not None])
        if shared.distinct < scales.view.distinct:
            return None
        source, axes = product.dot.source_info, tuple(axis for axis, _ in pairs)
        factors = self._reader.read(scales._replace(view=shared), source)
        given = self._reader.builder.emit(_times, [product.input, factors], source, axes=axes)
        return dataclasses.replace(product, input=given, weights=Scaled(weights.values))

    def _for_integers(self, given: Any, matrix: Matrix) -> _Plan | None:
        """No integer kernel reads nibbles, but short sums of their products are exact in f32."""
        reader, values = self._reader, matrix.scaled.values
        dtypes = [each for each in (np.int8, np.uint8) if reader.parts.ranges.fits(given, each)]
        if not dtypes or matrix.scaled.others or not is_integer(values.dtype):
            return None
        least, most = reader.scalings.bounds(values)
        is_in_bytes = values.dtype in (np.int8, np.uint8) and not reader.builder.producer(
            values.source
        )
        is_exact = 255 * max(-least, most) * matrix.depth <= limits(_F32)[1]
        if most - least < 16 and is_exact and not is_in_bytes:
            stored = reader.storage.stored(matrix.scaled)
            return _Plan(stored, (_F32,), _F32, (_F32, _I32)) if stored else None
        part = reader.storage.in_bytes(values)
        return _Plan(Scaled(part), (), dtypes[0], (_I32,)) if part else None

    def _for_floats(self, given: Any, matrix: Matrix, rounding: Sequence[Any]) -> _Plan | None:
        if (stored := self._reader.storage.stored(matrix.scaled)) is None:
            return None
        is_alike = not stored.others and stored.values.dtype == given.aval.dtype
        dtype = given.aval.dtype if is_alike else _F32
        return _Plan(stored, (*rounding, dtype), dtype, (_F32,))

    def _rewritten(self, product: Product, dtype: Any) -> Any:
        given, source = product.input, product.dot.source_info
        rounding = product.weights.rounding_for(dtype)
        if rounding is None or given.aval.dtype.itemsize > 4 or not product.summed:
            return None
        matrix = Matrix(product.weights, [axis for _, axis in product.summed if axis is not None])
        if is_integer(dtype):
            plan = self._for_integers(given, matrix) if is_integer(given.aval.dtype) else None
        elif (plan := self._for_floats(given, matrix, rounding)) is None and not rounding:
            moved = self._scales_on_input(product)
            return moved and self._rewritten(moved, dtype)
        if plan is None:
            return None
        return self._reader.builder.emit(
            _dot,
            [given, self._reader.widened(matrix, plan.stored, plan.weights, source)],
            source,
            side=product.side,
            summed=product.summed,
            axes=product.axes,
            dtypes=(plan.input, *plan.sums, dtype),
        )

    def _unscaled(self, dot: Any) -> Product | None:
        """With weights that are small however they were made, or f32 that a gather reads too."""
        if (side := self._products.weights_side(dot)) is None:
            return None
        part = self._reader.parts.of(dot.invars[side])
        is_plain = part.dtype == dot.outvars[0].aval.dtype == _F32 and part.view.plain()
        is_tied = is_plain and any(part.source is table for table in self._gathered)
        is_wanted = is_tied or self._reader.scalings.is_small(part)
        return self._products.with_weights(dot, side, Scaled(part)) if is_wanted else None

    def replace(self, eqn: Any) -> Any:
        """Adds what can take the equation's place, and returns its result; or None."""
        readings = {
            "dot_general": (self._products.of_dot, self._unscaled),
            "reduce_sum": (self._products.of_reduction,),
            "add": (self._products.of_addition,),
        }
        for read in readings.get(eqn.primitive.name, ()):
            dtype = eqn.outvars[0].aval.dtype
            product = read(eqn) if dtype.itemsize <= 4 else None
            if product and (result := self._rewritten(product, dtype)) is not None:
                return result
        return None
