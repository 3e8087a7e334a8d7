"""Rewrites the dots and gathers that read small weights."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax import hoisting, jaxprs, nesting
from rota._jax.nesting import Nest
from rota._jax.opening import Opened
from rota._jax.small import storage, tables
from rota._jax.small.parts import Part, Parts, holds_floats_of, viewed
from rota._jax.small.products import Pair, Product, Products
from rota._jax.small.ranges import is_integer, limits
from rota._jax.small.scaling import Scaled, Scalings
from rota._xla.lookups import LEAST_ROW

_F32 = jnp.dtype(np.float32)


def _regrouped(array: Any, shape: Sequence[int], order: Sequence[int]) -> Any:
    """Undoes a transpose to `order`, and the merging of its last axes."""
    array = lax.reshape(array, [shape[axis] for axis in order])
    return lax.transpose(array, np.argsort(order).tolist())


def _dot(
    given: Any, weights: Any, side: int, summed: Sequence[Pair], axes: Sequence[Pair], dtypes: Any
) -> Any:
    operand, total, *conversions = dtypes
    batch = [pair for pair in axes if None not in pair]
    own = [
        sorted((p for p in axes if p[1 - i] is None), key=operator.itemgetter(i)) for i in (0, 1)
    ]
    turn = 1 if side else -1
    lhs, rhs = (lax.convert_element_type(given, operand), weights)[::turn]
    numbers: Any = tuple(
        tuple(tuple(pair[i] for pair in pairs) for i in (0, 1))[::turn] for pairs in (summed, batch)
    )
    product = lax.dot_general(lhs, rhs, numbers, preferred_element_type=total)
    order = [*batch, *own[::turn][0], *own[::turn][1]]
    product = lax.transpose(product, list(map(order.index, axes)))
    return functools.reduce(lax.convert_element_type, conversions, product)


def _times(given: Any, scales: Any, axes: Sequence[int]) -> Any:
    scales = lax.transpose(scales.astype(_F32), np.argsort(axes).tolist())
    shape = [scales.shape[sorted(axes).index(i)] if i in axes else 1 for i in range(given.ndim)]
    return lax.mul(given.astype(_F32), lax.reshape(scales, shape))


def _selected(
    table: Any, *indices: Any, primitive: Any, params: Any, axis: int, shape: Any, dtype: Any
) -> Any:
    """The same selection from another table, which may have other lengths but along `axis`."""
    options = dict(params)
    sizes = [*table.shape[:axis], options["slice_sizes"][axis], *table.shape[axis + 1 :]]
    result = jaxprs.bind(primitive, [table, *indices], options | {"slice_sizes": tuple(sizes)})
    return lax.convert_element_type(lax.reshape(result, shape or result.shape), dtype)


def _repeated(array: Any, repeats: Sequence[int]) -> Any:
    shape = [size for pair in zip(array.shape, repeats, strict=True) for size in pair]
    spread = lax.broadcast_in_dim(array, shape, range(0, len(shape), 2))
    return lax.reshape(spread, list(map(math.prod, zip(array.shape, repeats, strict=True))))


def _scaled(*arrays: Any, keys: Sequence[str], dtype: Any) -> Any:
    return lax.convert_element_type(storage.scaled(arrays, keys), dtype)


def _is_as_written(scaled: Scaled, result: Any) -> bool:
    """A step does not round a scaled value, which shows unless its result is rounded as much."""
    return all(
        not is_integer(result) and holds_floats_of(each, result) for each in scaled.roundings
    )


class _Rewriter:
    def __init__(self, opened: Opened) -> None:
        self._draft = opened
        self._parts = Parts(opened)
        self._scalings = Scalings(self._parts)
        self._storage = storage.Storage(self._parts, self._scalings)
        self._products = Products(self._parts, self._scalings)
        self._tables = tables.Tables(self._parts)
        self._gathered: set[Any] = set()
        self._multiplied: set[Any] = set()
        self.sources: list[Any] = []  # the fixed variables that the new equations read
        for eqn in nesting.equations(opened.eqns):
            self._note(eqn)

    def _note(self, eqn: Any) -> None:
        self._tables.note(eqn)
        heavy = list(filter(self._draft.is_heavy, eqn.invars))
        if not heavy or all(map(self._draft.is_fixed, eqn.invars)):
            return
        if eqn.primitive.name in ("gather", "dynamic_slice"):
            self._gathered.add(self._parts.of(heavy[0]).source)
        elif eqn.primitive.name == "dot_general":
            self._multiplied.update(jaxprs.read_by(self._draft.behind(heavy), heavy))

    def _read(self, part: Part, source: Any) -> Any:
        part = self._parts.folded(part)
        self.sources.append(part.source)
        return self._draft.emit(
            viewed, [part.source], hoisting.kept(source), view=part.view, is_nibbles=part.is_nibbles
        )

    def _widened(self, stored: Scaled, dtype: Any, source: Any) -> Any:
        arrays = [self._read(part, source) for part in (stored.values, *stored.others.values())]
        keys, kept = tuple(stored.others), hoisting.kept(source)
        if not keys:
            return self._draft.emit(lax.convert_element_type, arrays, kept, new_dtype=dtype)
        return self._draft.emit(_scaled, arrays, kept, keys=keys, dtype=dtype)

    def _with_summed_last(self, scaled: Scaled, summed: Sequence[int]) -> tuple[Scaled, list[int]]:
        """As one axis, with blocks outermost; and the order of the axes in that."""
        views = [part.view for part in scaled.others.values()]

        def rank(axis: int) -> tuple[bool, int]:
            loops = scaled.values.view.axes[axis]
            is_even = all(view.repeats[axis] == view.shape[axis] for view in views)
            return is_even, -loops[0].strides[0] if loops else 0

        free = [axis for axis in range(len(scaled.values.view.axes)) if axis not in summed]
        last = sorted(summed, key=rank)
        found = scaled.seen(lambda view: view.grouped([*([axis] for axis in free), last]))
        assert found is not None
        return found, [*free, *last]

    def _scales_on_input(self, product: Product) -> Product:
        """A scale for each term of the sum, and not for each column, is as well the input's."""
        weights, scales = product.weights, product.weights.others.get("scales")
        pairs = [pair for pair in (*product.summed, *product.axes) if None not in pair]
        if scales is None or len(weights.others) > 1:
            return product
        shared = scales.view.transposed([axis for _, axis in pairs if axis is not None])
        if shared.distinct < scales.view.distinct:
            return product
        source, axes = product.dot.source_info, tuple(axis for axis, _ in pairs)
        factors = self._read(scales._replace(view=shared), source)
        given = self._draft.emit(_times, [product.input, factors], source, axes=axes)
        return dataclasses.replace(product, input=given, weights=Scaled(weights.values))

    def _for_integers(self, product: Product, weights: Scaled) -> tuple[Scaled, Any, Any] | None:
        """The stored weights, the input's type, and the sums'."""
        given, values, ranges = product.input, weights.values, self._parts.ranges
        dtypes = [jnp.dtype(each) for each in (np.int8, np.uint8) if ranges.fits(given, each)]
        if not dtypes or not is_integer(values.dtype):
            return None
        least, most = self._scalings.bounds(values)
        is_given_in_bytes = (
            values.dtype.itemsize == 1
            and values.dtype.kind in "iu"
            and not self._draft.producer(values.source)
        )
        is_exact = 255 * max(8, -least, most) * values.view.shape[-1] * 2 <= limits(_F32)[1]
        if most - least < 16 and is_exact and not is_given_in_bytes:
            stored = self._storage.stored(weights)
            return (stored, _F32, _F32) if stored else None
        part = self._storage.in_bytes(values)
        return part and (Scaled(part), dtypes[0], jnp.dtype(np.int32))

    def _product(self, product: Product, result: Any) -> Any:
        dtype, source = result.aval.dtype, product.dot.source_info
        summed = [axis for _, axis in product.summed if axis is not None]
        weights, order = self._with_summed_last(product.weights, summed)
        if is_integer(dtype):
            found = self._for_integers(product, weights)
        elif stored := self._storage.stored(weights):
            given = product.input.aval.dtype
            is_alike = not stored.others and stored.values.dtype == given
            found = stored, given if is_alike else _F32, _F32
        elif (moved := self._scales_on_input(product)) is not product:
            return self._product(moved, result)
        else:
            return None
        if found is None:
            return None
        stored, operand, total = found
        array = self._widened(stored, stored.values.dtype if is_integer(total) else operand, source)
        shape = product.weights.values.view.shape
        array = self._draft.emit(
            _regrouped, [array], hoisting.kept(source), shape=shape, order=tuple(order)
        )
        options = {"side": product.side, "summed": product.summed, "axes": product.axes}
        exact = jnp.dtype(np.int32) if is_integer(dtype) else total
        dtypes = (operand, total, exact, dtype)
        return self._draft.emit(_dot, [product.input, array], source, dtypes=dtypes, **options)

    def _of_dot(self, dot: Any) -> Product | None:
        if (side := self._products.weights_side(dot)) is None:
            return None
        weights, dtype = dot.invars[side], dot.outvars[0].aval.dtype
        found = self._products.of_dot(dot)
        if (
            found
            and _is_as_written(found.weights, dtype)
            and not (is_integer(dtype) and found.weights.others)
        ):
            return found
        if plain := self._scalings.plain(weights):
            return self._products.with_weights(dot, side, plain)
        part = self._parts.of(weights)
        is_tied = (
            part.dtype == dtype == _F32
            and part.view.plain()
            and not self._gathered.isdisjoint(jaxprs.variables([part.source]))
        )
        return self._products.with_weights(dot, side, Scaled(part)) if is_tied else None

    def _sum(self, eqn: Any) -> Any:
        (result,), dtype = eqn.outvars, eqn.outvars[0].aval.dtype
        find = {
            "dot_general": self._of_dot,
            "reduce_sum": self._products.of_reduction,
            "add": self._products.of_addition,
        }[eqn.primitive.name]
        if dtype.itemsize > 4 or (product := find(eqn)) is None or not product.summed:
            return None
        given = product.input.aval.dtype
        if given.itemsize > 4 or (is_integer(dtype) and not is_integer(given)):
            return None
        return self._product(product, result) if _is_as_written(product.weights, dtype) else None

    def _select(self, table: Any, taken: tables.Selection, shape: Any, dtype: Any) -> Any:
        eqn, params = taken.eqn, taken.eqn.params
        return self._draft.emit(
            _selected,
            [table, *eqn.invars[1:]],
            eqn.source_info,
            primitive=eqn.primitive,
            params=tuple(params.items()),
            axis=taken.axis,
            shape=shape,
            dtype=dtype,
        )

    def _look_up(self, scaled: Scaled, taken: tables.Selection, result: Any) -> Any:
        """Whole rows, from the form that a dot with the table has."""
        shape, source = scaled.values.view.shape, taken.eqn.source_info
        matrix, order = self._with_summed_last(
            scaled, [i for i in range(len(shape)) if i != taken.axis]
        )
        if (
            matrix.values.view.shape[-1] < LEAST_ROW
            or (stored := self._storage.stored(matrix)) is None
        ):
            return None
        table = self._widened(stored, _F32, source)
        table = self._draft.emit(
            _regrouped, [table], hoisting.kept(source), shape=shape, order=tuple(order)
        )
        given = taken.eqn.invars[0].aval.shape
        if given != shape:  # the rows were unpacked after they were taken
            wide = (*given[:-1], math.prod(shape) // math.prod(given[:-1]))
            table = self._draft.emit(lax.reshape, [table], hoisting.kept(source), new_sizes=wide)
        return self._select(table, taken, result.aval.shape, result.aval.dtype)

    def _select_parts(self, scaled: Scaled, taken: tables.Selection, result: Any) -> Any:
        """Takes from the values and the scales, and then scales only that."""
        arrays, source = [], taken.eqn.source_info
        for part in (scaled.values, *scaled.others.values()):
            counts = {axis: part.view.repeats[axis] for axis in taken.places}
            shrunk = part.view.shrunk([counts.get(axis, 1) for axis in range(len(part.view.axes))])
            if is_integer(part.dtype) and (taken.fills or part.dtype.kind not in "iu"):
                return None
            array = self._select(self._read(part._replace(view=shrunk), source), taken, None, _F32)
            moved = {taken.places[axis]: count for axis, count in counts.items()}
            repeats = tuple(moved.get(axis, 1) for axis in range(result.aval.ndim))
            arrays.append(self._draft.emit(_repeated, [array], source, repeats=repeats))
        return self._draft.emit(
            _scaled, arrays, source, keys=tuple(scaled.others), dtype=result.aval.dtype
        )

    def _selection(self, eqn: Any) -> Any:
        table, (result,) = eqn.invars[0], eqn.outvars
        if (taken := tables.selection(eqn)) is None or (scaled := self._scalings.of(table)) is None:
            return None
        if is_integer(table.aval.dtype) or table.aval.dtype.itemsize > 4:
            return None
        if not _is_as_written(scaled, table.aval.dtype) and not (
            scaled := self._scalings.plain(table)
        ):
            return None
        is_lookup = (
            table.aval.ndim == 2
            and not jax.export.is_symbolic_dim(taken.length)
            and taken.length == 1
        )
        if is_lookup and (found := self._look_up(scaled, taken, result)) is not None:
            return found
        if not scaled.others and scaled.values.dtype == table.aval.dtype:
            return None
        ordered: dict[str, Part] = {
            k: scaled.others[k] for k in ("zeros", "scales", "offsets") if k in scaled.others
        }
        return self._select_parts(Scaled(scaled.values, ordered), taken, result)

    def _unpacked_rows(self, rows: tables.Rows, result: Any) -> Any:
        """Only a table that is stored anew needs this. The compiler finds the others."""
        given = rows.source.eqn.invars[0]
        if not (self._draft.is_constant(given) or given in self._multiplied):
            return None
        scaled = self._scalings.plain(rows.table)
        if scaled is None or not is_integer(scaled.values.dtype):
            return None
        if rows.source.fills and result is not rows.source.eqn.outvars[0]:
            return None
        least, most = self._scalings.bounds(scaled.values)
        is_as_stored = scaled.values.dtype == np.int8 and most - least >= 16
        if is_as_stored or (most - least >= 16 and given not in self._multiplied):
            return None
        return self._look_up(scaled, rows.source, result)

    def _result(self, eqn: Any) -> Any:
        """Adds what can take the equation's place, and returns its result; or None."""
        if len(eqn.outvars) != 1 or self._draft.is_fixed(eqn.outvars[0]):
            return None
        if rows := self._tables.of(eqn.outvars[0]):
            return self._unpacked_rows(rows, eqn.outvars[0])
        if eqn.primitive.name in ("dot_general", "reduce_sum", "add"):
            return self._sum(eqn)
        return self._selection(eqn) if eqn.invars and self._draft.is_heavy(eqn.invars[0]) else None

    def _replacement(self, eqn: Any) -> list[Any]:
        with self._draft.adding_to([]) as eqns:
            if (result := self._result(eqn)) is None:
                return [eqn]
            self._draft.giving(eqn.outvars[0], result)
        return eqns

    def rewritten(self, items: Sequence[Any], used: set[Any]) -> list[Any]:
        """Backwards, so that a longer pattern wins. Adds what they read to `used`."""
        kept = []
        for item in reversed(items):
            eqn = item.eqn if isinstance(item, Nest) else item
            if not eqn.effects and used.isdisjoint(eqn.outvars):
                continue
            if isinstance(item, Nest):
                for body in item.bodies:
                    used.update(jaxprs.variables(body.outvars))
                    body.eqns = self.rewritten(body.eqns, used)
            for new in reversed([item] if isinstance(item, Nest) else self._replacement(item)):
                kept.append(new)
                used.update(jaxprs.variables((eqn if new is item else new).invars))
        return kept[::-1]


def _without(items: list[Any], moved: set[int]) -> list[Any]:
    for nest in (item for item in items if isinstance(item, Nest)):
        for body in nest.bodies:
            body.eqns = _without(body.eqns, moved)
    return [item for item in items if id(item) not in moved]


def rewrite(opened: Opened) -> None:
    """What makes the stored arrays comes first, outside any loop, where hoisting can take it."""
    rewriter = _Rewriter(opened)
    items = rewriter.rewritten(opened.eqns, set(jaxprs.variables(opened.outvars)))
    first = opened.behind(rewriter.sources)
    opened.eqns = [*first, *_without(items, set(map(id, first)))]
