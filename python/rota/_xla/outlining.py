"""Moves an operation into a function of its own."""

from __future__ import annotations

from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from rota._xla import graph


def _is_literal(value: Any) -> bool:
    source = graph.made_by(value, "constant", "broadcast_in_dim", "convert", "negate")
    return source is not None and all(map(_is_literal, source.operands))


def _copy(literal: Any, before: Any) -> Any:
    source = graph.producer(literal)
    operands = [_copy(operand, before) for operand in source.operands]
    copy = source.clone(ir.InsertionPoint(before)).operation
    for index, operand in enumerate(operands):
        copy.operands[index] = operand
    return copy.results[0]


def outline(module: Any, moved: Any, name: str) -> Any:
    """Returns the call that takes its place. Literals are copied in, for XLA to fold."""
    inside = [moved, *graph.operations(moved)]
    own = {result for operation in inside for result in operation.results}
    own.update(a for op in inside for region in op.regions for a in region.blocks[0].arguments)
    taken = dict.fromkeys(v for operation in inside for v in operation.operands if v not in own)
    arguments = [value for value in taken if not _is_literal(value)]
    results = [result for result in moved.results if list(result.uses)]
    # One tuple, as in XLA's own calls to a kernel: it aborts on a parameter that ends up unused.
    with ir.InsertionPoint(moved):
        packed = [stablehlo.tuple(arguments)] if arguments else []
    type_ = ir.FunctionType.get(*([value.type for value in each] for each in (packed, results)))
    with ir.InsertionPoint(module.body):
        function = func.FuncOp(name, type_, visibility="private")
    with ir.InsertionPoint(moved):
        call = func.CallOp(function, packed)
    for before, after in zip(results, call.results, strict=True):
        before.replace_all_uses_with(after)

    block = function.add_entry_block()
    with ir.InsertionPoint(block):
        local = {
            value: stablehlo.get_tuple_element(block.arguments[0], index)
            for index, value in enumerate(arguments)
        }
        moved.move_before(func.ReturnOp(results))
    local |= {value: _copy(value, moved) for value in taken if value not in local}
    for operation in inside:
        for index, value in enumerate(list(operation.operands)):
            operation.operands[index] = local.get(value, value)
    return call.operation
