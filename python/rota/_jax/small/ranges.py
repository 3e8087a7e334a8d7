"""Finds the values that an array of integers may hold."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend import core
from numpy.typing import NDArray

from rota._jax import jaxprs
from rota._jax.builder import Builder

_MOST_VALUES = 256
_MOVES = (
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "reshape", "rev", "slice", "squeeze"),
    *("stack", "tile", "transpose"),
)


class Table(NamedTuple):
    """The possible values. Two tables with one root are functions of that array, row by row."""

    root: Any
    values: NDArray[Any]


def is_integer(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.integer))


def limits(dtype: Any) -> tuple[int, int]:
    """The run of integers that a type holds exactly."""
    if is_integer(dtype):
        return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
    most = min(2 ** (int(jnp.finfo(dtype).nmant) + 1), int(float(jnp.finfo(dtype).max)))
    return -most if jnp.finfo(dtype).min < 0 else most, most


def _among(var: Any, values: Any) -> Table | None:
    found = np.unique(np.asarray(values).astype(np.int64))
    return Table(var, found.astype(var.aval.dtype)) if 0 < len(found) <= _MOST_VALUES else None


def _between(var: Any, least: int, most: int) -> Table | None:
    return _among(var, np.arange(least, most + 1)) if most - least < _MOST_VALUES else None


class Ranges:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._tables: dict[Any, Table | None] = {}
        self._extremes: dict[Any, tuple[int, int]] = {}

    def _table(self, atom: Any) -> Table | None:
        dtype = atom.aval.dtype
        if not (is_integer(dtype) or dtype == np.bool_) or dtype == np.uint64:
            return None
        if isinstance(atom, core.Literal):
            return _among(atom, self._builder.value(atom))
        if atom not in self._tables:
            whole = (0, 1) if dtype == np.bool_ else limits(dtype)
            self._tables[atom] = self._derived(atom) or _between(atom, *whole)
        return self._tables[atom]

    def _derived(self, var: Any) -> Table | None:
        builder, eqn = self._builder, self._builder.origin(var)
        if builder.is_constant(var) and not builder.is_heavy(var) and var.aval.size <= _MOST_VALUES:
            return _among(var, builder.value(var))
        if eqn is None or eqn.primitive.name not in (*_MOVES, *jaxprs.ELEMENTWISE):
            return None
        moved = eqn.invars[:1] if eqn.primitive.name == "dynamic_slice" else eqn.invars
        if not builder.is_fixed(var) and eqn.primitive.name != "convert_element_type":
            return None
        found = list(map(self._table, moved))
        tables = [table for table in found if table is not None]
        if len(tables) < len(found):
            return self._of_wide_operand(eqn, tables[0]) if tables else None
        if eqn.primitive.name in _MOVES:
            return _among(var, np.concatenate([table.values for table in tables]))
        return self._computed(eqn, tables)

    def _of_wide_operand(self, eqn: Any, other: Table) -> Table | None:
        """A mask or a shift takes a few bits from a word."""
        (var,), least, most = eqn.outvars, int(other.values.min()), int(other.values.max())
        if least < 0:
            return None
        if eqn.primitive.name == "and":
            return _between(var, 0, most)
        if not eqn.primitive.name.startswith("shift_right") or self._table(eqn.invars[0]):
            return None
        count = 1 << max(8 * var.aval.dtype.itemsize - least, 1)
        if eqn.primitive.name == "shift_right_logical":
            return _between(var, 0, count - 1)
        return _between(var, -count // 2, count // 2 - 1) if var.aval.dtype.kind == "i" else None

    def _computed(self, eqn: Any, tables: list[Table]) -> Table | None:
        """Runs the equation on every combination of its operands' roots."""
        roots = {id(table.root): table for table in tables if len(table.values) > 1}
        if len(roots) > 2:
            return None
        shape = [len(table.values) for table in roots.values()]
        places = dict(zip(roots, np.indices(shape), strict=True))
        first = np.zeros(shape, int)
        operands = [table.values[places.get(id(table.root), first)] for table in tables]
        values = np.asarray(jaxprs.bind(eqn.primitive, operands, eqn.params))
        if len(roots) == 1:
            return Table(next(iter(roots.values())).root, values)
        return _among(eqn.outvars[0], values)

    def as_function_of_bytes(self, atom: Any) -> Table | None:
        """If each element depends on one byte of some array alone, its values for 0 to 255."""
        table = self._table(atom)
        if table is None or table.root.aval.shape != atom.aval.shape:
            return None
        given = self._table(table.root)
        if (
            given is None
            or given.values.dtype not in (np.int8, np.uint8)
            or len(given.values) < 256
        ):
            return None
        return Table(table.root, table.values[np.argsort(given.values.view(np.uint8))])

    def possible(self, atom: Any) -> tuple[int, int]:
        """Bounds that hold for any parameters, and for which no weight is read."""
        if (table := self._table(atom)) is None:
            return limits(atom.aval.dtype)
        values = table.values.astype(np.int64)
        return int(values.min()), int(values.max())

    def tightest(self, atom: Any) -> tuple[int, int]:
        """For a constant, its least and greatest values."""
        if isinstance(atom, core.Literal) or not self._builder.is_constant(atom):
            return self.possible(atom)
        if atom not in self._extremes:
            values = np.asarray(self._builder.value(atom))
            values = values if values.dtype.kind in "iu" else values.astype(np.int8)
            self._extremes[atom] = int(values.min()), int(values.max())
        return self._extremes[atom]

    def fits(self, atom: Any, dtype: Any) -> bool:
        least, most = limits(dtype)
        bounds = (find(atom) for find in (self.possible, self.tightest))
        return any(least <= low and high <= most for low, high in bounds)
