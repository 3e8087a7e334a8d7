"""What is special to a frames program: how `advance` and `part` are called and declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rota._errors import ExportError
from rota._jax import sizes
from rota._jax.arguments import Arguments
from rota._jax.planning import Plan, Source
from rota._jax.tracing import Body, Shared, trace
from rota._manifest import Json, objects_in
from rota._report import reporting_trace_errors
from rota._trees import LEAF


def _source(name: str, body: Body, arguments: Arguments, shared: Shared) -> Source:
    fixed = sizes.read(None, None, arguments)
    return Source(
        name, "", lambda inputs: (trace(body, shared, inputs, name=name),), arguments.inputs, fixed
    )


def sources(
    advance: Callable[..., Any], part: Callable[..., Any], example_input: Any, shared: Shared
) -> list[Source]:
    if not shared.state.ports:
        raise ExportError("the state must hold at least one array, since parts are drawn from it")
    given = Arguments(advance, [example_input], {}, len(shared.leading))
    index = Arguments(lambda index: None, [np.int32(0)], {}, 0)

    def advancing(params: Any, state: Any, _: None, values: Any) -> tuple[Any, None, None]:
        with reporting_trace_errors(f"trace {shared.describe_call('advance', 'input')}"):
            return advance(*shared.select(params, state), *given.spread(values)[0]), None, None

    def drawing(params: Any, state: Any, _: None, values: Any) -> tuple[Any, None, Any]:
        with reporting_trace_errors(f"trace {shared.describe_call('part', 'index')}"):
            drawn = part(*shared.select(params, state), *values)
        if not jax.tree.leaves(drawn):
            raise ExportError("part must return its part of the frame, and it returns no arrays")
        return state, None, drawn

    return [_source("advance", advancing, given, shared), _source("part", drawing, index, shared)]


def entries(advancing: Json, drawing: Json) -> list[Json]:
    if any(step.get("op") == "counter" for step in objects_in(drawing)):
        raise ExportError(
            "part must depend only on the state and its index, and lax.rng_uniform differs from "
            "call to call. Keep a key in the state"
        )
    # The loader knows that `advance` has no outputs, and that `part` only reads.
    return [
        {**{key: advancing[key] for key in advancing if key != "outputs"}, "name": "advance"},
        {**{key: drawing[key] for key in drawing if key != "read_only"}, "name": "part"},
    ]


def trees(advance: Plan, part: Plan, shared: Shared) -> Json:
    arguments, result = advance.source.examples.structure, part.traces[0].result
    return {
        "arguments": arguments,
        "result": result,
        "state": {
            "kind": "dict",
            "keys": ["state", "frame_number"],
            "children": [shared.state.structure, LEAF],
        },
        "entries": {"advance": {"arguments": arguments}, "part": {"result": result}},
    }
