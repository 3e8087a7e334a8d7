"""Export, from start to end: trace, lower, compile, assemble, check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from rota import _manifest
from rota._errors import ExportError
from rota._jax import artifacts, batching, frames, selfcheck
from rota._jax.iteration import trace_iteration
from rota._jax.lowering import Function, Options, reporting_trace_errors
from rota._jax.tracing import Traced
from rota._manifest import Assembler, declare
from rota._xla import client

MOST_STEPS = 2**63 - 1


def _require_callable(fn: Any, what: str) -> None:
    if not callable(fn):
        raise ExportError(f"expected {what}, got {type(fn).__name__}")


def _exporting(options: Options) -> Any:
    if options.check:
        client.start_jax()
    return jax.default_device(jax.devices("cpu")[0])


def _check_place(options: Options, has_parts: bool) -> None:
    place = options.place
    if place is None:
        return
    if not isinstance(place, str) or place not in ("pin", "split"):
        raise ExportError(f'place= must be "pin" or "split", not {place!r:.60}')
    if has_parts:
        return
    if place == "split":
        raise ExportError('place="split" shares out the parts of a frame: use export_frames')
    if not jax.tree.leaves(options.state):
        raise ExportError('place="pin" keeps state on one machine, so it goes with state=')


def _assemble_plain(function: Function, options: Options) -> bytes:
    traced = function.traced
    initial_state = traced.initial_state()
    return _manifest.assemble(
        function.compile(options),
        function.weights,
        initial_state,
        python=traced.trees,
        **options.state_keys(),
    )


def _assemble_batched(function: Function, sizes: list[int], options: Options) -> bytes:
    assembler = Assembler()
    # A call of one request has an entry even if 1 is not among the sizes.
    entries = batching.entries(assembler, "main", function, sorted({1, *sizes}), options)
    return assembler.finish(
        entries, batch=sizes, invariant=bool(options.invariant), python=function.traced.trees
    )


def export_artifact_to_bytes(
    exported: jax.export.Exported, args: Sequence[Any], options: Options
) -> bytes:
    """With no examples, it is for the artifact's own shapes."""
    has_state = options.state is not None
    kwargs: dict[str, Any] = {}
    if not args:
        args, kwargs = artifacts.own_arguments(exported)
        args = args[has_state:]
    fn = artifacts.as_function(exported, len(args) + has_state)
    with jax.enable_x64(jax.enable_x64.value or artifacts.needs_x64(exported)):
        return export_to_bytes(fn, args, options, kwargs)


def export_to_bytes(
    fn: Callable[..., Any],
    args: Sequence[Any],
    options: Options,
    kwargs: dict[str, Any] | None = None,
) -> bytes:
    _require_callable(fn, "a function to export")
    if options.in_place and options.state is None:
        raise ExportError("in_place=True goes with state=")
    if options.batch is not None and options.state is not None:
        raise ExportError(
            "batch= cannot go with state=, which calls use in turn. "
            "For state that each request has to itself, use export_iterative"
        )
    if options.invariant and options.batch is None:
        raise ExportError("invariant=True goes with batch=")
    _check_place(options, has_parts=False)
    sizes = [] if options.batch is None else batching.read_sizes(options.batch)
    with _exporting(options):
        with reporting_trace_errors():
            function = Function(Traced(fn, args, kwargs or {}, options.state))
        contents = (
            _assemble_batched(function, sizes, options)
            if sizes
            else _assemble_plain(function, options)
        )
        if options.check:
            selfcheck.check(contents, function.traced, sizes)
        return contents


def export_iterative_to_bytes(
    begin: Callable[..., Any],
    step: Callable[..., Any],
    args: Sequence[Any],
    max_steps: int,
    options: Options,
) -> bytes:
    _require_callable(begin, "a function for begin")
    _require_callable(step, "a function for step")
    sizes = batching.read_sizes(options.batch)
    if not batching.is_count(max_steps, MOST_STEPS):
        raise ExportError(
            f"max_steps= must be a whole number from 1 to 2^63 - 1, not {max_steps!r}"
        )
    with _exporting(options):
        with reporting_trace_errors():
            first, each = map(Function, trace_iteration(begin, step, args))
        member = each.traced.state
        assembler = Assembler()
        into_member = {f"o{index}": f"s{index}" for index in range(len(member))}
        beginning = {
            "name": "begin",
            "inputs": declare("i", first.traced.inputs),
            **assembler.add(first.compile(options, rows=1), first.weights, "begin/", into_member),
        }
        contents = assembler.finish(
            [beginning, *batching.entries(assembler, "step", each, sizes, options)],
            batch=sizes,
            invariant=bool(options.invariant),
            member=declare("s", member),
            max_steps=int(max_steps),
            python={
                "arguments": first.traced.trees["arguments"],
                "result": each.traced.trees["result"],
            },
        )
        if options.check:
            selfcheck.check_iteration(contents, first.traced, each.traced, sizes)
        return contents


def export_frames_to_bytes(
    advance: Callable[..., Any],
    part: Callable[..., Any],
    example_input: Any,
    parts: int,
    options: Options,
) -> bytes:
    _require_callable(advance, "a function for advance")
    _require_callable(part, "a function for part")
    if not batching.is_count(parts, frames.MOST_PARTS):
        raise ExportError(
            f"parts= must be a whole number from 1 to {frames.MOST_PARTS}, not {parts!r:.60}"
        )
    _check_place(options, has_parts=True)
    with _exporting(options):
        with reporting_trace_errors():
            traced = frames.trace_frames(advance, part, options.state, example_input)
            advancing, drawing = map(Function, traced)
        contents = frames.assemble(advancing, drawing, int(parts), options)
        if options.check:
            selfcheck.check_frames(contents, advancing.traced, drawing.traced, int(parts))
        return contents
