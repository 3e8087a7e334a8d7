"""StableHLO's elementwise operations, in the operators of terms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rota._xla.scalar.terms import BOOL
from rota._xla.scalar.trace import Array, UnfitError

_SAME = {
    "abs": "abs", "and": "and", "or": "or", "xor": "xor", "negate": "neg", "subtract": "sub",
    "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "round_nearest_afz": "round",
    "round_nearest_even": "roundeven", "sine": "sin", "cosine": "cos", "exponential": "exp",
    "exponential_minus_one": "expm1", "log_plus_one": "log1p",
    **{name: name for name in ("log", "tanh", "atan2", "cbrt", "erf", "sinh", "cosh")},
    **{name: name for name in ("asinh", "acosh", "atanh")},
}  # fmt: skip

# Those that may be taken in any order, with what they mean for booleans.
_COMBINERS = {
    "add": ("add", "or"), "multiply": ("mul", "and"), "maximum": ("max", "or"),
    "minimum": ("min", "and"), "and": ("and", "and"), "or": ("or", "or"),
}  # fmt: skip


def combiner(name: str, type_: np.dtype[Any]) -> str | None:
    return _COMBINERS[name][type_ == BOOL] if name in _COMBINERS else None


def _combine(name: str, a: Array, b: Array) -> Array:
    return a.apply(str(combiner(name, a.type)), b)


def _same(op: str, a: Array, *others: Array) -> Array:
    return a.apply(op, *others)


def _integer_division(op: str, a: Array, b: Array, by_zero: Any) -> Array:
    """XLA gives a result where the machine would trap."""
    traps = is_zero = b.apply("eq", 0)
    if a.type.kind == "i":
        traps = is_zero | (b.apply("eq", -1) & a.apply("eq", np.iinfo(a.type).min))
    return is_zero.select(a.like(by_zero), a.apply(op, traps.select(a.like(1), b)))


def _divide(a: Array, b: Array) -> Array:
    """As in XLA, a constant divisor becomes a factor."""
    if a.type.kind != "f":
        return _integer_division("div", a, b, ~a.type.type(0))
    if (divisors := b.values) is not None and a.values is None:
        sizes, tiny = np.abs(divisors), np.finfo(a.type).tiny
        if ((sizes >= tiny) & (sizes <= 1 / tiny)).all():
            return a.apply("mul", 1 / divisors)
    return a.apply("div", b)


def _remainder(a: Array, b: Array) -> Array:
    return a.apply("fmod", b) if a.type.kind == "f" else _integer_division("rem", a, b, a)


def _power(a: Array, b: Array) -> Array:
    if a.type.kind != "f":
        raise UnfitError
    exponents = b.values
    match [] if exponents is None else np.unique(exponents).tolist():
        case [0]:
            return a.like(np.ones(a.shape))
        case [1]:
            return a
        case [2]:
            return a * a
        case [3]:
            return a * a * a
        case [0.5]:
            return a.apply("eq", -np.inf).select(a.like(np.inf), a.apply("sqrt").apply("abs"))
        case [-1]:
            return a.reciprocal()
    return a.apply("pow", b)


def _sign(a: Array) -> Array:
    if a.type.kind != "f":
        return a.clamp(-1 if a.type.kind == "i" else 0, 1)
    return a.like(0).apply("lt", a.apply("abs")).select(a.like(1).apply("copysign", a), a)


def _other_leg(a: Array) -> Array:
    """Of a right triangle whose hypotenuse is 1."""
    return ((a.like(1) - a) * (a + 1)).apply("sqrt")


def _shift(op: str, kind: str, a: Array, count: Array) -> Array:
    """A count past the width shifts everything out."""
    last, working = 8 * a.type.itemsize - 1, np.dtype(f"{kind}{a.type.itemsize}")
    count = count.convert(np.dtype(f"u{a.type.itemsize}"))
    shifted = a.convert(working).apply(op, count.apply("min", last).convert(working))
    return (shifted if kind == "i" else count.apply("le", last).select(shifted, 0)).convert(a.type)


def _in_total_order(a: Array) -> Array:
    bits = a.apply("bitcast", type_=np.dtype(f"i{a.type.itemsize}"))
    return bits.apply("xor", bits.apply("shr", 8 * a.type.itemsize - 1) & np.iinfo(bits.type).max)


def compare(direction: str, is_total: bool, a: Array, b: Array) -> Array:
    if is_total and a.type.kind == "f":
        a, b = _in_total_order(a), _in_total_order(b)
    if direction in ("GT", "GE"):
        return b.apply(direction.replace("G", "L").lower(), a)
    return a.apply(direction.lower(), b)


RULES: dict[str, Callable[..., Array]] = {
    **{name: functools.partial(_same, op) for name, op in _SAME.items()},
    **{name: functools.partial(_combine, name) for name in _COMBINERS},
    "divide": _divide,
    "remainder": _remainder,
    "power": _power,
    "sign": _sign,
    "not": Array.__invert__,
    "select": Array.select,
    "clamp": lambda least, a, most: a.clamp(least, most),
    "tan": lambda a: a.apply("sin").apply("div", a.apply("cos")),
    "atan": lambda a: a.apply("atan2", 1),
    "asin": lambda a: a.apply("atan2", _other_leg(a)),
    "acos": lambda a: _other_leg(a).apply("atan2", a),
    "square": lambda a: a * a,
    "rsqrt": lambda a: a.apply("sqrt").reciprocal(),
    "logistic": lambda a: (a.apply("neg").apply("exp") + 1).reciprocal(),
    "is_finite": lambda a: a.apply("abs").apply("lt", np.inf),
    "shift_left": functools.partial(_shift, "shl", "u"),
    "shift_right_logical": functools.partial(_shift, "shr", "u"),
    "shift_right_arithmetic": functools.partial(_shift, "shr", "i"),
}
