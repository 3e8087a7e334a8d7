"""Watches what Python asks about sizes during a trace.

JAX answers `n == 1` with False and `bool(n % 2)` with True, whatever n is, and cannot decide many
comparisons that hold at every size. Here a comparison that has one answer throughout the box gets
it. Any other is recorded, so that the box can be split where the answer changes.
"""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import operator
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from rota._jax.padding import dims
from rota._jax.padding.dims import Box, Dim
from rota._jax.padding.refusal import is_in_jax, source_line

# JAX's own tests for equality choose among ways to the same result, except in these functions.
_DEPEND_ON_EQUALITY = {"_squeeze", "squeeze", "array_equal", "array_equiv", "cov", "corrcoef"}
_GO_BETWEENS = {"<genexpr>", "<listcomp>", "definitely_equal", "definitely_equal_shape"}
_JAX_ALGEBRA = f"export{os.sep}shape_poly"
_HERE = os.path.dirname(__file__)

_ORDERS = {"__ge__": (">=", 1, 0), "__gt__": (">", 1, 1), "__le__": ("<=", -1, 0)}
_ORDERS["__lt__"] = ("<", -1, 1)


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


class Record:
    def __init__(self, box: Box) -> None:
        self.box = box
        self.doubts: list[Doubt] = []
        self._answers: dict[Question, bool | None] = {}

    def ask(self, question: Question, text: str, frame: FrameType) -> bool | None:
        if question not in self._answers:
            self._answers[question] = question.answer(self.box)
        if self._answers[question] is None:
            self.doubt(question, text, frame)
        return self._answers[question]

    def doubt(self, question: Question | None, text: str, frame: FrameType) -> None:
        while frame.f_back and is_in_jax(_file(frame)) and frame.f_code.co_name in _GO_BETWEENS:
            frame = frame.f_back
        is_binding = not is_in_jax(_file(frame)) or frame.f_code.co_name in _DEPEND_ON_EQUALITY
        stack = traceback.walk_stack(frame) if is_binding else ()
        line = source_line((_file(outer), number) for outer, number in stack)
        self.doubts.append(Doubt(question, text, line, is_binding))


_records: dict[Any, Record] = {}  # by scope
_originals: dict[str, Any] = {}
_lock = threading.Lock()


def _file(frame: FrameType) -> str:
    return frame.f_code.co_filename


def _record_for(dim: Dim, other: Any, frame: FrameType) -> Record | None:
    if _JAX_ALGEBRA in _file(frame) or _file(frame).startswith(_HERE):
        return None
    is_size = other.scope is dim.scope if dims.varies(other) else _is_integer(other)
    return _records.get(dim.scope) if is_size else None


def _is_integer(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return float(value).is_integer()
    is_array = isinstance(value, np.ndarray) and value.shape == () and value.dtype.kind in "iu"
    return is_array or isinstance(value, int | np.integer)


def _minus(dim: Dim, other: Any) -> Dim:
    return dim - (other if dims.varies(other) else int(other))


def _is_equal(dim: Dim, other: Any, frame: FrameType) -> bool:
    if _originals["__eq__"](dim, other):
        return True
    record = _record_for(dim, other, frame)
    if record is None:
        return False
    return bool(record.ask(Question(str(_minus(dim, other)), True), f"{dim} == {other}", frame))


def _ordering(method: str) -> Callable[[Dim, Any], bool]:
    symbol, sign, margin = _ORDERS[method]

    def compare(dim: Dim, other: Any) -> bool:
        try:
            return bool(_originals[method](dim, other))
        except jax.errors.InconclusiveDimensionOperation:
            frame = sys._getframe(1)
            record = _record_for(dim, other, frame)
            if record is None:
                raise
            question = Question(str(sign * _minus(dim, other) - margin), False)
            answer = record.ask(question, f"{dim} {symbol} {other}", frame)
            if answer is None:
                raise
            return answer

    return compare


def _is_looking_up(frame: FrameType) -> bool:
    """Whether it is in `n in {...}` or `table.get(n)`, which compare only equal hashes."""
    on_line = [
        instruction
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.positions and instruction.positions.lineno == frame.f_lineno
    ]
    return any(
        one.opname == "CONTAINS_OP" if one.offset == frame.f_lasti else one.argval == "get"
        for one in on_line
    )


def _hash(dim: Dim) -> int:
    frame = sys._getframe(1)
    if not is_in_jax(_file(frame)):
        record = _record_for(dim, 0, frame)
        if record is not None and _is_looking_up(frame):
            record.doubt(None, f"looking up {dim} in a set or a dict", frame)
    return operator.index(_originals["__hash__"](dim))


_HOOKS: dict[str, Callable[..., Any]] = {
    "__eq__": lambda dim, other: _is_equal(dim, other, sys._getframe(1)),
    "__ne__": lambda dim, other: not _is_equal(dim, other, sys._getframe(1)),
    "__bool__": lambda dim: not _is_equal(dim, 0, sys._getframe(1)),
    "__hash__": _hash,
    **{method: _ordering(method) for method in _ORDERS},
}


@contextlib.contextmanager
def watching(scope: jax.export.SymbolicScope, box: Box) -> Iterator[Record]:
    """Dimensions of other scopes behave as ever, on any thread."""
    kind = type(jax.export.symbolic_shape("n")[0])
    with _lock:
        if not _records:
            _originals.update({method: vars(kind).get(method) for method in _HOOKS})
            for method, hook in _HOOKS.items():
                setattr(kind, method, hook)
        record = _records[scope] = Record(box)
    try:
        yield record
    finally:
        with _lock:
            del _records[scope]
            for method, original in () if _records else _originals.items():
                setattr(kind, method, original) if original else delattr(kind, method)
