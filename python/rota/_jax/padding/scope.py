"""The scope of one trace's symbolic dimensions, and the questions that were asked about them."""

from __future__ import annotations

import dataclasses

import jax
import numpy as np
from numpy.typing import NDArray

from rota._jax.padding import dims
from rota._jax.padding.dims import Box, Dim


@dataclasses.dataclass(frozen=True)
class Question:
    """Whether `difference` is 0, or else whether it is at least 0."""

    difference: str
    is_equality: bool

    def answers(self, box: Box) -> NDArray[np.bool_] | None:
        values = dims.table(self.difference, box)
        if values is None:
            return None
        return np.asarray(values == 0 if self.is_equality else values >= 0)

    def answer(self, box: Box) -> bool | None:
        """None unless it is the same throughout the box."""
        least, most = dims.span(self.difference, box)
        if not self.is_equality:
            return True if least >= 0 else False if most < 0 else None
        if least == most or least > 0 or most < 0:
            return least == 0
        answers = self.answers(box)
        return False if answers is not None and not answers.any() else None


@dataclasses.dataclass(frozen=True)
class Doubt:
    """A question with no one answer in the box. `question` is None if we cannot know it."""

    question: Question | None
    text: str
    line: str
    is_binding: bool  # the trace does not hold where the answer differs


class Scope(jax.export.SymbolicScope):
    def __init__(self, box: Box) -> None:
        self.box = box
        self.doubts: list[Doubt] = []
        self._answers: dict[Question, bool | None] = {}
        self._ranges = {name: ends for name, ends in box.items() if ends[0] < ends[1]}
        pairs = ((f"{name} >= {a}", f"{name} <= {b}") for name, (a, b) in self._ranges.items())
        super().__init__([text for pair in pairs for text in pair])

    def sizes(self) -> dict[str, Dim]:
        """A symbolic dimension for each name, or a number if its range is one."""
        return {
            name: jax.export.symbolic_shape(name, scope=self)[0] if name in self._ranges else most
            for name, (_, most) in self.box.items()
        }

    def answer(self, question: Question) -> bool | None:
        if question not in self._answers:
            self._answers[question] = question.answer(self.box)
        return self._answers[question]


def scope_of(dim: object) -> Scope | None:
    """None for anything but a symbolic dimension of one of our traces."""
    scope = getattr(dim, "scope", None) if dims.varies(dim) else None
    return scope if isinstance(scope, Scope) else None
