"""Evaluates small StableHLO operations on arrays of terms."""

from __future__ import annotations

import abc
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph
from rota._xla.scalar import elementwise, indexing, lapack, structural, survey
from rota._xla.scalar.indexing import Stored, whole
from rota._xla.scalar.structural import Item
from rota._xla.scalar.survey import Survey, Tensor
from rota._xla.scalar.terms import BOOL
from rota._xla.scalar.trace import Array, Node, Trace, UnfitError, join
from rota._xla.scalar.xla_rewrites import Rewrites

_MOST_FOLDED = 64  # elements of a reduction whose region is run for each
_LEAST_TABLE = 8  # elements of a constant that is kept in memory, to be read at a call's indices

# These take an array that is in memory as it is.
_LAZY = frozenset({"call", "dynamic_slice", "dynamic_update_slice", "gather", "slice", "while"})
_FUSED = frozenset({*elementwise.RULES, *survey.VIEWS, "bitcast_convert", "call", "compare"})
_FUSED |= {"constant", "convert", "dynamic_slice", "iota"}
_ADDRESSING = ("convert", "max", "min", "mul")  # what XLA does for an index too
_INDEXING = frozenset({"dynamic_slice", "dynamic_update_slice", "gather", "scatter"})
_MOVES = frozenset({"concatenate", "gather", "pad", "scatter"})
_MOST_FUSED_PIECES = 8  # XLA gives each piece of a longer concatenation a kernel
_INTERLEAVING = 8  # XLA then computes each element alone, and much of it again


def interleaves(operation: Any) -> bool:
    """Whether it stacks the rows of a batch from scalars, as a plant does under vmap."""
    if operation.name != "stablehlo.concatenate" or len(operation.operands) < 3:
        return False
    shape = graph.shape(operation.results[0])
    width = shape[operation.attributes["dimension"].value]
    is_stack = width == len(operation.operands) < math.prod(shape)
    return is_stack and "vmap(" in graph.name_of(operation)


def _padded(a: Array, value: Array, *edges: Sequence[int]) -> Array:
    """`edges` are the low, high and interior padding."""
    for axis, (low, high, between) in enumerate(zip(*edges, strict=True)):
        places = low + np.arange(a.shape[axis]) * (between + 1)
        length = int(places[-1] + 1 if len(places) else low) + high
        is_kept, before = (places >= 0) & (places < length), (slice(None),) * axis
        full = value.moved(np.broadcast_to, (*a.shape[:axis], length, *a.shape[axis + 1 :]))
        a = full.replaced((*before, places[is_kept]), a[(*before, is_kept)])
    return a


def _with_last(a: Array, axes: Sequence[int]) -> Array:
    """With those axes as one, after the others."""
    others = [axis for axis in range(len(a.shape)) if axis not in axes]
    shape = (*(a.shape[axis] for axis in others), math.prod(a.shape[axis] for axis in axes))
    return a.moved(np.transpose, [*others, *axes]).moved(np.reshape, shape)


def _integers(operation: Any, name: str, default: Sequence[int]) -> Sequence[int]:
    return graph.integers(operation, name) if name in operation.attributes else default


class Interpreter(abc.ABC):
    """It also counts the kernels that XLA would make, and the elements that those would move."""

    def __init__(self, found: Survey) -> None:
        self.trace = Trace()
        self.values: dict[Any, Item] = {}
        self.kernels = self.moved = 0
        self._survey = found
        self._callers: list[Any] = []
        self._zeros, self._rewrites = structural.Zeros(self._scopes), Rewrites()
        self._is_derivative = False  # of the operation at hand
        self.selecting: set[Node] = set()  # for indices, which XLA has no need of

    @abc.abstractmethod
    def outside(self, value: Any) -> Item:
        """A value that no operation given to `run` has made."""

    @abc.abstractmethod
    def in_memory(self, constant: Array) -> Stored: ...

    def get(self, value: Any) -> Item:
        if (item := self.values.get(value)) is None:
            item = self.values[value] = self.outside(value)
        return item

    def run(self, operation: Any) -> None:
        """Raises UnfitError if it cannot be written out."""
        name, items = survey.name_of(operation), [self.get(each) for each in operation.operands]
        made = [self._survey.tensor(each) for each in operation.results]
        if not any(each.size for each in made):
            empty = (self.trace.constant(np.zeros(each.shape), each.type) for each in made)
            self.values.update(zip(operation.results, empty, strict=True))
            return
        self.trace.graph.site = tuple(each.location for each in (*self._callers, operation))
        items, first = self._zeros.operands(name, operation, items), len(self.trace.nodes)
        self._is_derivative = bool(self._zeros.level(items))
        if name in _LAZY:
            results = getattr(self, f"_{name}")(operation, made[0], *items)
        else:
            results = self._computed(name, operation, made[0], list(map(whole, items)))
        results = results if isinstance(results, list) else [results]
        self.values.update(zip(operation.results, results, strict=True))
        if name not in ("call", "while"):
            self._zeros.note(items, results)
        self.kernels += name not in _FUSED
        if name in _INDEXING:
            self.selecting.update(n for n in self.trace.nodes[first:] if n.op not in _ADDRESSING)
        if name in _MOVES:
            moved = self._survey.tensor(operation.operands[2]) if name == "scatter" else made[0]
            self.moved += moved.size * (_INTERLEAVING if interleaves(operation) else 1)

    def _computed(self, name: str, operation: Any, made: Tensor, arrays: list[Array]) -> Any:
        if rule := elementwise.RULES.get(name):
            result = self._rewrites.apply(name, operation, arrays) or rule(*arrays)
        else:
            result = getattr(self, f"_{name}")(operation, made, *arrays)
        self._rewrites.note(name, arrays, result)
        return result

    def run_block(self, block: Any, arguments: Sequence[Item]) -> list[Item]:
        self.values.update(zip(block.arguments, arguments, strict=True))
        *body, ending = graph.children(block)
        for operation in body:
            self.run(operation)
        return [self.get(each) for each in ending.operands]

    def _region(self, operation: Any, index: int, *arguments: Item) -> list[Array]:
        site = self.trace.graph.site
        results = list(map(whole, self.run_block(operation.regions[index].blocks[0], arguments)))
        self.trace.graph.site = site
        return results

    def _scopes(self, operation: Any) -> str:
        return "/".join(map(graph.name_of, (*self._callers, operation)))

    def _constant(self, operation: Any, made: Tensor) -> Array:
        elements = operation.attributes["value"]
        if not isinstance(elements, ir.DenseElementsAttr):
            raise UnfitError
        return self.trace.constant(np.asarray(elements).reshape(made.shape), made.type)

    def _iota(self, operation: Any, made: Tensor) -> Array:
        counts = np.indices(made.shape)[operation.attributes["iota_dimension"].value]
        return self.trace.constant(counts, made.type)

    def _convert(self, operation: Any, made: Tensor, a: Array) -> Array:
        converted = a.convert(made.type)
        return (
            self._zeros.seed(operation, converted) if structural.is_seed(operation) else converted
        )

    def _bitcast_convert(self, _: Any, made: Tensor, a: Array) -> Array:
        if BOOL in (a.type, made.type):
            raise UnfitError
        return a.apply("bitcast", type_=made.type)

    def _compare(self, operation: Any, _: Tensor, a: Array, b: Array) -> Array:
        attributes = operation.attributes
        is_total = "compare_type" in attributes and "TOTAL" in str(attributes["compare_type"])
        return elementwise.compare(graph.direction(operation), is_total, a, b)

    def _broadcast_in_dim(self, operation: Any, made: Tensor, a: Array) -> Array:
        axes = graph.integers(operation, "broadcast_dimensions")
        lengths = dict(zip(axes, a.shape, strict=True))
        spread = a.moved(np.transpose, sorted(range(len(axes)), key=axes.__getitem__))
        spread = spread.moved(np.reshape, [lengths.get(axis, 1) for axis in range(len(made.shape))])
        return spread.moved(np.broadcast_to, made.shape)

    def _reshape(self, _: Any, made: Tensor, a: Array) -> Array:
        return a.moved(np.reshape, made.shape)

    def _transpose(self, operation: Any, _: Tensor, a: Array) -> Array:
        return a.moved(np.transpose, graph.integers(operation, "permutation"))

    def _reverse(self, operation: Any, _: Tensor, a: Array) -> Array:
        return a.moved(np.flip, graph.integers(operation, "dimensions"))

    def _slice(self, operation: Any, _: Tensor, a: Item) -> Array:
        keys = ("start_indices", "limit_indices", "strides")
        return whole(a)[tuple(map(slice, *(graph.integers(operation, key) for key in keys)))]

    def _concatenate(self, operation: Any, _: Tensor, *pieces: Array) -> Array:
        self.kernels += len(pieces) * (len(pieces) > _MOST_FUSED_PIECES)
        return join(np.concatenate, pieces, operation.attributes["dimension"].value)

    def _pad(self, operation: Any, _: Tensor, a: Array, value: Array) -> Array:
        keys = ("edge_padding_low", "edge_padding_high", "interior_padding")
        return _padded(a, value, *(graph.integers(operation, key) for key in keys))

    def _table(self, a: Item, indices: Sequence[Array]) -> Item:
        is_table = (
            isinstance(a, Array)
            and a.elements.size >= _LEAST_TABLE
            and a.is_known
            and a.type != BOOL
        )
        if is_table and not self._is_derivative and not all(each.is_known for each in indices):
            return self.in_memory(whole(a))
        return a

    def _dynamic_slice(self, _: Any, made: Tensor, a: Item, *starts: Item) -> Item:
        indices = list(map(whole, starts))
        return indexing.dynamic_slice(self._table(a, indices), indices, made.shape) if starts else a

    def _dynamic_update_slice(self, _: Any, __: Tensor, a: Item, part: Item, *starts: Item) -> Item:
        if not starts:
            return part
        return indexing.dynamic_update_slice(a, whole(part), [*map(whole, starts)])

    def _gather(self, operation: Any, _: Tensor, a: Item, indices: Item) -> Array:
        if not a.shape or 0 in a.shape:
            raise UnfitError
        numbers = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
        axes = indexing.Axes(
            numbers.offset_dims,
            numbers.collapsed_slice_dims,
            numbers.start_index_map,
            numbers.operand_batching_dims,
            numbers.start_indices_batching_dims,
            numbers.index_vector_dim,
        )
        source, sizes = self._table(a, [whole(indices)]), graph.integers(operation, "slice_sizes")
        return indexing.gather(source, whole(indices), axes, sizes)

    def _scatter(self, operation: Any, _: Tensor, a: Array, indices: Array, new: Array) -> Array:
        if not a.shape or a.type != new.type:
            raise UnfitError
        given = operation.attributes["scatter_dimension_numbers"]
        numbers = stablehlo.ScatterDimensionNumbers(given)
        axes = indexing.Axes(
            numbers.update_window_dims,
            numbers.inserted_window_dims,
            numbers.scattered_dims_to_operand_dims,
            numbers.input_batching_dims,
            numbers.scatter_indices_batching_dims,
            numbers.index_vector_dim,
        )

        def combine(old: Array, update: Array) -> Array:
            return self._region(operation, 0, old, update)[0]

        return indexing.scatter(a, indices, new, axes, combine) if new.elements.size else a

    def _sum(self, rows: Array) -> Array:
        """One that starts from zero is never -0, which would turn an atan2 by a whole circle."""
        return rows.reduce("add", from_zero=rows.type.kind == "f" and not self._is_derivative)

    def _fold(self, operation: Any, rows: Sequence[Array], firsts: Sequence[Array]) -> list[Array]:
        """Along their last axis, by the operation's region."""
        if [each.type for each in rows] != [self._survey.tensor(r).type for r in operation.results]:
            raise UnfitError
        *shape, length = rows[0].shape
        totals, name = list(firsts), graph.combiner(operation.regions[0]) or ""
        if length and (op := elementwise.combiner(name.partition(".")[2], rows[0].type)):
            if op == "add" and firsts[0].values == 0:
                return [self._sum(rows[0])]
            return [rows[0].reduce(op).apply(op, firsts[0])]
        if length > _MOST_FOLDED:
            raise UnfitError
        for index in range(length):
            totals = self._region(operation, 0, *totals, *(each[..., index] for each in rows))
        return [total.moved(np.broadcast_to, shape) for total in totals]

    def _reduce(self, operation: Any, _: Tensor, *arrays: Array) -> list[Array]:
        count, axes = len(arrays) // 2, graph.integers(operation, "dimensions")
        rows = [_with_last(each, sorted(axes)) for each in arrays[:count]]
        return self._fold(operation, rows, arrays[count:])

    def _is_neutral(self, operation: Any, first: Array) -> bool:
        """Whether combining with it again changes nothing."""
        name = (graph.combiner(operation.regions[0]) or "").partition(".")[2]
        return name in ("maximum", "minimum", "and", "or") or bool(
            first.values == {"add": 0, "multiply": 1}.get(name, math.nan)
        )

    def _reduce_window(self, operation: Any, _: Tensor, a: Array, first: Array) -> list[Array]:
        rank, attributes = len(a.shape), operation.attributes
        sizes, strides, spread, dilations = (
            np.array(_integers(operation, key, [1] * rank), int)
            for key in ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
        )
        edges = np.asarray(attributes["padding"]) if "padding" in attributes else [[0, 0]] * rank
        padded = _padded(a, first, *np.reshape(edges, (rank, 2)).T, spread - 1)
        if padded.shape != a.shape and not self._is_neutral(operation, first):
            raise UnfitError  # XLA skips the padding
        windows = padded.moved(
            np.lib.stride_tricks.sliding_window_view, tuple((sizes - 1) * dilations + 1)
        )[tuple(slice(None, None, step) for step in (*strides, *dilations))]
        return self._fold(operation, [_with_last(windows, range(rank, 2 * rank))], [first])

    def _dot_general(self, operation: Any, made: Tensor, a: Array, b: Array) -> Array:
        if a.type != b.type or a.type != made.type or a.type == BOOL:
            raise UnfitError
        if not a.elements.size:
            return self.trace.constant(np.zeros(made.shape), made.type)
        dot = graph.dot_axes(operation)

        def arranged(side: Array, batch: Sequence[int], summed: Sequence[int]) -> Array:
            free = [axis for axis in range(len(side.shape)) if axis not in (*batch, *summed)]
            turned = side.moved(np.transpose, [*batch, *free, *summed])
            return _with_last(turned, range(len(batch) + len(free), len(side.shape)))

        a = arranged(a, dot.lhs_batch, dot.lhs_contracting)
        b = arranged(b, dot.rhs_batch, dot.rhs_contracting)
        batch, split = len(dot.lhs_batch), len(a.shape) - 1
        a = a.moved(np.expand_dims, tuple(range(split, len(made.shape))))
        return self._sum(a * b.moved(np.expand_dims, tuple(range(batch, split))))

    def _sort(self, operation: Any, made: Tensor, *arrays: Array) -> list[Array]:
        """Only neighbours are exchanged, so it is stable."""
        axis = operation.attributes["dimension"].value
        rows, length = [each.moved(np.moveaxis, axis, -1) for each in arrays], made.shape[axis]
        for turn in range(length):
            left = np.s_[..., turn % 2 : length - 1 : 2]
            right = np.s_[..., turn % 2 + 1 : length : 2]
            (swaps,) = self._region(operation, 0, *(r[i] for r in rows for i in (right, left)))
            rows = [
                row.replaced(left, swaps.select(row[right], row[left])).replaced(
                    right, swaps.select(row[left], row[right])
                )
                for row in rows
            ]
        return [row.moved(np.moveaxis, -1, axis) for row in rows]

    def _custom_call(self, operation: Any, _: Tensor, *arrays: Array) -> list[Array]:
        options = "".join(str(a) for name, a in graph.attributes(operation) if "config" in name)
        letters = {key: chr(int(n)) for key, n in re.findall(r"(\w+) = (\d+) : ui8", options)}
        self.kernels += 3  # it has copies around it
        return lapack.ROUTINES[str(survey.routine(operation))](letters, *arrays)

    def _call(self, operation: Any, _: Tensor, *arguments: Item) -> list[Item]:
        self._callers.append(operation)
        try:
            function = self._survey.functions[graph.callee(operation)]
            return self.run_block(function.regions[0].blocks[0], arguments)
        finally:
            self._callers.pop()

    def _case(self, operation: Any, _: Tensor, index: Array) -> list[Array]:
        *others, results = (self._region(operation, n) for n in range(len(operation.regions)))
        for number, branch in enumerate(others):
            results = list(map(index.apply("eq", number).select, branch, results))
        return results

    def _if(self, operation: Any, _: Tensor, test: Array) -> list[Array]:
        return list(map(test.select, *map(functools.partial(self._region, operation), (0, 1))))

    def _while(self, operation: Any, _: Tensor, *carried: Item) -> list[Item]:
        """The survey has found that it counts between constants."""
        items = list(carried)
        while goes_on := self._region(operation, 0, *items)[0].values:
            items = self.run_block(operation.regions[1].blocks[0], items)
        if goes_on is None:
            raise UnfitError
        return items
