"""Comparisons of symbolic dimensions that are never silently wrong.

JAX answers `n == 1` with False and `bool(n % 2)` with True, whatever n is, and cannot decide many
comparisons that hold at every size. Here a comparison that has one answer throughout the box gets
it. Any other is recorded, so that the box can be split where the answer changes.
"""

from __future__ import annotations

import dis
import functools
import operator
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rota._jax.padding import dims
from rota._jax.padding.dims import Dim
from rota._jax.padding.refusal import is_in_jax, source_line
from rota._jax.padding.scope import Doubt, Question, Scope, scope_of

# Most of JAX tests sizes for equality only to check them, or to take a shortcut to the same result.
# These parts of it may also mean something else at one size, as user code may.
_MAY_BRANCH = re.compile(
    r"/(scipy|third_party|experimental|example_libraries)/"
    r"|/numpy/(lax_numpy|linalg|fft|polynomial|setops|array_creation)\.py"
)
_GO_BETWEENS = {"<genexpr>", "<listcomp>", "definitely_equal", "definitely_equal_shape"}

_JAXS = dict(vars(dims.Symbolic))  # JAX's own methods


def _file(frame: FrameType) -> str:
    return frame.f_code.co_filename


def _doubt(scope: Scope, question: Question | None, text: str, frame: FrameType) -> None:
    while frame.f_back and is_in_jax(_file(frame)) and frame.f_code.co_name in _GO_BETWEENS:
        frame = frame.f_back
    is_equality = question is not None and question.is_equality
    within_jax = _file(frame).rpartition("/jax")[2] if is_in_jax(_file(frame)) else None
    is_binding = within_jax is None or (is_equality and bool(_MAY_BRANCH.search(within_jax)))
    stack = traceback.walk_stack(frame) if is_binding else ()
    line = source_line((_file(outer), number) for outer, number in stack)
    scope.doubts.append(Doubt(question, text, line, is_binding))


def _watcher(dim: Dim, frame: FrameType) -> Scope | None:
    """JAX's algebra compares expressions by their form, and is left to it."""
    return None if "/export/shape_poly" in _file(frame) else scope_of(dim)


def _as_size(other: Any, scope: Scope) -> Dim | None:
    if dims.varies(other):
        return other if other.scope is scope else None
    is_number = isinstance(other, int | float | np.integer | np.floating)
    return int(other) if is_number and float(other).is_integer() else None


def _ask(scope: Scope, question: Question, text: str, frame: FrameType) -> bool | None:
    answer = scope.answer(question)
    if answer is None:
        _doubt(scope, question, text, frame)
    return answer


def _is_equal(dim: Dim, other: Any, frame: FrameType) -> Any:
    scope = _watcher(dim, frame)
    if scope and isinstance(other, jax.Array | np.ndarray) and not is_in_jax(_file(frame)):
        return jnp.equal(dim, other)
    answer = _JAXS["__eq__"](dim, other)
    if not scope or answer is True or (size := _as_size(other, scope)) is None:
        return answer
    return bool(_ask(scope, Question(str(dim - size), True), f"{dim} == {other}", frame))


def _is_unequal(dim: Dim, other: Any) -> Any:
    is_equal = _is_equal(dim, other, sys._getframe(1))
    return ~is_equal if isinstance(is_equal, jax.Array) else not is_equal


def _ordering(method: str, symbol: str) -> Callable[[Dim, Any], Any]:
    sign, margin = 1 if ">" in symbol else -1, 0 if "=" in symbol else 1

    def compare(dim: Dim, other: Any) -> Any:
        frame = sys._getframe(1)
        scope = _watcher(dim, frame)
        if scope and isinstance(other, jax.Array) and not is_in_jax(_file(frame)):
            return getattr(jnp.asarray(dim), method)(other)
        if not scope or (size := _as_size(other, scope)) is None:
            return _JAXS[method](dim, other)
        question = Question(str(sign * (dim - size) - margin), False)
        answer = _ask(scope, question, f"{dim} {symbol} {other}", frame)
        return _JAXS[method](dim, size) if answer is None else answer  # JAX raises its own error

    return compare


@functools.lru_cache(maxsize=1024)
def _is_lookup(code: Any, offset: int) -> bool:
    """Whether the instruction is `n in {...}` or `table.get(n)`, which go by the hash."""
    so_far = [one for one in dis.get_instructions(code) if one.offset <= offset]

    def start(one: dis.Instruction) -> Any:
        return one.positions and (one.positions.lineno, one.positions.col_offset)

    is_get = any(one.argval == "get" and start(one) == start(so_far[-1]) for one in so_far)
    return is_get or so_far[-1].opname == "CONTAINS_OP"


def _hash(dim: Dim) -> int:
    frame, scope = sys._getframe(1), scope_of(dim)
    if scope and not is_in_jax(_file(frame)) and _is_lookup(frame.f_code, frame.f_lasti):
        _doubt(scope, None, f"looking up {dim} in a set or a dict", frame)
    return operator.index(_JAXS["__hash__"](dim))


def _is_true(dim: Dim) -> bool:
    return not _is_equal(dim, 0, sys._getframe(1))


_ORDERINGS = {"__ge__": ">=", "__gt__": ">", "__le__": "<=", "__lt__": "<"}

PATCHES: list[tuple[Any, str, Any]] = [
    (dims.Symbolic, "__eq__", lambda dim, other: _is_equal(dim, other, sys._getframe(1))),
    (dims.Symbolic, "__ne__", _is_unequal),
    (dims.Symbolic, "__bool__", _is_true),
    (dims.Symbolic, "__hash__", _hash),
    *((dims.Symbolic, method, _ordering(method, symbol)) for method, symbol in _ORDERINGS.items()),
]
