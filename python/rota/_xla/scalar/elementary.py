"""Elementary functions in line, since a call takes one lane and costs every register.

Each reduces its argument to a short range, and takes a polynomial there. libm has the rare
arguments for which that is not enough.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction

import numpy as np

from rota._xla.scalar.assembly import Value, type_text
from rota._xla.scalar.terms import Type

_DOUBLE = np.dtype(np.float64)
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291")
_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436025525")
_LARGEST_ANGLE = 2.0**20

_TAYLOR_TERMS = 26
# Each series, and the range on which it is taken.
_SERIES: dict[str, tuple[Callable[[int], Fraction], float, float]] = {
    # (sin(r) - r) / r^3 and (cos(r) - 1 + r^2 / 2) / r^4, in r^2
    "sin": (lambda n: Fraction((-1) ** (n + 1), math.factorial(2 * n + 3)), 0, 0.617),
    "cos": (lambda n: Fraction((-1) ** n, math.factorial(2 * n + 4)), 0, 0.617),
    # (exp(r) - 1 - r) / r^2, in r
    "exp": (lambda n: Fraction(1, math.factorial(n + 2)), -0.3466, 0.3466),
    # (2 atanh(s) - 2 s) / s^3, in s^2
    "log": (lambda n: Fraction(2, 2 * n + 3), 0, 0.0295),
    # (atan(t) - t) / t^3, in t^2
    "atan": (lambda n: Fraction((-1) ** (n + 1), 2 * n + 3), 0, 0.1716),
}
# For f32 and for f64.
_TERMS = {"sin": (4, 6), "cos": (3, 6), "exp": (6, 11), "log": (3, 7), "atan": (5, 11)}


@functools.cache
def _coefficients(name: str, type_: Type) -> list[float]:
    """Shortens the series by Chebyshev's polynomials, which spread the error evenly."""
    term, *ends = _SERIES[name]
    low, high = map(Fraction, ends)
    middle, quarter = (low + high) / 2, (high - low) / 4
    zero, monic = Fraction(0), [[Fraction(2)], [-middle, Fraction(1)]]
    while len(monic) < _TAYLOR_TERMS:
        columns = zip([zero, *monic[-1]], [*monic[-1], zero], [*monic[-2], zero, zero], strict=True)
        monic.append([raised - middle * same - quarter**2 * old for raised, same, old in columns])
    series = list(map(term, range(_TAYLOR_TERMS)))
    while len(series) > _TERMS[name][type_ == _DOUBLE]:
        top = series.pop()
        series = [a - top * b for a, b in zip(series, monic[len(series)], strict=False)]
    return list(map(float, series))


def _polynomial(name: str, precision: Type, x: Value) -> Value:
    """By Estrin's scheme, which waits for fewer products than Horner's."""
    terms = list(map(x.like, _coefficients(name, precision)))
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [x * high + low for low, high in pairs] + terms[len(terms) & ~1 :]
        x = x * x
    return terms[0]


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """They add up to it. All but the last have that many bits, so small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        pieces.append(float(number // unit * unit))
        number %= unit
    return [*pieces, float(number)]


def _shifter(x: Value) -> float:
    """Adding it rounds a number to a whole one, which is then in the low bits."""
    return float(1.5 * 2.0 ** np.finfo(x.type).nmant)


def _less_multiples(x: Value, count: Value, pieces: Sequence[float]) -> Value:
    return functools.reduce(lambda rest, piece: rest - count * piece, pieces, x)


def _or_libm(result: Value, is_usual: Value, name: str, x: Value, *others: Value) -> Value:
    body, usual, number = x.body, x.body.label, len(x.body.lines)
    flags = body.assign(f"bitcast {is_usual} to i{x.lanes}")
    every = body.assign(f"icmp eq i{x.lanes} {flags}, -1")
    weights = '!prof !{!"branch_weights", i32 1000000, i32 1}'
    body.lines.append(f"br i1 {every}, label %done{number}, label %rare{number}, {weights}")
    body.begin(f"rare{number}")
    other = is_usual.select(result, x.libm(name, *others))
    body.lines.append(f"br label %done{number}")
    body.begin(f"done{number}")
    sources = f"[{result.name}, %{usual}], [{other.name}, %rare{number}]"
    return body.value(f"phi {type_text(x.type, x.lanes)} {sources}", x.type, x.lanes)


def _sin_and_cos(x: Value, names: Collection[str]) -> dict[str, Value]:
    """An f32 is taken in f64, with shorter polynomials."""
    wide = x.convert(_DOUBLE)
    shifter = _shifter(wide)
    quarters = wide * float(1 / _HALF_PI) + shifter - shifter
    r = _less_multiples(wide, quarters, _pieces(_HALF_PI, 33, 2 + (x.type == _DOUBLE)))
    square = r * r
    sin = square * r * _polynomial("sin", x.type, square) + r
    cos = (square * _polynomial("cos", x.type, square) - 0.5) * square + 1
    # The sine and the cosine of the quarter turns, which are exact, and need no branch.
    quadrant = quarters - (quarters + 4 * shifter - 4 * shifter)
    cos_turn = wide.like(1) - quadrant.apply("abs")
    sin_turn = quadrant * cos_turn + quadrant
    results = {
        "sin": x.apply("eq", 0).select(x, (sin * cos_turn + cos * sin_turn).convert(x.type)),
        "cos": (cos * cos_turn - sin * sin_turn).convert(x.type),
    }
    is_usual = x.apply("abs").apply("le", _LARGEST_ANGLE)
    return {name: _or_libm(results[name], is_usual, name, x) for name in names}


def _log_2(x: Value) -> list[float]:
    return _pieces(_LOG_2, np.finfo(x.type).nmant - np.finfo(x.type).nexp, 2)


def _split(x: Value, bias: int) -> tuple[Value, Value]:
    """n + bias and m, where exp(x) is 2^n (1 + m)."""
    shifter = _shifter(x)
    shifted = x * float(1 / _LOG_2) + shifter
    r = _less_multiples(x, shifted - shifter, _log_2(x))
    power = shifted.bits() - (int(x.type.type(shifter).view(f"u{x.type.itemsize}")) - bias)
    return power, r * r * _polynomial("exp", x.type, r) + r


def _power_of_two(biased: Value, type_: Type) -> Value:
    return biased.apply("shl", np.finfo(type_).nmant).cast("bitcast", type_)


def _at_most(x: Value, most: float) -> Value:
    """A NaN stays."""
    return x.like(most).apply("lt", x).select(x.like(most), x)


def _exp(x: Value) -> Value:
    """The power is in two halves, so that the result overflows and underflows by itself."""
    bias = np.finfo(x.type).maxexp - 1
    x = _at_most(x.apply("lt", -bias).select(x.like(-bias), x), bias)
    power, m = _split(x, 2 * bias)
    half = power.apply("shr", 1)
    return (m + 1) * _power_of_two(half, x.type) * _power_of_two(power - half, x.type)


def _less_one(x: Value) -> Value:
    """exp(x) - 1, where 2^n is a normal number."""
    power, m = _split(x, np.finfo(x.type).maxexp - 1)
    scale = _power_of_two(power, x.type)
    return scale * m + (scale - 1)


def _expm1(x: Value) -> Value:
    result = _less_one(x.apply("lt", -40).select(x.like(-40), x)).apply("copysign", x)
    return _or_libm(result, x.apply("le", 80), "expm1", x)


def _tanh(x: Value) -> Value:
    size = _at_most(x.apply("abs"), 20)
    grown = _less_one(size + size)
    return (grown / (grown + 2)).apply("copysign", x)


def _is_within(x: Value, least: float, most: float) -> Value:
    return x.like(least).apply("le", x).apply("and", x.apply("le", most))


def _logarithm(x: Value, small: Value | None = None) -> tuple[Value, Value]:
    """With `small` added, and whether x is a positive normal number, as it must be. That is
    2^n (1 + f), with 1 + f within a factor of the root of 2 from 1."""
    facts, unsigned = np.finfo(x.type), f"u{x.type.itemsize}"
    one, root, whole = np.array([1, 0.5**0.5, 2.0**facts.nmant], x.type).view(unsigned).tolist()
    moved = x.bits() + (one - root)
    n = moved.apply("shr", facts.nmant).apply("or", whole).cast("bitcast", x.type)
    n = n - (2.0**facts.nmant + facts.maxexp - 1)
    f = (moved.apply("and", 2**facts.nmant - 1) + root).cast("bitcast", x.type) - 1
    s = f / (f + 2)
    high, low = _log_2(x)
    # log(1 + f) is 2 s + s^3 p, and 2 s is f - s f.
    rest = s * (s * s * _polynomial("log", x.type, s * s) - f) + (
        n * low + small if small else n * low
    )
    return n * high + (f + rest), _is_within(x, float(facts.tiny), float(facts.max))


def _log(x: Value) -> Value:
    return _or_libm(*_logarithm(x), "log", x)


def _log1p(x: Value) -> Value:
    """What rounding took from 1 + x is put back."""
    rounded = x + 1
    result, is_usual = _logarithm(rounded, (x - (rounded - 1)) / rounded)
    return _or_libm(result.apply("copysign", x), is_usual, "log1p", x)


def _atan2(y: Value, x: Value) -> Value:
    """A whole number of eighths of a turn, and an angle of at most half of one."""
    rise, run, facts = y.apply("abs"), x.apply("abs"), np.finfo(x.type)
    is_steep, is_back = run.apply("lt", rise), x.apply("lt", 0)
    low, high = is_steep.select(run, rise), is_steep.select(rise, run)
    is_far = (high * (2**0.5 - 1)).apply("lt", low)
    t = is_far.select(low - high, low) / is_far.select(low + high, high)
    eighths = is_far.select(x.like(1), 0)
    eighths = is_steep.select(x.like(2) - eighths, eighths)
    eighths = is_back.select(x.like(4) - eighths, eighths)
    sign = is_steep.apply("xor", is_back).select(x.like(-1), 1)
    angle = t * t * t * _polynomial("atan", x.type, t * t) + t
    first, second = _pieces(_HALF_PI / 2, facts.nmant - 2, 2)
    result = (eighths * first + (angle * sign + eighths * second)).apply("copysign", y)
    is_usual = _is_within(rise + run, float(facts.tiny) ** 0.5, float(facts.max))
    return _or_libm(result, is_usual, "atan2", y, x)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "atan2": _atan2, "exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p, "tanh": _tanh,
}  # fmt: skip


def compute(names: Collection[str], *operands: Value) -> dict[str, Value]:
    """`names` are one of IN_LINE, or sin and cos, which share most of their work."""
    if {"sin", "cos"}.issuperset(names):
        return _sin_and_cos(operands[0], names)
    return {name: _FUNCTIONS[name](*operands) for name in names}
