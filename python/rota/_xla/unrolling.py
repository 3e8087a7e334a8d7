"""Unrolls short loops over large arrays of integers, such as JAX's random bits.

Each turn of such a loop reads and writes all of its arrays, and then copies them. Unrolled, XLA
fuses the turns into one kernel that keeps each element in a register.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jaxlib.mlir import ir

from rota._xla import graph, updates

MOST_TURNS = 24
MOST_OPERATIONS = 2000  # once unrolled
# Smaller arrays stay in the cache, and are not worth the time to compile.
LEAST_ELEMENTS = 2048

_FUSIBLE = {
    "add", "and", "broadcast_in_dim", "clamp", "compare", "constant", "convert", "divide",
    "maximum", "minimum", "multiply", "negate", "not", "or", "remainder", "reshape", "return",
    "select", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "slice",
    "subtract", "xor",
}  # fmt: skip


def _integer(value: Any) -> int | None:
    constant = graph.made_by(value, "constant")
    if constant is None or graph.shape(value) or graph.element(value) not in ("i32", "i64"):
        return None
    return int(ir.DenseIntElementsAttr(constant.attributes["value"])[0])


def turns(loop: Any) -> int | None:
    """If it counts up by ones from one constant to another, as a scan does."""
    test, body = (region.blocks[0] for region in loop.regions)
    less = graph.made_by(graph.children(test)[-1].operands[0], "compare")
    if less is None or graph.direction(less) != "LT":
        return None
    if less.operands[0] not in list(test.arguments):
        return None
    index = ir.BlockArgument(less.operands[0]).arg_number
    step = graph.made_by(graph.children(body)[-1].operands[index], "add")
    if step is None or step.operands[0] != body.arguments[index] or _integer(step.operands[1]) != 1:
        return None
    first, end = _integer(loop.operands[index]), _integer(less.operands[1])
    return None if first is None or end is None else end - first


def _within(parent: Any, functions: Mapping[str, Any], depth: int = 8) -> Iterator[str]:
    for operation in graph.operations(parent):
        if operation.name == "func.call" and depth > 0:
            yield from _within(functions[graph.callee(operation)], functions, depth - 1)
        else:
            yield operation.name.partition(".")[2]


def _changed(loop: Any) -> list[Any]:
    body = loop.regions[1].blocks[0]
    pairs = zip(body.arguments, graph.children(body)[-1].operands, strict=True)
    return [before for before, after in pairs if before != after]


def _is_large(value: Any) -> bool:
    return math.prod(graph.shape(value)) >= LEAST_ELEMENTS


def _gains(loop: Any, functions: Mapping[str, Any]) -> bool:
    if loop.name != "stablehlo.while" or not 1 <= (count := turns(loop) or 0) <= MOST_TURNS:
        return False
    changed = _changed(loop)
    if not all(
        isinstance(each.type, ir.RankedTensorType) and graph.dtype(each).kind in "iu"
        for each in changed
    ):
        return False
    if not any(map(_is_large, changed)) or graph.is_inside_a_kernel(loop):
        return False
    names = list(_within(loop, functions))
    return count * len(names) <= MOST_OPERATIONS and _FUSIBLE.issuperset(names)


def _unroll(loop: Any) -> list[Any]:
    """Returns what stands for the loop's results."""
    values = list(loop.operands)
    for _ in range(turns(loop) or 0):
        copy = loop.clone(ir.InsertionPoint(loop)).operation
        block = copy.regions[1].blocks[0]
        for argument, value in zip(block.arguments, values, strict=True):
            argument.replace_all_uses_with(value)
        *body, ending = graph.children(block)
        for operation in body:
            operation.move_before(copy)
        values = list(ending.operands)
        copy.erase()
    for result, value in zip(loop.results, values, strict=True):
        result.replace_all_uses_with(value)
    loop.erase()
    return values


def _pin(results: list[Any]) -> None:
    """XLA takes integer work to be free, and would repeat all the turns in every user. A kernel
    has one result, so where two are only combined, it is their combination that is stored."""
    users = list({use.owner.operation for each in results for use in each.uses})
    is_joined = [user.name for user in users] == ["stablehlo.xor"]
    for each in users[0].results if is_joined else results:
        updates.pin(each)


def unroll_short_loops(module: Any) -> None:
    functions = graph.functions(module)
    if not any(_gains(each, functions) for each in graph.operations(module.operation)):
        return
    graph.inline_calls(module, lambda each: _gains(each, functions))
    for loop in [each for each in graph.operations(functions["main"]) if _gains(each, functions)]:
        stored = [
            before.arg_number
            for before in _changed(loop)
            if _is_large(before) and list(loop.results[before.arg_number].uses)
        ]
        values = _unroll(loop)
        _pin([values[index] for index in stored if graph.producer(values[index]) is not None])
