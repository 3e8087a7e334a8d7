"""Rewrites the gathers and dynamic slices that read small weights."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jax import lax

from rota._jax import hoisting, jaxprs
from rota._jax.small.ranges import is_integer
from rota._jax.small.reading import Matrix, Reader, converted, scaled_in_f32
from rota._jax.small.scaling import Scaled
from rota._jax.small.tables import Rows, Selection, selection
from rota._xla.lookups import LEAST_ROW

# Past this, as with one-hot rows, the unpacked table would be far larger than the one given.
_MOST_VALUES_A_BYTE = 4


def _selected(table: Any, *indices: Any, primitive: Any, params: Any, axis: int) -> Any:
    """The same selection from another table, whose other axes may have other lengths."""
    options = dict(params)
    sizes = (*table.shape[:axis], options["slice_sizes"][axis], *table.shape[axis + 1 :])
    return jaxprs.bind(primitive, [table, *indices], options | {"slice_sizes": sizes})


def _finished(rows: Any, shape: Sequence[Any], dtypes: Sequence[Any]) -> Any:
    return converted(lax.reshape(rows, shape), dtypes)


def _repeated(array: Any, repeats: Sequence[int]) -> Any:
    pairs = list(zip(array.shape, repeats, strict=True))
    shape = [size for pair in pairs for size in pair]
    spread = lax.broadcast_in_dim(array, shape, range(0, len(shape), 2))
    return lax.reshape(spread, list(map(math.prod, pairs)))


class Gathers:
    def __init__(self, reader: Reader, multiplied: Collection[Any]) -> None:
        """`multiplied` are the arrays from which the weights of some dot are made."""
        self._reader = reader
        self._builder = reader.builder
        self._multiplied = multiplied

    def _select(self, table: Any, taken: Selection) -> Any:
        eqn, params = taken.eqn, tuple(taken.eqn.params.items())
        operands, options = [table, *eqn.invars[1:]], {"params": params, "axis": taken.axis}
        return self._builder.emit(
            _selected, operands, eqn.source_info, primitive=eqn.primitive, **options
        )

    def _look_up(self, scaled: Scaled, taken: Selection, shape: Any, dtypes: Any) -> Any:
        """Whole rows, from the form that a dot with the table has."""
        source, given = taken.eqn.source_info, taken.eqn.invars[0].aval.shape
        matrix = Matrix(scaled, [i for i in range(len(scaled.values.view.axes)) if i != taken.axis])
        if (
            matrix.depth < LEAST_ROW
            or (stored := self._reader.storage.stored(matrix.scaled)) is None
        ):
            return None
        table = self._reader.widened(matrix, stored, [np.float32], source)
        if given != matrix.shape:  # the function unpacks the rows after it has taken them
            wide = (given[0], *[1] * (len(given) - 2), matrix.depth)
            table = self._builder.emit(lax.reshape, [table], hoisting.kept(source), new_sizes=wide)
        rows = self._select(table, taken)
        return self._builder.emit(_finished, [rows], source, shape=shape, dtypes=dtypes)

    def _select_parts(self, scaled: Scaled, taken: Selection, dtypes: Any) -> Any:
        """Takes from the values and the scales, and then scales only that."""
        if taken.fills_with_a_number:
            return None
        arrays, source = [], taken.eqn.source_info
        for part in (scaled.values, *scaled.others.values()):
            if is_integer(part.dtype) and (taken.fills or part.dtype.kind not in "iu"):
                return None
            counts = {axis: part.view.repeats[axis] for axis in taken.places}
            shrunk = part.view.shrunk([counts.get(axis, 1) for axis in range(len(part.view.axes))])
            array = self._select(self._reader.read(part._replace(view=shrunk), source), taken)
            moved = {taken.places[axis]: count for axis, count in counts.items()}
            repeats = tuple(moved.get(axis, 1) for axis in range(array.aval.ndim))
            arrays.append(self._builder.emit(_repeated, [array], source, repeats=repeats))
        return self._builder.emit(
            scaled_in_f32, arrays, source, keys=tuple(scaled.others), dtypes=dtypes
        )

    def replace(self, eqn: Any) -> Any:
        """Adds what can take the equation's place, and returns its result; or None."""
        if (taken := selection(eqn)) is None or not self._builder.is_heavy(table := eqn.invars[0]):
            return None
        dtype, scalings = table.aval.dtype, self._reader.scalings
        if is_integer(dtype) or dtype.itemsize > 4:
            return None
        for scaled in filter(None, (scalings.of(table), scalings.plain(table))):
            if (rounding := scaled.rounding_for(dtype)) is None:
                continue
            dtypes, found = (*rounding, dtype), None
            if taken.fills_with_a_number and rounding:
                continue
            if table.aval.ndim == 2 and taken.is_by_row:
                found = self._look_up(scaled, taken, eqn.outvars[0].aval.shape, dtypes)
            if found is None and (scaled.others or scaled.values.dtype != dtype):
                found = self._select_parts(scaled, taken, dtypes)
            return found
        return None

    def replace_unpacked(self, rows: Rows, result: Any) -> Any:
        """The same for rows of integers. The compiler finds those of an int8 table as they are."""
        taken, scalings = rows.source, self._reader.scalings
        given, is_unpacked = taken.eqn.invars[0], result is not taken.eqn.outvars[0]
        is_multiplied = given in self._multiplied
        if not (is_multiplied or self._builder.is_constant(given)) or (taken.fills and is_unpacked):
            return None
        if rows.table.aval.size > _MOST_VALUES_A_BYTE * jaxprs.size_of(given):
            return None
        if (scaled := scalings.plain(rows.table)) is None or not is_integer(scaled.values.dtype):
            return None
        least, most = scalings.bounds(scaled.values)
        if most - least >= 16 and (scaled.values.dtype == np.int8 or not is_multiplied):
            return None
        if taken.fills and abs(int(taken.eqn.params["fill_value"] or 0)) > 2**24:
            return None
        return self._look_up(scaled, taken, result.aval.shape, (result.aval.dtype,))
