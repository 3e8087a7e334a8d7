"""Finds an operand that is only small values, widened and perhaps scaled. A step that reads the
values themselves then widens them in registers."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rota._xla import graph
from rota._xla.calls import Operand
from rota._xla.nested_views import NestedView
from rota._xla.products import Own
from rota._xla.views import View

# Scales that change more often than this along a sum are better applied by XLA.
LEAST_BLOCK = 4

HALF_FLOATS = ("bf16", "f16")
_FLOATS = (*HALF_FLOATS, "f32")
_INTEGERS = ("i16", "i32", *_FLOATS)
# For each small type, those that hold all its values.
_WIDER = {
    "bf16": ("f32",),
    "f16": ("f32",),
    "i4": ("i8", *_INTEGERS),
    "i8": _INTEGERS,
    "ui8": ("ui16", "ui32", *_INTEGERS),
}
_FLIPS = {"i4": 0x88, "i8": 0x80}
_FORMATS = {("i4", False): "int4", ("i4", True): "excess8", ("i8", True): "excess128"}
_ROUNDS_LATE = ("add", "subtract", "multiply", "divide")


class Part(NamedTuple):
    """A view of a value. If the element is i4, the value is bytes and the view counts nibbles."""

    value: Any
    element: str
    view: NestedView
    is_flipped: bool = False  # each element's highest bit is stored inverted


def _rearranged(operation: Any, part: Part) -> Part | None:
    view = graph.rearranged(operation, part.view)
    return view and part._replace(view=view)


def _is_exact(conversion: Any) -> bool:
    """jit does not round the result of arithmetic in bf16 if it is widened at once."""
    (operand,), before = conversion.operands, graph.element(conversion.operands[0])
    after = graph.element(conversion.results[0])
    if before == "bf16" and graph.made_by(operand, *_ROUNDS_LATE):
        return False
    return after == before or after in _WIDER.get(before, ())


def _decoded(bitcast: Any) -> Part | None:
    """Bytes that are read as another small type, perhaps after an XOR that makes them signed."""
    (value,), element = bitcast.operands, graph.element(bitcast.results[0])
    flipping = graph.made_by(value, "xor")
    is_flipped = bool(flipping) and graph.byte(flipping.operands[1]) == _FLIPS.get(element, -1)
    inner = part_of(flipping.operands[0] if is_flipped else value)
    is_bytes = inner.element == graph.element(value) in ("i8", "ui8") and not inner.is_flipped
    if not is_bytes or not (element == "i4" or is_flipped):
        return None
    view = inner.view.in_nibbles() if element == "i4" else inner.view
    return Part(inner.value, element, view, is_flipped)


def part_of(value: Any) -> Part:
    """Sees through rearrangements, and conversions that change no value."""
    value, found = graph.unselected(value), None
    if (operation := graph.made_by(value, "convert")) and _is_exact(operation):
        found = part_of(operation.operands[0])
    elif operation := graph.made_by(value, *graph.REARRANGEMENTS):
        inner = part_of(operation.operands[0])
        if operation.name != "stablehlo.slice" or graph.is_stored(inner.value):
            found = _rearranged(operation, inner)
    elif operation := graph.made_by(value, "bitcast_convert"):
        found = _decoded(operation)
    return found or Part(value, graph.element(value), NestedView.dense(graph.shape(value)))


@dataclasses.dataclass(frozen=True)
class Widened:
    """`(values - zeros) * scales`, or `values * scales + offsets`."""

    values: Part
    others: dict[str, Part] = dataclasses.field(default_factory=dict)  # by their manifest keys
    rounding: str | None = None  # the type that this is then rounded to

    @property
    def is_small(self) -> bool:
        """Whether a step of f32 has a format for it."""
        return self.values.element in ("i4", "i8", *HALF_FLOATS)

    @property
    def options(self) -> dict[str, str]:
        name = _FORMATS.get((self.values.element, self.values.is_flipped))
        named = {"format": name, "round_b": self.rounding}
        return {key: value for key, value in named.items() if value}

    def rearranged(self, operation: Any) -> Widened | None:
        values = _rearranged(operation, self.values)
        others = {k: new for k, p in self.others.items() if (new := _rearranged(operation, p))}
        return (
            Widened(values, others, self.rounding)
            if values and len(others) == len(self.others)
            else None
        )

    def combined(self, name: str, other: Part) -> Widened | None:
        key = {
            ("subtract", ()): "zeros",
            ("multiply", ()): "scales",
            ("multiply", ("zeros",)): "scales",
            ("add", ("scales",)): "offsets",
        }.get((name, tuple(self.others)))
        is_compact = other.view.distinct * LEAST_BLOCK <= self.values.view.distinct
        if key is None or other.element not in _FLOATS or not is_compact or self.rounding:
            return None
        return Widened(self.values, {**self.others, key: other})


def _scaled(value: Any, precisions: Collection[str], depth: int) -> Widened | None:
    value = graph.unselected(value)
    operation = graph.producer(value)
    if operation is None:
        return None
    name = operation.name.removeprefix("stablehlo.")
    if (element := graph.element(value)) not in precisions:
        is_rounding = name == "convert" and element in HALF_FLOATS
        inner = _scaled(operation.operands[0], ["f32"], depth) if is_rounding else None
        return None if not inner or inner.rounding else dataclasses.replace(inner, rounding=element)
    if name == "convert" or name in graph.REARRANGEMENTS:
        inner = _scaled(operation.operands[0], precisions, depth)
        return inner if name == "convert" or inner is None else inner.rearranged(operation)
    if name not in ("add", "subtract", "multiply") or depth == 0:
        return None
    left, right = operation.operands
    for main, other in [(left, right), (right, left)][: 1 if name == "subtract" else 2]:
        inner = _scaled(main, precisions, depth - 1) or Widened(part_of(main))
        if found := inner.combined(name, part_of(other)):
            return found
    return None


def find(value: Any, result: str) -> Widened:
    """The value as small values, if it is that. A step rounds a scaled value at most once, so
    the arithmetic must be in f32, or in the type that the step's `result` is rounded to anyway."""
    found = _scaled(value, ("f32", result), depth=2)
    return found if found and found.is_small else Widened(part_of(value))


class Blocks(NamedTuple):
    """Widened values as a step's `b`. The views have the operand's own axes, but those of `beside`
    leave out the sum, along which there are `number` blocks."""

    source: Widened
    values: View
    beside: dict[str, View]
    number: int
    strides: dict[str, int]  # from one block to the next

    @property
    def operands(self) -> list[Operand]:
        """The buffers of `beside`."""
        return [Operand.laid_out(part.value) for part in self.source.others.values()]

    def applied(self, step: Own) -> Own:
        """Finishes a step that was made from the views."""
        operands, options = dict(step.operands), step.options | self.source.options
        for key, stride in self.strides.items():
            index, view = operands[key]
            shape, strides = list(view.shape), list(view.strides)
            shape[-2], strides[-2] = self.number, stride
            operands[key] = index, View(tuple(shape), tuple(strides), view.offset)
        if self.source.values.element == "i4":
            index, view = operands["b"]
            shape, strides = list(view.shape), [stride // 2 for stride in view.strides]
            shape[-2], strides[-2] = shape[-2] // 2, view.strides[-2]
            operands["b"] = index, View(tuple(shape), tuple(strides), view.offset // 2)
        return Own(step.op, operands, options, {"b": "u8"} if "format" in options else {})


def in_blocks(source: Widened, summed: Sequence[int]) -> Blocks | None:
    """None unless the sum is one run of the values, in even blocks."""
    given, is_nibbles = source.values.view, source.values.element == "i4"
    spaced = given.evened() if is_nibbles else given
    if (values := spaced.plain()) is None:
        return None
    summed = sorted(summed, key=lambda axis: -values.strides[axis])
    groups = [[axis] for axis in range(len(values.shape)) if axis not in summed] + [summed]
    terms = spaced.grouped(groups)
    is_paired = not is_nibbles or given.grouped(groups).pairs_up_along(len(groups) - 1)
    if not is_paired or terms.plain() is None:
        return None
    others = {key: part.view.grouped(groups) for key, part in source.others.items()}
    length = min((view.repeats[-1] for view in others.values()), default=terms.shape[-1])
    if length < LEAST_BLOCK and others:
        return None
    beside, strides = {}, {}
    for key, view in others.items():
        is_even = view.repeats[-1] % length == 0
        compact = view.shrunk([*[1] * (len(groups) - 1), length]).plain() if is_even else None
        if compact is None:
            return None
        free = dict(zip((group[0] for group in groups[:-1]), compact.strides, strict=False))
        own = tuple(free.get(axis, 0) for axis in range(len(values.shape)))
        beside[key], strides[key] = View(values.shape, own, view.offset), compact.strides[-1]
    return Blocks(source, values, beside, terms.shape[-1] // length, strides)
