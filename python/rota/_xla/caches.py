"""Gives the zeros and the updates that make a cache to Rota's own steps.

A cache is a large array of the state or of a member that a call writes only in part. XLA's kernels
would do that in place too, but the runtime could not tell which part. With "update" steps it can
undo a call cheaply and leave a batch's rows where they lie, and "zeros" touches no page.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota import _ports
from rota._manifest import Signature
from rota._xla import graph, live, sources
from rota._xla.calls import TARGET, Calls, Operand
from rota._xla.products import Own
from rota._xla.views import View

LEAST_CACHE_BYTES = 64 << 10  # for one request; the runtime has the same figure
# XLA makes one kernel of a loop that does little, which a step inside it would prevent.
LEAST_BYTES_IN_A_LOOP = 256
# XLA's kernels are quicker at many windows that are tiny.
MOST_TINY_WINDOWS, LEAST_WINDOW_BYTES = 1024, 32

_MOST_RANK = 6  # the step's values have two axes more
_UPDATES = ("dynamic_update_slice", "scatter")
_GROWTHS = ("pad", "concatenate")


class _Windows(NamedTuple):
    """An update as the step takes it, for a target that is one item, or has one for each index of
    its first axis."""

    starts: Any  # i32[items, windows, axes of an item]
    values: Any  # [items, windows, *a window]


def _bytes(value: Any) -> int:
    return math.prod(graph.shape(value)) * int(graph.dtype(value).itemsize)


def _is_plain(value: Any) -> bool:
    """Whether it is an array whose elements are whole bytes."""
    if not str(value.type).startswith("tensor<"):
        return False
    name = graph.element_name(graph.element(value))
    return name in _ports.ELEMENTS and _ports.stored_bits(_ports.numpy_dtype(name)) >= 8


def _is_zeros(value: Any) -> bool:
    while (made := graph.made_by(value, "broadcast_in_dim", "convert", "reshape")) is not None:
        if "E8M0" in graph.element(value):  # it has no zero
            return False
        value = made.operands[0]
    return graph.is_zero(value)


def _type(shape: Sequence[int], like: Any) -> Any:
    return ir.RankedTensorType.get(list(shape), ir.RankedTensorType(like.type).element_type)


def _reshaped(value: Any, shape: Sequence[int]) -> Any:
    return stablehlo.reshape(_type(shape, value), value)


def _repeated(value: Any, shape: Sequence[int]) -> Any:
    """Along new leading axes."""
    axes = range(len(shape) - len(graph.shape(value)), len(shape))
    return stablehlo.broadcast_in_dim(_type(shape, value), value, list(axes))


def _constant(number: int, shape: Sequence[int], element: str = "i32") -> Any:
    type_ = ir.RankedTensorType.get(list(shape), ir.Type.parse(element))
    integer = ir.IntegerAttr.get(type_.element_type, number)
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(type_, integer))


def _clamped(index: Any, least: int, most: int) -> Any:
    """As i32, from any type of integer."""
    is_wide = graph.element(index) in ("ui32", "i64", "ui64")
    if not is_wide:
        index = graph.converted(index, "i32")
    element, shape = graph.element(index), graph.shape(index)
    least = max(least, 0) if element.startswith("u") else least
    bounds = (_constant(end, shape, element) for end in (least, most))
    return graph.converted(stablehlo.clamp(next(bounds), index, next(bounds)), "i32")


def _of_slice(update: Any, rows: int) -> _Windows:
    target, values, *indices = update.operands
    lengths, window = graph.shape(target), graph.shape(values)
    skipped = int(lengths[0] == window[0] == rows and len(lengths) > 1)
    items = rows if skipped else 1
    triples = list(zip(indices, lengths, window, strict=True))[skipped:]
    starts = [_reshaped(_clamped(index, 0, whole - part), [1]) for index, whole, part in triples]
    return _Windows(
        _repeated(stablehlo.concatenate(starts, 0), [items, 1, len(starts)]),
        _reshaped(values, [items, 1, *window[skipped:]]),
    )


def _overwrites(scatter: Any) -> bool:
    block = scatter.regions[0].blocks[0]
    *body, ending = graph.children(block)
    return not body and list(ending.operands) == list(block.arguments)[1:] == [block.arguments[-1]]


class _Scatter:
    """A scatter's axes. Its values have `window_axes`, and one more for each of `index_axes`."""

    def __init__(self, scatter: Any, rows: int) -> None:
        numbers = stablehlo.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
        self._numbers = numbers
        target, self._indices, self._values = scatter.operands
        self._lengths, given = graph.shape(target), graph.shape(self._values)
        self._batches = dict(
            zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
        )
        absent = {*numbers.inserted_window_dims, *self._batches}
        spanned = [axis for axis in range(len(self._lengths)) if axis not in absent]
        self._spans = dict(zip(spanned, numbers.update_window_dims, strict=True))
        self._window = [
            given[self._spans[axis]] if axis in self._spans else 1
            for axis in range(len(self._lengths))
        ]
        self._counted = [a for a in range(len(given)) if a not in numbers.update_window_dims]
        self._counts = [given[axis] for axis in self._counted]
        is_whole = self._window[0] == self._lengths[0] == rows and len(self._lengths) > 1
        self._spans_items = is_whole and 0 in self._spans

    def is_worthwhile(self) -> bool:
        size = math.prod(self._window) * graph.dtype(self._values).itemsize
        return bool(math.prod(self._counts) <= MOST_TINY_WINDOWS or size >= LEAST_WINDOW_BYTES)

    def _place(self, axis: int) -> int:
        """Where a batching axis of the target is among those that count the windows."""
        paired: int = self._batches[axis]
        return paired - int(paired > self._numbers.index_vector_dim)

    def _start(self, axis: int) -> Any:
        """Of each window. One that is out of range stays so."""
        indexed, vector = (
            list(self._numbers.scattered_dims_to_operand_dims),
            self._numbers.index_vector_dim,
        )
        if axis in self._batches:
            return stablehlo.iota(_constant(0, self._counts).type, self._place(axis))
        if axis not in indexed:
            return _constant(0, self._counts)
        indices, ends = self._indices, list(graph.shape(self._indices))
        if vector < len(ends):
            firsts = [indexed.index(axis) * (each == vector) for each in range(len(ends))]
            ends[vector] = firsts[vector] + 1
            indices = stablehlo.slice(indices, firsts, ends, [1] * len(ends))
        return _clamped(_reshaped(indices, self._counts), -1, self._lengths[axis])

    def windows(self) -> _Windows:
        skipped = int((0 in self._batches and len(self._lengths) > 1) or self._spans_items)
        items, axes = self._lengths[0] if skipped else 1, range(skipped, len(self._lengths))
        order = list(range(len(self._counts)))
        if skipped and not self._spans_items:
            order.insert(0, order.pop(self._place(0)))
        columns = [_reshaped(self._start(axis), [*self._counts, 1]) for axis in axes]
        starts = stablehlo.concatenate(columns, len(order))
        if self._spans_items:
            starts = self._for_each_item(starts, items)
        else:
            starts = stablehlo.transpose(starts, [*order, len(order)])
        count = math.prod(graph.shape(starts)[:-1]) // items
        spans = list(self._spans.values())
        leading = [spans.pop(0)] if self._spans_items else []
        values = stablehlo.transpose(
            self._values, [*leading, *(self._counted[place] for place in order), *spans]
        )
        return _Windows(
            _reshaped(starts, [items, count, len(axes)]),
            _reshaped(values, [items, count, *self._window[skipped:]]),
        )

    def _for_each_item(self, starts: Any, items: int) -> Any:
        """A window that has all items is dropped unless it starts at the first."""
        first = _reshaped(self._start(0), [*self._counts, 1])
        is_out = graph.compare(first, "NE", _constant(0, graph.shape(first)))
        shape = graph.shape(starts)
        is_out = stablehlo.broadcast_in_dim(_type(shape, is_out), is_out, list(range(len(shape))))
        return _repeated(stablehlo.select(is_out, _constant(-1, shape), starts), [items, *shape])


def _filled_parts(growth: Any) -> list[tuple[Any, list[int]]] | None:
    """If it only adds zeros to some arrays, and at least as many again, those and their corners."""
    rank = len(graph.shape(growth.results[0]))
    if growth.name == "stablehlo.pad":
        low, high = (graph.integers(growth, f"edge_padding_{end}") for end in ("low", "high"))
        is_plain = min(*low, *high) >= 0 and not any(graph.integers(growth, "interior_padding"))
        if not (is_plain and _is_zeros(growth.operands[1])):
            return None
        parts = [(growth.operands[0], low)]
    else:
        axis, start, parts = growth.attributes["dimension"].value, 0, []
        for part in growth.operands:
            if not _is_zeros(part):
                parts.append((part, [start * (each == axis) for each in range(rank)]))
            start += graph.shape(part)[axis]
    return (
        parts if 2 * sum(_bytes(part) for part, _ in parts) <= _bytes(growth.results[0]) else None
    )


def _make_updates_of(growth: Any) -> bool:
    """Writes it as updates of zeros, if it can be."""
    if (parts := _filled_parts(growth)) is None:
        return False
    grown = growth.results[0]
    with ir.InsertionPoint(growth), growth.location:
        zero = graph.converted(_constant(0, ()), graph.element(grown))
        array = _repeated(zero, graph.shape(grown))
        for part, corner in parts:
            starts = [_constant(start, ()) for start in corner]
            array = stablehlo.dynamic_update_slice(array, part, starts)
    grown.replace_all_uses_with(array)
    growth.erase()
    return True


def _ending(region: Any) -> Any:
    return graph.children(region.blocks[0])[-1]


def _enclosing_loop(operation: Any) -> Any:
    while (operation := operation.parent).name != "func.func":
        if operation.name == "stablehlo.while":
            return operation
    return None


def _earlier_uses(value: Any) -> Iterator[tuple[Any, int]]:
    """The operands that hand on the array which becomes `value`, without changing it."""
    made = graph.producer(value)
    if made is None:
        loop = value.owner.owner.operation
        if loop.name == "stablehlo.while":
            yield loop, ir.BlockArgument(value).arg_number
        return
    index = ir.OpResult(value).result_number
    if made.name == "stablehlo.while":
        yield _ending(made.regions[1]), index
    elif made.name in graph.BRANCHINGS:
        yield from ((_ending(region), index) for region in made.regions)
    elif made.name == "stablehlo.reshape" or graph.call_target(made) == graph.FENCE:
        yield made, 0


class _Taker:
    def __init__(self, steps: list[Own], rows: int) -> None:
        self._calls = Calls((), False, live.Batch(0, None))
        self._calls.steps = steps
        self._rows = rows
        self._seen: set[tuple[Any, int]] = set()
        self._zeros_count = 0

    def follow(self, user: Any, index: int) -> None:
        """Goes back from that operand to where its array began, and takes what it can."""
        waiting = [(user, index)]
        while waiting:
            if (use := waiting.pop()) not in self._seen:
                self._seen.add(use)
                waiting += self._take(*use)

    def _take(self, user: Any, index: int) -> list[tuple[Any, int]]:
        value = user.operands[index]
        if _is_zeros(value):
            user.operands[index] = self._zeros(value, user)
        elif (growth := graph.made_by(value, *_GROWTHS)) is not None:
            return self._take(user, index) if _make_updates_of(growth) else []
        elif (update := graph.made_by(value, *_UPDATES)) is not None:
            return [(self._take_update(update), 0)] if len(update.results) == 1 else []
        return list(_earlier_uses(value))

    def _zeros(self, like: Any, before: Any) -> Any:
        """Each call is unlike the others, or XLA would make one and copy its result."""
        with ir.InsertionPoint(before), before.location:
            out = Operand.laid_out(graph.producer(like).clone().results[0])
        step = Own("zeros", {"out": (0, View.dense([math.prod(out.view.shape)]))}, {})
        call = self._calls.put(step, [], [out], sources.merged_location("zeros", [before]))
        self._zeros_count += 1
        config = {"step": ir.DictAttr(call.attributes["backend_config"])["step"]}
        config["which"] = ir.IntegerAttr.get(config["step"].type, self._zeros_count)
        call.attributes["backend_config"] = ir.DictAttr.get(config)
        return call.results[0]

    def _is_worthwhile(self, update: Any) -> bool:
        target = update.operands[0]
        is_scatter = update.name == "stablehlo.scatter"
        size = _bytes(update.operands[2 if is_scatter else 1])
        if not 0 < size < _bytes(target) or len(graph.shape(target)) > _MOST_RANK:
            return False
        if max(graph.shape(target)) >= 2**31:
            return False
        if is_scatter and not (_overwrites(update) and _Scatter(update, 0).is_worthwhile()):
            return False
        loop = _enclosing_loop(update)
        return (
            loop is None
            or size >= LEAST_BYTES_IN_A_LOOP
            or any(graph.call_target(each) == TARGET for each in graph.operations(loop))
        )

    def _take_update(self, update: Any) -> Any:
        """Returns what now writes the array, which is its first operand."""
        if not self._is_worthwhile(update):
            return update
        with ir.InsertionPoint(update), update.location:
            if update.name == "stablehlo.scatter":
                windows = _Scatter(update, self._rows).windows()
            else:
                windows = _of_slice(update, self._rows)
        operands = [Operand.laid_out(each) for each in (update.operands[0], *windows)]
        items, _, rank = graph.shape(windows.starts)
        target = View.dense([items, *graph.shape(update.operands[0])[-rank:]])
        views = {"target": (3, target), "starts": (1, operands[1].view)}
        step = Own("update", {**views, "values": (2, operands[2].view)}, {})
        out = Operand.laid_out(update.results[0])
        call = self._calls.put(step, operands, [out], update.location)
        call.attributes["output_operand_aliases"] = graph.first_operand_as_result()
        update.erase()
        return call


def _cache_results(main: Any, signature: Signature) -> list[int]:
    """Tokens come before the ports."""
    values = list(_ending(main.regions[0]).operands)
    first = len(values) - len(signature.result_ids)
    count = len(signature.result_ids if signature.makes_member else signature.state)
    least = LEAST_CACHE_BYTES * max(signature.rows, 1)
    return [
        index
        for index in range(first, first + count)
        if _is_plain(values[index]) and _bytes(values[index]) >= least
    ]


def _may_make_a_cache(operation: Any) -> bool:
    names = (*_UPDATES, *_GROWTHS, "broadcast_in_dim")
    return (
        operation.name.removeprefix("stablehlo.") in names
        and _is_plain(operation.results[0])
        and _bytes(operation.results[0]) >= LEAST_CACHE_BYTES
    )


def take_steps(module: Any, signature: Signature, steps: list[Own]) -> None:
    """Adds to `steps`, for which the module's calls to TARGET stand."""
    main = graph.functions(module)["main"]
    if not (results := _cache_results(main, signature)):
        return
    graph.inline_calls(module, _may_make_a_cache)
    taker = _Taker(steps, signature.rows)
    for index in results:
        taker.follow(_ending(main.regions[0]), index)
