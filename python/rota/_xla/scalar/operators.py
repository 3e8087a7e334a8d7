"""The operators of terms: what each gives for constants, and what it costs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Operator(NamedTuple):
    fold: Callable[..., Any]  # takes NumPy's scalars
    cost: float = 1  # in simple instructions
    by_lane: bool = False  # a vector costs that for each lane, since libm is called


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _round(a: Any) -> Any:
    whole = np.trunc(a)
    return whole + np.sign(a) if abs(a - whole) == 0.5 else np.rint(a)


def _power(a: Any, b: Any) -> Any:
    """For one exponent of a half, NumPy takes a square root, which differs at -0 and -inf."""
    return np.power([a, a], [b, b])[0]


def _maximum(a: Any, b: Any) -> Any:
    return (b if np.signbit(a) else a) if a == b else np.maximum(a, b)


def _minimum(a: Any, b: Any) -> Any:
    return (a if np.signbit(a) else b) if a == b else np.minimum(a, b)


def convert(value: Any, type_: np.dtype[Any]) -> Any:
    """A float that an integer type cannot hold gives its nearest end, and a NaN gives 0."""
    if value.dtype.kind != "f" or type_.kind not in "iu":
        return value.astype(type_)
    ends = np.iinfo(type_)
    return type_.type(0 if np.isnan(value) else min(max(float(value), ends.min), ends.max))


# These are named as in libm.
_LIBM: dict[str, Callable[..., Any]] = {
    "acosh": np.arccosh, "asinh": np.arcsinh, "atanh": np.arctanh, "cbrt": np.cbrt, "cosh": np.cosh,
    "erf": math.erf, "fmod": np.fmod, "pow": _power, "sinh": np.sinh,
}  # fmt: skip
# So are these, which `elementary` writes in line.
_IN_LINE: dict[str, Callable[..., Any]] = {
    "atan2": np.arctan2, "cos": np.cos, "exp": np.exp, "expm1": np.expm1, "log": np.log,
    "log1p": np.log1p, "sin": np.sin, "tanh": np.tanh,
}  # fmt: skip

# An integer's div and rem need a divisor that is not 0 and cannot overflow, and a shift needs a
# count below the width. The sign of the type decides those, shr, and the comparisons.
OPERATORS = {
    "add": Operator(np.add, 0.6),  # most sums and products are fused
    "sub": Operator(np.subtract, 0.6),
    "mul": Operator(np.multiply, 0.6),
    "div": Operator(_divide, 5),
    "rem": Operator(np.fmod, 12, by_lane=True),
    "neg": Operator(np.negative, 0.3),
    "abs": Operator(np.abs),
    "max": Operator(_maximum, 3),
    "min": Operator(_minimum, 3),
    "copysign": Operator(np.copysign, 2),
    "sqrt": Operator(np.sqrt, 10),
    "floor": Operator(np.floor),
    "ceil": Operator(np.ceil),
    "round": Operator(_round, 4),
    "roundeven": Operator(np.rint),
    "and": Operator(np.bitwise_and),
    "or": Operator(np.bitwise_or),
    "xor": Operator(np.bitwise_xor),
    "shl": Operator(np.left_shift),
    "shr": Operator(np.right_shift),
    "eq": Operator(np.equal),
    "ne": Operator(np.not_equal),
    "lt": Operator(np.less),
    "le": Operator(np.less_equal),
    "select": Operator(lambda test, a, b: a if test else b),
    "convert": Operator(convert),  # these two also take the result's type
    "bitcast": Operator(lambda value, type_: value.view(type_)),
    **{name: Operator(fold, 28) for name, fold in _IN_LINE.items()},
    **{name: Operator(fold, 80, by_lane=True) for name, fold in _LIBM.items()},
}

LIBM, IN_LINE = frozenset(_LIBM), frozenset(_IN_LINE)
COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
CASTS = frozenset({"convert", "bitcast"})
COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq", "ne"})
