"""Traces a function with symbolic shapes, once for each range of sizes in which it is the same."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from rota._errors import ExportError
from rota._jax.padding import dims
from rota._jax.padding.dims import Box, Dim
from rota._jax.padding.operation import MARGINS, equations
from rota._jax.padding.patching import patched
from rota._jax.padding.refusal import Refused, source_line
from rota._jax.padding.scope import Doubt, Question, Scope

T = TypeVar("T")

MOST_TRACES = 96
# The most places at which one comparison may change its answer along a size.
MOST_CUTS = 8
# A box of so few sizes is traced at each, if a symbolic trace will not do.
FEW_POINTS = 8


@dataclasses.dataclass(frozen=True)
class Piece(Generic[T]):
    """`traced` holds from the least to the most of each size in `ranges`."""

    ranges: dict[str, tuple[int, int]]
    traced: T


def trace(
    make: Callable[[Mapping[str, Dim]], T],
    bounds: Mapping[str, int],
    jaxprs: Callable[[T], Sequence[Any]],
) -> list[Piece[T]]:
    """Disjoint pieces, the one with the bounds first. JAX itself fails at sizes that are in none.

    `make` traces the function, given a symbolic dimension or a number for each name. `jaxprs`
    finds the closed jaxprs in what it returns. Raises Refused, or what `make` raises at the bounds.
    """
    return list(_Search(make, bounds, jaxprs).explore({n: (1, most) for n, most in bounds.items()}))


def _corner(box: Box, end: int) -> dict[str, int]:
    return {name: ends[end] for name, ends in box.items()}


def _point(sizes: Mapping[str, int]) -> Box:
    return {name: (size, size) for name, size in sizes.items()}


def _cut(box: Box, name: str, starts: Sequence[int]) -> list[Box]:
    """The parts that begin at the box's own start and at each of `starts`, the highest first."""
    edges = [box[name][0], *starts, box[name][1] + 1]
    return [{**box, name: (a, b - 1)} for a, b in reversed(list(itertools.pairwise(edges)))]


def _cut_by_bounds(question: Question, box: Box, name: str) -> list[Box]:
    """For a box too large to list: cuts off the longest end in which the question is decided."""
    least, most = box[name]

    def is_decided(start: int, end: int) -> bool:
        return question.answer({**box, name: (start, end)}) is not None

    starts = range(least + 1, most + 1)
    top = bisect.bisect_left(starts, True, key=lambda start: is_decided(start, most))
    return _cut(box, name, [starts[top]]) if top < len(starts) else []


def _split(question: Question | None, box: Box) -> list[Box]:
    """Parts of the box that are nearer to having one answer each. None, if it takes too many."""
    if question is None:
        return []
    names = dims.names_in([question.difference])
    answers = question.answers(box)
    if answers is None:
        return next(filter(None, (_cut_by_bounds(question, box, name) for name in names)), [])
    for axis, name in enumerate(names):
        slices = np.moveaxis(answers, axis, 0).reshape(answers.shape[axis], -1)
        changes = np.flatnonzero((slices[1:] != slices[:-1]).any(axis=1))
        if 0 < len(changes) <= MOST_CUTS:
            return _cut(box, name, (changes + box[name][0] + 1).tolist())
    return []


def _may_explain_failure(doubt: Doubt, box: Box) -> bool:
    """An equality that JAX took to be false matters only if it holds at the bounds."""
    question = doubt.question
    return question is not None and (
        not question.is_equality or bool(question.answer(_point(_corner(box, 1))))
    )


def _describe(error: BaseException) -> tuple[str, str]:
    """What went wrong, and the user's line."""
    while isinstance(error, ExportError) and error.__cause__:
        error = error.__cause__
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    first = str(error).strip().partition("\n")[0]
    cause = f"JAX cannot trace this for any size: {type(error).__name__}: {first}"
    if re.search("__index__|as an integer|requires a constant|real number", first):
        cause += ". A size is not a Python int: use jnp on it, as in jnp.asarray(table)[:n]"
    return cause, source_line(reversed(frames))


class _Search(Generic[T]):
    def __init__(
        self,
        make: Callable[[Mapping[str, Dim]], T],
        bounds: Mapping[str, int],
        jaxprs: Callable[[T], Sequence[Any]],
    ) -> None:
        self._make, self._bounds, self._jaxprs = make, dict(bounds), jaxprs
        self._traces = 0

    def explore(self, box: Box) -> Iterator[Piece[T]]:
        self._traces += 1
        traced, error, doubts = self._attempt(box)
        if binding := [doubt for doubt in doubts if doubt.is_binding]:
            parts = self._around(binding[0], box)
        elif error is not None:
            parts = self._after_failure(error, doubts, box)
        elif not (parts := self._for_rules(traced, box) or self._without_odd_corner(traced, box)):
            yield Piece(dict(box), traced)
        for part in parts:
            yield from self.explore(part)

    def _attempt(self, box: Box) -> tuple[Any, Exception | None, list[Doubt]]:
        scope = Scope(box)
        try:
            with patched():
                return self._make(scope.sizes()), None, scope.doubts
        except Exception as error:
            return None, error, scope.doubts

    def _refuse(self, cause: str, line: str) -> Refused:
        return Refused(cause, line, list(self._bounds))

    def _one_by_one(self, box: Box) -> list[Box]:
        if dims.count(box) > FEW_POINTS or self._traces > MOST_TRACES:
            return []
        name = next(name for name, (least, most) in box.items() if least < most)
        return _cut(box, name, range(box[name][0] + 1, box[name][1] + 1))

    def _around(self, doubt: Doubt, box: Box) -> list[Box]:
        parts = _split(doubt.question, box) or self._one_by_one(box)
        if not parts or self._traces > MOST_TRACES:
            raise self._refuse(f"{doubt.text} has different answers at too many sizes", doubt.line)
        return parts

    def _after_failure(self, error: Exception, doubts: list[Doubt], box: Box) -> list[Box]:
        """The parts to try next, or none if JAX fails at these sizes too."""
        has_bounds = _corner(box, 1) == self._bounds
        if dims.count(box) == 1:
            if has_bounds:
                raise error
            return []
        if has_bounds:
            self._make(self._bounds)  # a fault that is not about symbolic shapes is raised here
        suspects = [doubt for doubt in doubts if _may_explain_failure(doubt, box)]
        last = suspects[-1].question if suspects and self._traces <= MOST_TRACES else None
        if parts := _split(last, box) or self._one_by_one(box):
            return parts
        if has_bounds or any(self._types_at(_corner(box, end)) is not None for end in (0, 1)):
            raise self._refuse(*_describe(error)) from error
        return []

    def _for_rules(self, traced: T, box: Box) -> list[Box]:
        """Cuts off the sizes at which a rule does not hold."""
        for jaxpr in self._jaxprs(traced):
            for eqn in equations(jaxpr):
                if eqn.primitive.name not in MARGINS:
                    continue
                question = Question(str(MARGINS[eqn.primitive.name](eqn)), is_equality=False)
                if not question.answer(box) and self._traces <= MOST_TRACES:
                    return _split(question, box) or self._one_by_one(box)
        return []

    def _types(self, traced: T, sizes: Mapping[str, int]) -> list[Any]:
        avals = [aval for jaxpr in self._jaxprs(traced) for aval in jaxpr.out_avals]
        return [(dims.substitute(aval.shape, sizes), aval.dtype) for aval in avals]

    def _types_at(self, sizes: Mapping[str, int]) -> list[Any] | None:
        try:
            traced = self._make(sizes)
        except Exception:
            return None
        return self._types(traced, sizes)

    def _without_odd_corner(self, traced: T, box: Box) -> list[Box]:
        """Cuts off the least sizes if JAX fails there, or gives other types than the trace."""

        def is_odd(sizes: Mapping[str, int]) -> bool:
            return self._types_at(sizes) != self._types(traced, sizes)

        if dims.count(box) == 1 or not is_odd(_corner(box, 0)):
            return []
        is_all_odd = dims.count(box) > FEW_POINTS and is_odd(_corner(box, 1))
        if is_all_odd or self._traces > MOST_TRACES:
            raise self._refuse(
                "the results have other types for a symbolic size than for an int", ""
            )
        names = [name for name, (least, most) in box.items() if least < most]
        odd = (name for name in names[1:] if is_odd({**_corner(box, 1), name: box[name][0]}))
        name = next(odd, names[0])
        return _cut(box, name, [box[name][0] + 1])
