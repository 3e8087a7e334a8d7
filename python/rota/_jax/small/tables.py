"""Reads what is unpacked from some rows of a table as rows of the unpacked table, which a dot may
read too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax import lax

from rota._jax import jaxprs
from rota._jax.small.parts import Part, Parts
from rota._jax.small.ranges import is_integer


class Selection(NamedTuple):
    """A gather or a dynamic slice that takes all of every axis but one."""

    eqn: Any
    axis: int
    places: dict[int, int]  # for each of the other axes, where the result has it

    @property
    def is_by_row(self) -> bool:
        """Whether each start takes one index."""
        length = self.eqn.params["slice_sizes"][self.axis]
        return not jax.export.is_symbolic_dim(length) and bool(length == 1)

    @property
    def fills(self) -> bool:
        return self.eqn.params.get("mode") is lax.GatherScatterMode.FILL_OR_DROP

    @property
    def fills_with_a_number(self) -> bool:
        """Rounding or scaling would change it, as they do not change zero or NaN."""
        return self.fills and bool(abs(float(self.eqn.params["fill_value"] or 0)) > 0)


def selection(eqn: Any) -> Selection | None:
    if eqn.primitive.name not in ("gather", "dynamic_slice"):
        return None
    shape, sizes = eqn.invars[0].aval.shape, eqn.params["slice_sizes"]
    cut = [
        i for i, size in enumerate(sizes) if jax.export.is_symbolic_dim(size) or size != shape[i]
    ]
    if len(cut) != 1:
        return None
    places = dict(enumerate(range(len(shape))))
    if numbers := eqn.params.get("dimension_numbers"):
        if numbers.operand_batching_dims:
            return None
        kept = [axis for axis in places if axis not in numbers.collapsed_slice_dims]
        places = dict(zip(kept, numbers.offset_dims, strict=True))
    return Selection(eqn, cut[0], {axis: at for axis, at in places.items() if axis != cut[0]})


class Rows(NamedTuple):
    """An array whose last axes are those of a row of `table`, and whose others are the indices'."""

    table: Any
    source: Selection


def _apply(*arrays: Any, primitive: Any, params: Any) -> Any:
    return jaxprs.bind(primitive, arrays, dict(params))


def _row_shape(shape: Sequence[Any], size: int) -> tuple[int, ...] | None:
    for start in reversed(range(len(shape))):
        if jax.export.is_symbolic_dim(shape[start]):
            break
        if math.prod(shape[start:]) == size:
            return tuple(shape[start:])
    return None


def _for_table(eqn: Any, table: Any) -> dict[str, Any] | None:
    """The parameters with which a rearrangement does to a table what it does to rows of it."""
    params, (count, *row) = dict(eqn.params), table.aval.shape
    before, after = eqn.invars[0].aval.shape, eqn.outvars[0].aval.shape
    lead = len(before) - len(row)
    if after[:lead] != before[:lead]:
        return None
    for key in ("permutation", "broadcast_dimensions"):
        if key in params:
            if tuple(params[key][:lead]) != tuple(range(lead)):
                return None
            params[key] = (0, *(axis - lead + 1 for axis in params[key][lead:]))
    for key in ("dimension", "axis"):
        if key in params:
            if params[key] < lead:
                return None
            params[key] -= lead - 1
    firsts = {"shape": count, "start_indices": 0, "limit_indices": count, "strides": 1, "reps": 1}
    params |= {
        key: (first, *params[key][lead:]) for key, first in firsts.items() if params.get(key)
    }
    return params | ({"sharding": None} if "sharding" in params else {})


class Tables:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._builder = parts.builder
        self._known: dict[Any, Rows | None] = {}

    def note(self, eqn: Any) -> None:
        """Equations must come in order."""
        if len(eqn.outvars) == 1 and not self._builder.is_fixed(eqn.outvars[0]):
            self._known[eqn.outvars[0]] = self._taken(eqn) or self._unpacked(eqn)

    def of(self, atom: Any) -> Rows | None:
        return self._known.get(atom) if jaxprs.variables([atom]) else None

    def _taken(self, eqn: Any) -> Rows | None:
        if not eqn.invars or not self._builder.is_heavy(table := eqn.invars[0]):
            return None
        found, rank = selection(eqn), eqn.outvars[0].aval.ndim
        if found is None or not found.is_by_row or not is_integer(table.aval.dtype):
            return None
        last = {axis: axis + rank - table.aval.ndim for axis in range(1, table.aval.ndim)}
        return Rows(table, found) if last and found.places == last else None

    def _emit(self, fn: Any, operands: Sequence[Any], **options: Any) -> Any:
        return self._parts.computed(fn, list(map(Part.whole, operands)), **options)

    def _unpacked(self, eqn: Any) -> Rows | None:
        found = list(map(self.of, eqn.invars))
        taken = [rows for rows in found if rows]
        if not taken or any(rows.source is not taken[0].source for rows in taken):
            return None
        name, first, result = eqn.primitive.name, taken[0].table, eqn.outvars[0].aval
        if len({rows.table.aval.ndim for rows in taken}) > 1:
            return None
        if name in ("reshape", "squeeze"):
            row = _row_shape(result.shape, math.prod(first.aval.shape[1:]))
            if row is None or (name == "reshape" and eqn.params["dimensions"]):
                return None
            table = self._emit(lax.reshape, [first], new_sizes=(first.aval.shape[0], *row))
            return Rows(table, taken[0].source)
        is_unpacking = name == "convert_element_type" or result.dtype.kind not in "fc"
        params = None
        if name in (*jaxprs.REARRANGEMENTS, *jaxprs.JOINS, "bitcast_convert_type"):
            params = _for_table(eqn, first) if len(taken) == len(found) else None
        elif name in jaxprs.ELEMENTWISE and is_unpacking:
            lead = result.ndim - first.aval.ndim + 1
            leads = (atom.aval.shape[:lead] for atom in eqn.invars if self.of(atom))
            params = eqn.params if all(each == result.shape[:lead] for each in leads) else None
        operands = [
            rows.table if rows else self._for_all_rows(atom, first.aval.ndim)
            for rows, atom in zip(found, eqn.invars, strict=True)
        ]
        if params is None or any(operand is None for operand in operands):
            return None
        table = self._emit(_apply, operands, primitive=eqn.primitive, params=tuple(params.items()))
        return Rows(table, taken[0].source)

    def _for_all_rows(self, atom: Any, rank: int) -> Any:
        """An operand that is the same for each row, such as the shifts, with a table's axes."""
        if not self._builder.is_fixed(atom):
            return None
        if not atom.aval.shape:
            return atom
        part = self._parts.of(atom)
        lead = atom.aval.ndim - rank + 1
        if any(loop.strides[0] for loops in part.view.axes[:lead] for loop in loops):
            return None
        view = part.view._replace(axes=((), *part.view.axes[lead:]))
        dtype = atom.aval.dtype
        return self._parts.computed(
            lax.convert_element_type, [part._replace(view=view)], new_dtype=dtype
        )
