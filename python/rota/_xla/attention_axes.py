"""Says which element of a value goes with each of attention's scores.

The scores are numbered in row-major order. A run is one digit of that number, in a mixed radix, so
it keeps its meaning through any transposes and reshapes. A feature is a digit above all of those.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rota._xla import graph
from rota._xla.views import View


class MismatchError(Exception):
    """The operations are not attention that the step can do."""


def require(condition: object) -> None:
    if not condition:
        raise MismatchError


class Digit(NamedTuple):
    """`number // place % size`."""

    size: int
    place: int

    @property
    def end(self) -> int:
        return self.place * self.size

    def overlaps(self, other: Digit) -> bool:
        return self.place < other.end and other.place < self.end


class Run(NamedTuple):
    """Each unit of the digit moves `stride` elements."""

    digit: Digit
    stride: int


def joined(runs: Iterable[Run]) -> tuple[Run, ...]:
    """The fewest runs that do the same, the lowest first."""
    result: list[Run] = []
    for run in sorted(runs, key=lambda run: run.digit.place):
        if run.digit.size == 1 or run.stride == 0:
            continue
        if result and (run.digit.place, run.stride) == (
            result[-1].digit.end,
            result[-1].stride * result[-1].digit.size,
        ):
            low = result.pop()
            run = Run(Digit(low.digit.size * run.digit.size, low.digit.place), low.stride)
        result.append(run)
    return tuple(result)


def stride_of(runs: Iterable[Run], digit: Digit) -> int | None:
    """None if the elements along the digit are not evenly spaced."""
    met = [run for run in runs if run.digit.overlaps(digit)]
    if not met or digit.size == 1:
        return 0
    own, stride = met[0]
    is_inside = digit.place % own.place == 0 and own.end % digit.end == 0
    return stride * digit.place // own.place if is_inside else None


def refined(digits: Iterable[Digit], whole: Digit) -> list[Digit]:
    """`whole`, cut wherever one of `digits` begins or ends. The highest comes first."""
    inside = {cut for each in digits for cut in (each.place, each.end) if cut < whole.end}
    cuts = sorted({whole.place, whole.end} | {cut for cut in inside if cut > whole.place})
    require(all(high % low == 0 for low, high in itertools.pairwise(cuts)))
    return [Digit(high // low, low) for low, high in itertools.pairwise(cuts)][::-1]


def dense_strides(value: Any) -> tuple[int, ...]:
    return View.dense(graph.shape(value)).strides


class Seen(NamedTuple):
    """A value, and the runs that lead from a score's number to one of its elements."""

    value: Any
    runs: tuple[Run, ...]
    offset: int = 0

    @staticmethod
    def dense(value: Any, digits: Sequence[Digit]) -> Seen:
        """`digits` has one for each axis. An axis of one element repeats."""
        parts = zip(digits, graph.shape(value), dense_strides(value), strict=True)
        return Seen(value, joined(Run(digit, stride) for digit, size, stride in parts if size > 1))

    def at(self, value: Any) -> Seen:
        """The same elements of another value, which may be a scalar."""
        is_scalar = math.prod(graph.shape(value)) == 1
        return Seen(value, ()) if is_scalar else self._replace(value=value)

    def _starts(self) -> list[int]:
        pairs = zip(graph.shape(self.value), dense_strides(self.value), strict=True)
        return [self.offset // stride % size for size, stride in pairs]

    def by_axis(self) -> list[list[Run]]:
        """The runs along each axis, with strides that count that axis's indices."""
        shape, strides = graph.shape(self.value), dense_strides(self.value)
        found: list[list[Run]] = [[] for _ in shape]
        for (size, place), stride in self.runs:
            while size > 1:
                axis = next(a for a, each in enumerate(strides) if each <= stride and shape[a] > 1)
                step = stride // strides[axis]
                part = min(size, -(-shape[axis] // step))
                require(stride % strides[axis] == 0 and size % part == 0)
                found[axis].append(Run(Digit(part, place), step))
                size, place, stride = size // part, place * part, stride * part
        for start, runs, size in zip(self._starts(), found, shape, strict=True):
            require(start + sum((run.digit.size - 1) * run.stride for run in runs) < size)
        return found

    def moved(self, value: Any, strides: Sequence[int], offset: int = 0) -> Seen:
        """Into another value, where each of this one's axes has that stride."""
        axes = zip(self.by_axis(), strides, strict=True)
        runs = (Run(run.digit, run.stride * stride) for runs, stride in axes for run in runs)
        offset += sum(map(math.prod, zip(self._starts(), strides, strict=True)))
        return Seen(value, joined(runs), offset)

    def before(self, operation: Any) -> Seen:
        """The same elements in the operand of the view that gives this value."""
        source = operation.operands[0]
        view = View.dense(graph.shape(source))
        match operation.name.removeprefix("stablehlo."):
            case "transpose":
                view = view.transposed(graph.integers(operation, "permutation"))
            case "broadcast_in_dim":
                axes = graph.integers(operation, "broadcast_dimensions")
                view = view.broadcast(graph.shape(self.value), axes)
            case "slice":
                starts, steps = (graph.integers(operation, k) for k in ("start_indices", "strides"))
                view = view.sliced(graph.shape(self.value), starts, steps)
            case _:
                return self._replace(value=source)
        return self.moved(source, view.strides, view.offset)

    def after(self, operation: Any) -> Seen:
        """The same elements in the result of an operation that `is_rearrangement`."""
        result = operation.results[0]
        strides = dense_strides(result)
        match operation.name.removeprefix("stablehlo."):
            case "transpose":
                order = graph.integers(operation, "permutation")
                return self.moved(result, [strides[order.index(a)] for a in range(len(order))])
            case "broadcast_in_dim":
                axes = graph.integers(operation, "broadcast_dimensions")
                return self.moved(result, [strides[axis] for axis in axes])
        return self._replace(value=result)

    def through(self, operation: Any) -> Seen | None:
        """`before`, or None if runs cannot say it."""
        try:
            return self.before(operation)
        except MismatchError:
            return None

    def through_views(self) -> Seen:
        """Past transposes, reshapes and broadcasts, so that it still covers all of its value."""
        seen = self
        while operation := graph.made_by(seen.value, "transpose", "reshape", "broadcast_in_dim"):
            if (earlier := seen.through(operation)) is None:
                break
            seen = earlier
        return seen

    def view(self, digits: Sequence[Digit]) -> View | None:
        strides = [stride_of(self.runs, digit) for digit in digits]
        known = tuple(stride for stride in strides if stride is not None)
        shape = tuple(digit.size for digit in digits)
        return View(shape, known, self.offset) if len(known) == len(shape) else None


def is_rearrangement(operation: Any) -> bool:
    """Whether the result has each element of the operand once."""
    if operation.name == "stablehlo.broadcast_in_dim":
        before, after = map(graph.shape, (operation.operands[0], operation.results[0]))
        return math.prod(before) == math.prod(after)
    return operation.name in ("stablehlo.transpose", "stablehlo.reshape")


def has_dense_rows(view: View) -> bool:
    return view.shape[-1] == 1 or view.strides[-1] == 1
