"""Goes through a module for the regions and the loops that become straight-line code."""

from __future__ import annotations

import gc
from typing import Any

import numpy as np

from rota._xla import graph
from rota._xla.calls import Calls
from rota._xla.scalar import costs, interpreter, loops, regions, structural
from rota._xla.scalar.scope import Aim, Scope
from rota._xla.scalar.survey import Size, Survey

_MOST_REGIONS = 16  # in a block


def _open_calls(shared: Scope, parent: Any) -> None:
    """Those that are not small as a whole."""
    pending = list(graph.operations(parent))
    while pending:
        call = pending.pop()
        if call.name == "func.call" and not shared.dense.measure(call):
            function = shared.functions[graph.callee(call)]
            if shared.dense.has_small_work(function):
                added = graph.inline(call, function)
                pending += [each for op in added for each in (op, *graph.operations(op))]


def _take_regions(
    shared: Scope, found: Survey, block: Any, is_looped: bool, tried: set[Any]
) -> None:
    """Each attempt goes through the whole block, so many components are first tried as one."""

    def promising() -> list[tuple[list[Any], Size]]:
        every = regions.components(shared, found, block)
        return [c for c in every if regions.is_promising(c[1], found is shared.sparse, is_looped)]

    if len(components := promising()) > _MOST_REGIONS:
        firsts = {each.results[0] for operations, _ in components for each in operations}
        together = [op for op in graph.children(block) if op.results and op.results[0] in firsts]
        if regions.take(shared, block, together):
            return
        components = sorted(promising(), key=lambda each: -each[1].operations)[:_MOST_REGIONS]
    for operations, size in components:
        if (key := (operations[0].results[0], size)) not in tried:
            tried.add(key)
            regions.take(shared, block, operations)


def _take_block(shared: Scope, block: Any, is_sparse: bool, is_looped: bool) -> None:
    tried: set[Any] = set()
    surveys = [shared.sparse] * is_sparse + [shared.dense, shared.tiny]
    for found in surveys if costs.has_small_share(surveys[0], block) else ():
        _take_regions(shared, found, block, is_looped, tried)
    for operation in graph.children(block):
        is_loop = operation.name == "stablehlo.while"
        if is_loop and loops.take(shared, operation, is_sparse, is_looped):
            continue
        for region in operation.regions if is_loop or operation.name in graph.BRANCHINGS else ():
            _take_block(shared, region.blocks[0], is_sparse, is_looped or is_loop)


def take_all(calls: Calls, module: Any, aim: Aim) -> None:
    shared = Scope(calls, module, aim)
    main = shared.functions["main"]
    every = graph.operations(module.operation)
    is_sparse = any(structural.is_seed(each) or interpreter.interleaves(each) for each in every)
    _open_calls(shared, main)
    shared.find_statics(graph.operations(main))
    gc.disable()  # terms are many, and form no cycles
    try:
        with np.errstate(all="ignore"):
            _take_block(shared, main.regions[0].blocks[0], is_sparse, is_looped=False)
    finally:
        gc.enable()
    for value in reversed(list(shared.statics)):
        source = graph.producer(value) if value in shared.statics else None
        if source is not None and not any(list(result.uses) for result in source.results):
            shared.erase(source)
