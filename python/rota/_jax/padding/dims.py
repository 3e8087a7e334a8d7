"""Arithmetic on symbolic dimensions. It goes by their text, which JAX keeps stable."""

from __future__ import annotations

import ast
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import core
from numpy.typing import NDArray

Dim = Any  # an int, or one of JAX's symbolic dimensions
Symbolic: Any = type(jax.export.symbolic_shape("n")[0])
Shape = tuple[Dim, ...]
Box = Mapping[str, tuple[int, int]]  # the least and the most of each size
Functions = Mapping[str, Callable[[Any, Any], Any]]

# Combinations of sizes are tried one by one: a few at once, and up to the most as a last resort.
FEW_POINTS, MOST_POINTS = 1 << 16, 1 << 21
MOST_HALVINGS = 256  # of a box, in the search for an expression's largest value

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def varies(dim: Dim) -> bool:
    return isinstance(dim, Symbolic)


def functions(maximum: Callable[..., Any], minimum: Callable[..., Any]) -> Functions:
    return {"floordiv": operator.floordiv, "mod": operator.mod, "max": maximum, "min": minimum}


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> ast.expr:
    # The prefix lets a size have the name of a Python keyword.
    return ast.parse(re.sub(r"\b(?=[^\W\d])", "_", text).replace("^", "**"), mode="eval").body


def evaluate(dim: Dim | str, sizes: Mapping[str, Any], known: Functions) -> Any:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return sizes[node.id[1:]]
            case ast.UnaryOp():
                return 0 - value(node.operand)
            case ast.BinOp(op=ast.Pow()):
                return functools.reduce(operator.mul, [value(node.left)] * value(node.right))
            case ast.BinOp():
                return _OPERATORS[type(node.op)](value(node.left), value(node.right))
            case ast.Call(func=ast.Name(id=name)):
                return known[name[1:]](*map(value, node.args))
        raise ValueError(f"{dim} is not a size")

    return value(_parse(str(dim).strip()))


def substitute(shape: Iterable[Dim | str], dims: Mapping[str, Dim]) -> Shape:
    """The shape with each name replaced by its number or its symbolic dimension."""
    known = functions(core.max_dim, core.min_dim)
    return tuple(evaluate(dim, dims, known) for dim in shape)


def names_in(shape: Iterable[Dim | str]) -> list[str]:
    text = " ".join(map(str, shape))
    return list(dict.fromkeys(re.findall(r"\b[^\W\d]\w*\b(?!\()", text)))


@dataclasses.dataclass(frozen=True)
class _Interval:
    least: int
    most: int

    @staticmethod
    def of(value: _Interval | int) -> _Interval:
        return value if isinstance(value, _Interval) else _Interval(value, value)

    def corners(self, other: _Interval | int, combine: Callable[[int, int], int]) -> _Interval:
        """Right for an operation that is monotone in each operand."""
        other = _Interval.of(other)
        ends = [combine(a, b) for a in (self.least, self.most) for b in (other.least, other.most)]
        return _Interval(min(ends), max(ends))

    def __add__(self, other: _Interval | int) -> _Interval:
        return self.corners(other, operator.add)

    def __mul__(self, other: _Interval | int) -> _Interval:
        return self.corners(other, operator.mul)

    def __sub__(self, other: _Interval | int) -> _Interval:
        return self.corners(other, operator.sub)

    def __rsub__(self, other: int) -> _Interval:
        return _Interval.of(other) - self

    __radd__, __rmul__ = __add__, __mul__


def _quotient(a: _Interval, b: _Interval) -> _Interval:
    if b.least > 0 or b.most < 0:
        return a.corners(b, operator.floordiv)
    reach = max(abs(a.least), abs(a.most))
    return _Interval(-reach, reach)


def _remainder(a: _Interval, b: _Interval) -> _Interval:
    quotient = _quotient(a, b)
    if b.least == b.most and quotient.least == quotient.most:
        return a - b.least * quotient.least
    if a.least >= 0 and a.most < b.least:
        return a
    return _Interval(min(b.least + 1, 0), max(b.most - 1, 0))


def _on_intervals(function: Callable[[_Interval, _Interval], _Interval]) -> Callable[..., Any]:
    return lambda a, b: function(_Interval.of(a), _Interval.of(b))


_INTERVALS = {
    "floordiv": _on_intervals(_quotient),
    "mod": _on_intervals(_remainder),
    "max": _on_intervals(lambda a, b: a.corners(b, max)),
    "min": _on_intervals(lambda a, b: a.corners(b, min)),
}


def count(box: Box) -> int:
    return math.prod(most - least + 1 for least, most in box.values())


def table(dim: Dim | str, box: Box) -> NDArray[np.int64] | None:
    """Its every value, with an axis for each of `names_in`. None if they are too many."""
    box = {name: box[name] for name in names_in([dim])}
    if count(box) > MOST_POINTS:
        return None
    axes = np.ix_(*(np.arange(least, most + 1) for least, most in box.values()))
    with np.errstate(divide="ignore"):
        known = functions(np.maximum, np.minimum)
        return np.asarray(evaluate(dim, dict(zip(box, axes, strict=True)), known))


def _most(text: str, box: Box) -> int:
    """Branch and bound: halves the part with the highest bound, until that bound is reached."""
    order = itertools.count()

    def bounded(part: Box) -> tuple[int, int, int, Box]:
        sizes = {name: _Interval(*ends) for name, ends in part.items()}
        return -_Interval.of(evaluate(text, sizes, _INTERVALS)).most, count(part), next(order), part

    parts = [bounded(box)]
    while parts[0][1] > 1 and len(parts) < MOST_HALVINGS:
        part = heapq.heappop(parts)[-1]
        name, (least, most) = max(part.items(), key=lambda item: item[1][1] - item[1][0])
        for half in (least, (least + most) // 2), ((least + most) // 2 + 1, most):
            heapq.heappush(parts, bounded({**part, name: half}))
    if parts[0][1] > 1 and (values := table(text, box)) is not None:
        return int(values.max())
    return -parts[0][0]


@functools.lru_cache(maxsize=4096)
def _span(text: str, ranges: tuple[tuple[str, tuple[int, int]], ...]) -> tuple[int, int]:
    box = dict(ranges)
    if count(box) <= FEW_POINTS and (values := table(text, box)) is not None:
        return int(values.min()), int(values.max())
    return -_most(f"-({text})", box), _most(text, box)


def span(dim: Dim | str, box: Box) -> tuple[int, int]:
    """Bounds on its values in the box. They are exact, at least if `table` can list the values."""
    if isinstance(dim, int | np.integer):
        return int(dim), int(dim)
    text = str(dim)
    return _span(text, tuple((name, box[name]) for name in names_in([text])))
