"""Makes one step of attention, which reads its operands where they lie and stores no scores."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from rota._xla import attention_formulas as formulas
from rota._xla import attention_masks as masks
from rota._xla import attention_pattern as pattern
from rota._xla import attention_sources as sources
from rota._xla import graph, live
from rota._xla.attention_axes import Digit, MismatchError, Seen, has_dense_rows, refined, require
from rota._xla.attention_formulas import Formula, formula_of
from rota._xla.attention_pattern import FLOATS, Found
from rota._xla.calls import Calls, Operand
from rota._xla.products import Own
from rota._xla.sources import merged_location
from rota._xla.views import View

# The step has a fixed cost for each head, so one with fewer multiply-adds is faster in others.
LEAST_KEYS, LEAST_HEAD_WORK = 8, 1536
MOST_HEAD_WIDTH = 512  # the step's limit

_SIMPLE = {
    "func.return",
    *(f"stablehlo.{name}" for name in (*formulas.ELEMENTWISE, *sources.VIEWS, "constant", "iota")),
}
_PARTS = _SIMPLE | {
    f"stablehlo.{name}" for name in ("dot_general", "exponential", "reduce", "tanh")
}
_ONE = Digit(1, 1)


def is_candidate(operation: Any) -> bool:
    """Whether it may be the exponential of a softmax."""
    if operation.name != "stablehlo.exponential":
        return False
    powers = operation.results[0]
    return (
        graph.element(powers) in FLOATS
        and math.prod(graph.shape(powers)) >= LEAST_KEYS
        and graph.made_by(operation.operands[0], "subtract") is not None
        and any(use.owner.operation.name == "stablehlo.divide" for use in powers.uses)
    )


def open_helpers(module: Any) -> None:
    """Inlines the likes of jnp.where, tril and repeat, if the module may have attention."""
    by_name = graph.functions(module)
    inside = list(graph.operations(by_name["main"]))
    if not any(map(is_candidate, inside)):
        return
    if sum(operation.name == "stablehlo.dot_general" for operation in inside) < 2:
        return

    @functools.cache
    def is_simple(name: str, depth: int = 4) -> bool:
        return all(
            each.name in _SIMPLE
            or (each.name == "func.call" and depth > 0 and is_simple(graph.callee(each), depth - 1))
            for each in graph.operations(by_name[name])
        )

    while found := [op for op in inside if op.name == "func.call" and is_simple(graph.callee(op))]:
        for call in found:
            graph.inline(call, by_name[graph.callee(call)])
        inside = list(graph.operations(by_name["main"]))


def _sole_view(value: Any) -> Any:
    return graph.sole_user(value, "transpose") or graph.sole_user(value, "reshape")


def _result(found: Found) -> Seen:
    """After the transposes that follow, as long as they leave its columns dense."""
    best = seen = found.result
    while user := _sole_view(seen.value):
        try:
            seen = seen.after(user)
        except MismatchError:
            break
        if (view := seen.view([found.columns])) and has_dense_rows(view):
            best = seen
    return best


def _extras(
    found: Found, scale: Formula | None, rows: Sequence[Digit]
) -> tuple[dict[str, Formula], str]:
    """The step's optional operands, and its masking."""
    scores, keys = found.scores, found.keys
    lengths = [
        each
        for each in found.kept
        if each.kind == "end" and not any(formulas.varies(each.formula, row) for row in rows)
    ]
    dropped = [each for each in found.kept if each not in lengths]
    require(not (dropped and scores.fill))
    bias = None
    if scores.biases:
        bias = formulas.combined("add", list(map(formula_of, scores.biases)), "f32")
        bias = pattern.times(scores.bias_scale, "multiply", bias) if scores.bias_scale else bias
    given = {"scale": scale, "cap": scores.cap, "bias": bias, "fill": scores.fill}
    made = {key: formulas.converted(each, "f32") for key, each in given.items() if each}
    made |= masks.operands(dropped or scores.conditions, keys)
    if lengths:
        made["lengths"] = masks.operands(lengths, keys)["ends"]
    return made, "drop" if dropped else scores.masking


class _Axes(NamedTuple):
    heads: list[Digit]
    rows: list[Digit]  # two, of which masks vary with the first
    keys: list[Digit]  # the parts of one axis


def _digits(found: Found, operands: Sequence[Formula]) -> list[Digit]:
    cuts = (digit for operand in operands for digit in formulas.digits_of(operand))
    return refined([found.keys, *cuts], found.whole)


def _choose_axes(found: Found, operands: dict[str, Formula]) -> _Axes:
    """A cache's own axes are kept apart and in its order, so that a table can replace the first."""
    key, value = operands["key"], operands["value"]
    assert isinstance(key, Seen) and isinstance(value, Seen)
    stored = [run for runs in (*key.by_axis(), *value.by_axis()) for run in runs]
    digits = _digits(found, [*operands.values(), formulas.Counter(tuple(stored), "i32")])
    others = [digit for digit in digits if not digit.overlaps(found.keys)]

    def count_varying(digit: Digit, *names: str) -> int:
        return sum(formulas.varies(operands[name], digit) for name in names if name in operands)

    rows = [digit for digit in others if not count_varying(digit, "key", "value", "lengths")]
    rows = sorted(rows, key=lambda digit: -digit.size)[:2]
    rows.sort(key=lambda digit: -count_varying(digit, "starts", "ends", "mask"))
    heads = [digit for digit in others if digit not in rows]
    strides = {digit: (key.view([digit]) or View((), (0,))).strides[0] for digit in heads}
    heads.sort(key=lambda digit: -strides[digit])
    return _Axes(heads, [*rows, _ONE, _ONE][:2], [d for d in digits if d not in others])


def _operand(name: str, formula: Formula, found: Found, axes: _Axes) -> tuple[Seen, View]:
    """In place if the step can read it there. Otherwise XLA computes it, without its repeats."""
    leading = {"cap": [], "fill": [], "lengths": axes.heads, "key": axes.heads, "value": axes.heads}
    outer = leading.get(name, axes.heads + axes.rows)
    last, parts = [], []
    if name in ("key", "value", "bias", "mask"):
        last, parts = [found.keys], list(axes.keys)
    if name in ("query", "key", "value"):
        last.append(found.columns if name == "value" else found.terms)
        parts += refined(formulas.digits_of(formula), last[-1])
    if isinstance(formula, Seen) and (view := formula.view(outer + last)):
        needs_dense_rows = name in ("query", "bias", "mask")
        if not needs_dense_rows or has_dense_rows(view):
            return formula, view
    seen = formulas.computed(formula, [d for d in outer if formulas.varies(formula, d)] + parts)
    view = seen.view(outer + last)
    assert view is not None
    return seen, view


def _out(found: Found, result: Seen, axes: _Axes) -> tuple[Operand, View]:
    """The result in a layout with dense columns, and the step's view of that."""
    columns = found.columns
    along = [any(run.digit.overlaps(columns) for run in runs) for runs in result.by_axis()]
    out = Operand.laid_out(result.value)
    if columns.size > 1 and result.view([columns]) != View((columns.size,), (1,)):
        out = Operand.with_last(result.value, [axis for axis, has in enumerate(along) if has])
    view = result.moved(result.value, out.view.strides).view([*axes.heads, *axes.rows, columns])
    if view is None:
        raise MismatchError
    return out, view


def _in_dot_axes(found: Found, step_out: Seen) -> View:
    """Where each axis of the second dot's result starts in the step's, or a stride of 0."""
    strides = []
    for runs in found.result.by_axis():
        view = step_out.view([runs[0].digit]) if len(runs) == 1 else None
        strides.append(view.strides[0] if view else 0)
    return View(graph.shape(found.result.value), tuple(strides))


def _widened(value: Any) -> Any:
    """An f32 copy, from which the value's users now get it."""
    if graph.element(value) == "f32":
        return value
    source = graph.producer(value)
    with ir.InsertionPoint(source), source.location:
        wide = graph.converted(value, "f32")
        narrow = graph.converted(wide, graph.element(value))
    graph.producer(narrow).move_after(source)
    graph.producer(wide).move_after(source)
    value.replace_all_uses_except(narrow, graph.producer(wide))
    return wide


def _erase_unused(operation: Any) -> None:
    """And what only it used. Or the parts would count as users of what the step reads."""
    waiting = {operation: None}
    while waiting:
        last, _ = waiting.popitem()
        if last.name in _PARTS and not any(list(result.uses) for result in last.results):
            waiting |= dict.fromkeys(filter(None, map(graph.producer, last.operands)))
            last.erase()


def _shared_by_key(found: Found) -> list[Digit]:
    digits = _digits(found, [found.query, found.key])
    return [digit for digit in digits if not formulas.varies(found.key, digit)]


def _is_worthwhile(found: Found) -> bool:
    widths = found.terms.size, found.columns.size
    work = math.prod(row.size for row in _shared_by_key(found)) * found.keys.size * sum(widths)
    is_large = found.keys.size >= LEAST_KEYS and work >= LEAST_HEAD_WORK
    return is_large and max(widths) <= MOST_HEAD_WIDTH


def _inputs(calls: Calls, found: Found, origins: sources.Sources) -> tuple[dict[str, Formula], str]:
    """All that the step reads, and its masking."""
    query = origins.follow(found.query, "query")
    key, value = origins.follow(found.key, "key"), origins.follow(found.value, "value")
    for each in (key.value, value.value):
        require(calls.is_constant(each) or not sources.comes_from_weights(calls, each))
    extras, masking = _extras(found, origins.scale, _shared_by_key(found))
    return {"query": formulas.converted(query, "f32"), "key": key, "value": value} | extras, masking


def _take(calls: Calls, found: Found) -> None:
    require(_is_worthwhile(found))
    result = _result(found)
    last = graph.producer(result.value)
    origins = sources.Sources(found, last)
    inputs, masking = _inputs(calls, found, origins)
    axes = _choose_axes(found, {**inputs, "out": result})
    out, out_view = _out(found, result, axes)
    with ir.InsertionPoint(last), last.location:
        read = {name: _operand(name, each, found, axes) for name, each in inputs.items()}
    places = {name: (index, view) for index, (name, (_, view)) in enumerate(read.items())}
    step = Own("attention", {**places, "out": (len(read), out_view)}, {"masking": masking})
    in_dot = _in_dot_axes(found, result.moved(result.value, out.view.strides))
    step = live.mark_attention(step, graph.producer(found.result.value), in_dot, calls.batch)
    operands = [Operand.laid_out(seen.value) for seen, _ in read.values()]
    out = dataclasses.replace(out, value=_widened(out.value))
    call = calls.put(
        step, operands, [out], merged_location("attention", [graph.producer(found.result.value)])
    )
    _erase_unused(graph.producer(out.value))
    origins.hand_over(call)


def take_all(calls: Calls, main: Any) -> None:
    for operation in list(filter(is_candidate, graph.operations(main))):
        if not graph.is_inside_a_kernel(operation):
            with contextlib.suppress(MismatchError):
                _take(calls, pattern.find(operation))
