"""Takes what Rota runs itself out of a module before XLA sees it. Each becomes an opaque call."""

from __future__ import annotations

from typing import Any

from rota._manifest import Signature
from rota._xla import (
    attention,
    complex_dots,
    concatenations,
    convolutions,
    coordinates,
    cumulative,
    dots,
    elementary,
    extremes,
    gathers,
    graph,
    integer_reductions,
    live,
    lookups,
    odd_dots,
    pooling,
    pooling_gradient,
    request_axis,
    softmax,
    transposes,
)
from rota._xla.calls import TARGET, Calls, register_target
from rota._xla.fusion import steps as fusions
from rota._xla.products import Own
from rota._xla.scalar import steps as straight_line
from rota._xla.scalar.scope import Aim

# What may become a step. Any function that holds one is inlined.
_CANDIDATES = (
    attention.is_candidate,
    softmax.is_candidate,
    dots.is_candidate,
    convolutions.is_candidate,
    pooling.is_candidate,
    pooling_gradient.is_candidate,
    lookups.is_candidate,
    gathers.is_candidate,
    fusions.is_candidate,
    odd_dots.is_candidate,
    cumulative.is_candidate,
    elementary.is_candidate,
    transposes.is_candidate,
    concatenations.is_candidate,
    coordinates.is_candidate,
    extremes.is_candidate,
    integer_reductions.is_candidate,
)


def _batch(module: Any, signature: Signature, count: int) -> live.Batch:
    """Tokens come before the ports, among `count` arguments."""
    if not signature.rows:
        return live.Batch(0, None)
    shared = signature.shared_inputs + len(signature.weights)
    stacked = len(signature.parameter_ids) - shared
    axes = [*[None] * (count - stacked - shared), *[0] * stacked, *[None] * shared]
    return live.Batch(signature.rows, request_axis.find_axes(module, axes, signature.rows))


def _may_be_taken(operation: Any) -> bool:
    return any(is_candidate(operation) for is_candidate in _CANDIDATES)


def _take_each(calls: Calls, main: Any, *kinds: Any) -> None:
    found = [(kind, op) for op in graph.operations(main) for kind in kinds if kind.is_candidate(op)]
    for kind, operation in found:
        if not graph.is_inside_a_kernel(operation):
            kind.take(calls, operation)


def take_steps(module: Any, signature: Signature, aim: Aim | None) -> list[Own]:
    """Returns the steps that the module's new calls to TARGET stand for. Without `aim`, none
    is straight-line code."""
    register_target(TARGET)
    if has_candidates := any(map(_may_be_taken, graph.operations(module.operation))):
        graph.inline_calls(module, _may_be_taken)
        attention.open_helpers(module)
    main = graph.functions(module)["main"]
    arguments = list(main.regions[0].blocks[0].arguments)
    weights = arguments[len(arguments) - len(signature.weights) :]
    calls = Calls(weights, signature.is_batched, _batch(module, signature, len(arguments)))
    if has_candidates:
        # These go first, while the dots that read them still say where their padding is.
        attention.take_all(calls, main)
        softmax.take_all(calls, main)
    if aim:
        straight_line.take_all(calls, module, aim)
    if not has_candidates:
        return calls.steps
    odd_dots.restate_all(calls, main)
    _take_each(calls, main, complex_dots)
    _take_each(calls, main, dots, convolutions)
    _take_each(calls, main, cumulative, elementary)
    pooling.take_all(calls, main)
    pooling_gradient.rewrite_all(main)
    lookups.take_all(calls, main)
    _take_each(calls, main, gathers)
    _take_each(calls, main, transposes)
    extremes.take_stored(calls, main)
    fusions.take_all(calls, module, main)
    extremes.take_rest(calls, main)
    _take_each(calls, main, concatenations, coordinates, integer_reductions)
    return calls.steps
