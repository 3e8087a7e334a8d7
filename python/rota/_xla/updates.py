"""Keeps small updates of a large state in place.

XLA would fuse a read of the old array, or a second copy of the update, into some later kernel. The
old array must then outlive the update, which costs two copies of all of it. Fences prevent that:
calls that XLA cannot see through, whose results are their operands' memory, and which do nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph
from rota._xla.calls import register_target

# Copying fewer elements costs less than the fusion that a fence gives up.
LEAST_FENCED_ELEMENTS = 4096

_UPDATES = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")
_READS = ("stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.gather")


def _size(value: Any) -> int:
    return math.prod(graph.shape(value))


def _touches_part(operation: Any) -> bool:
    return operation.name in (*_UPDATES, *_READS) and (
        _size(operation.operands[0]) >= LEAST_FENCED_ELEMENTS
    )


def _fence(values: Sequence[Any], before: Any) -> Any:
    """A call whose result is the first value, once all of them have been computed."""
    register_target(graph.FENCE)
    return ir.Operation.create(
        "stablehlo.custom_call",
        results=[values[0].type],
        operands=list(values),
        attributes={
            "call_target_name": ir.StringAttr.get(graph.FENCE),
            "api_version": ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 4),
            "output_operand_aliases": graph.first_operand_as_result(),
        },
        loc=before.location,
        ip=ir.InsertionPoint(before),
    )


def pin(value: Any) -> Any:
    """Has the value computed once, into memory. Returns what now stands for it."""
    source = graph.producer(value)
    fence = _fence([value], source)
    fence.move_after(source)
    value.replace_all_uses_except(fence.results[0], fence)
    return fence.results[0]


def _hoist(read: Any, update: Any) -> bool:
    """Moves `read` ahead of `update`, with what it is computed from, if that can be done."""
    if read.block != update.block:
        return False
    later = list(
        itertools.dropwhile(
            lambda operation: operation != update,
            (view.operation for view in update.block.operations),
        )
    )
    needed, moved = {read}, []
    for operation in reversed(later):
        if operation in needed:
            if len(operation.regions) > 0 or operation == update:  # a region has hidden operands
                return False
            moved.append(operation)
            needed.update(map(graph.producer, operation.operands))
    for operation in reversed(moved):
        operation.move_before(update)
    return True


def _index_leading_axes(scatter: Any) -> None:
    """JAX 0.9's XLA transposes the whole array, there and back, unless the indexed axes are its
    first. So an axis that is taken whole, as in `.at[:, i]`, is given the index 0."""
    numbers = stablehlo.ScatterDimensionNumbers(scatter.attributes["scatter_dimension_numbers"])
    indexed = list(numbers.scattered_dims_to_operand_dims)
    axes = [a for a in range(max(indexed, default=-1) + 1) if a not in numbers.input_batching_dims]
    indices = scatter.operands[1]
    outer = list(graph.shape(indices)[:-1])
    if axes == indexed or len(scatter.results) > 1 or numbers.index_vector_dim != len(outer):
        return
    element = ir.RankedTensorType(indices.type).element_type
    column = ir.RankedTensorType.get([*outer, 1], element, loc=scatter.location)

    def index_of(axis: int) -> Any:
        if axis not in indexed:
            zero = ir.IntegerAttr.get(element, 0)
            return stablehlo.constant(ir.DenseElementsAttr.get_splat(column, zero))
        at = indexed.index(axis)
        starts, strides = [0] * len(outer) + [at], [1] * (len(outer) + 1)
        return stablehlo.slice(indices, starts, [*outer, at + 1], strides)

    with ir.InsertionPoint(scatter), scatter.location:
        scatter.operands[1] = stablehlo.concatenate(list(map(index_of, axes)), len(outer))
    scatter.attributes["indices_are_sorted"] = ir.BoolAttr.get(False)
    scatter.attributes["scatter_dimension_numbers"] = stablehlo.ScatterDimensionNumbers.get(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.input_batching_dims,
        numbers.scatter_indices_batching_dims,
        axes,
        numbers.index_vector_dim,
    )


def fence_updates(module: Any, state_count: int) -> None:
    if state_count == 0:
        return
    main = graph.functions(module)["main"]
    block = main.regions[0].blocks[0]
    arrays = [argument for argument in block.arguments if str(argument.type) != graph.TOKEN]
    current = {array for array in arrays[:state_count] if _size(array) >= LEAST_FENCED_ELEMENTS}
    if not current:
        return
    graph.inline_calls(module, _touches_part)
    for update in graph.children(block):
        if update.name not in _UPDATES or (old := update.operands[0]) not in current:
            continue
        if update.name == "stablehlo.scatter":
            _index_leading_axes(update)
        users = dict.fromkeys(use.owner.operation for use in old.uses)
        reads = [user for user in users if user.name in _READS and list(user.results[0].uses)]
        if parts := [pin(read.results[0]) for read in reads if _hoist(read, update)]:
            update.operands[0] = _fence([old, *parts], update).results[0]
        current.add(pin(update.results[0]))


def pin_new_parts(module: Any) -> None:
    """Has what each update writes computed before it, so that it reads nothing of the old array."""
    graph.inline_calls(module, lambda operation: operation.name in _UPDATES)
    for update in list(graph.operations(graph.functions(module)["main"])):
        if update.name not in _UPDATES or graph.is_inside_a_kernel(update):
            continue
        count = len(update.results)
        places = range(count + 1, 2 * count + 1) if update.name == "stablehlo.scatter" else [1]
        for place in places:
            update.operands[place] = _fence([update.operands[place]], update).results[0]


def _overwrites_what_it_reads(computation: Any) -> bool:
    # Newer XLA keeps the computation in an id's high bits, and leaves them out of operands.
    by_id = {each.id & 0xFFFFFFFF: each for each in computation.instructions}

    def source(id_: int) -> int:
        """Before any bitcasts."""
        while (instruction := by_id[id_ & 0xFFFFFFFF]).opcode == "bitcast":
            id_ = instruction.operand_ids[0]
        return int(instruction.id)

    update = by_id[source(computation.root_id) & 0xFFFFFFFF]
    if update.opcode != "dynamic-update-slice":
        return False
    ends = (computation.root_id, update.operand_ids[0])
    users = (each for each in computation.instructions if each.opcode != "bitcast")
    reads = [source(id_) for user in users for id_ in user.operand_ids]
    return (
        any(by_id[id_ & 0xFFFFFFFF].opcode == "bitcast" for id_ in ends)
        and reads.count(source(update.operand_ids[0])) > 1
    )


def has_unsafe_kernel(compiled: Any) -> bool:
    """Whether a kernel of XLA's module may overwrite part of an array that it has yet to read.
    XLA guards against that, but does not see the array through a bitcast."""
    fused = {
        each.called_computation_ids[0]
        for computation in compiled.computations
        for each in computation.instructions
        if each.opcode == "fusion"
    }
    return any(
        _overwrites_what_it_reads(each) for each in compiled.computations if each.id in fused
    )
