"""Finds which elements of a linear function's result can depend on which of its vector.

It runs the jaxpr on marks, with the real values only of constants. No example is looked at, so the
answer holds for every call.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend import core
from numpy.typing import NDArray

from rota._jax import jaxprs
from rota._jax.derivatives import marks
from rota._jax.derivatives.linear import Linear, Pattern, called, check_nonzeros
from rota._jax.derivatives.marks import Marks, Value, join

_COLUMNS_AT_ONCE = 8192  # a mark has a bit for each
_MOST_FOLDED = 2**22  # elements of a value that is computed from constants
_MOST_COUNTED = 10_000  # turns of a loop whose counters are followed
_LEAST_SUMMARIZED = 16  # equations

# JAX would compile each of these, for each shape.
_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "max": np.maximum,
    "min": np.minimum,
}

Values = list[Value]
Environment = dict[Any, Value]


def _unknown(atom: Any) -> Value:
    return Value.unknown(getattr(atom.aval, "shape", ()))


def _constant(atom: Any, array: Any) -> Value:
    if not jaxprs.is_storable(atom):
        return _unknown(atom)
    return Value.constant(np.asarray(array, atom.aval.dtype))


def _read(env: Environment, atoms: Sequence[Any]) -> Values:
    return [_constant(a, a.val) if isinstance(a, core.Literal) else env[a] for a in atoms]


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _can_fold(eqn: Any) -> bool:
    is_small = all(jaxprs.is_storable(v) and v.aval.size <= _MOST_FOLDED for v in eqn.outvars)
    return is_small and not jaxprs.holds(eqn, _is_impure)


def _is_impure(eqn: Any) -> bool:
    return bool(eqn.effects) or jaxprs.varies(eqn) or "callback" in eqn.primitive.name


def _fold(eqn: Any, arrays: Sequence[Any]) -> Any:
    name = eqn.primitive.name
    if name in marks.MOVES:
        return marks.MOVES[name](*arrays, **eqn.params)
    if name in _ARITHMETIC and arrays[0].dtype.kind in "iuf":
        with np.errstate(all="ignore"):
            return _ARITHMETIC[name](*arrays)
    if jaxprs.is_identity(eqn):
        return arrays
    return jaxprs.bind(eqn.primitive, arrays, eqn.params)


def _evaluate(eqn: Any, operands: Values) -> Values:
    name = eqn.primitive.name
    if inner := called(eqn):
        return _call(inner.jaxpr, operands[inner.consts] + operands[inner.arguments])
    if name in _CONTROL:
        return _CONTROL[name](eqn, operands)
    if all(value.known is not None for value in operands) and _can_fold(eqn):
        folded = _listed(_fold(eqn, [value.known for value in operands]))
        return list(map(_constant, eqn.outvars, folded))
    if name in marks.MOVES:
        found = _listed(marks.MOVES[name](*(value.marks for value in operands), **eqn.params))
    elif name in marks.RULES:
        found = [np.broadcast_to(marks.RULES[name](eqn, *operands), eqn.outvars[0].aval.shape)]
    else:
        found = marks.dense(eqn, operands)
    return list(map(Value, found))


def _run(eqns: Sequence[Any], env: Environment, outvars: Sequence[Any]) -> Values:
    """Marks can be large, so each is dropped after its last use."""
    last = {var: eqn for eqn in eqns for var in jaxprs.variables(eqn.invars)}
    last |= dict.fromkeys(jaxprs.variables(outvars))
    for eqn in eqns:
        env.update(zip(eqn.outvars, _evaluate(eqn, _read(env, eqn.invars)), strict=True))
        for var in jaxprs.variables(eqn.invars):
            if last[var] is eqn:
                env.pop(var, None)
    return _read(env, outvars)


def _constants(closed: Any) -> Environment:
    constvars = closed.jaxpr.constvars
    return dict(zip(constvars, map(_constant, constvars, closed.consts), strict=True))


def _call(closed: Any, operands: Values) -> Values:
    env = _constants(closed) | dict(zip(closed.jaxpr.invars, operands, strict=True))
    return _run(closed.jaxpr.eqns, env, closed.jaxpr.outvars)


class _Block:
    """Equations that a loop runs again and again. They are run once on marks of their own, and
    each turn only looks up which of their operands reach which results."""

    def __init__(self, eqns: Sequence[Any], wanted: set[Any], varying: set[Any]) -> None:
        made = [var for eqn in eqns for var in eqn.outvars]
        self._eqns, self._varying = eqns, varying
        self.invars = list(jaxprs.read_by(eqns, []).difference(made))
        self.outvars = [var for var in made if var in wanted]
        self._summaries: dict[Any, Any] = {}

    def _summarize(self, operands: Values, reached: Sequence[Any]) -> list[Any]:
        env, count = {}, 0
        for var, value, where in zip(self.invars, operands, reached, strict=True):
            own = value.marks
            if value.depends:
                own, first, count = own.copy(), count, count + int(where.sum())
                own[where] = np.array([1 | 2 << bit for bit in range(first, count)], object)
            env[var] = Value(own, None if var in self._varying else value.known)
        results = _run(self._eqns, env, self.outvars)
        return [
            (value, marks.set_bits(value.marks) if value.depends else None) for value in results
        ]

    def __call__(self, operands: Values) -> Values:
        reached = [np.asarray(value.marks > 1) for value in operands]
        sources = [v.marks[where] for v, where in zip(operands, reached, strict=True) if v.depends]
        table = np.concatenate([np.ones(1, object), *sources])
        if len(self._eqns) < _LEAST_SUMMARIZED or len(table) > _COLUMNS_AT_ONCE:
            return _run(self._eqns, dict(zip(self.invars, operands, strict=True)), self.outvars)
        key = tuple(x.tobytes() for x in (*reached, *(v.marks.astype(bool) for v in operands)))
        if key not in self._summaries:
            self._summaries[key] = self._summarize(operands, reached)

        def looked_up(like: Marks, places: Any, bits: Any) -> Value:
            return Value(marks.joined_into(like.size, places, table[bits]).reshape(like.shape))

        return [looked_up(v.marks, *bits) if bits else v for v, bits in self._summaries[key]]


def _counted(jaxpr: Any, known: set[Any], counters: set[Any]) -> set[Any]:
    """The counters, and what is computed from them and from constants alone."""
    known, counted = known | counters, set(counters)
    for eqn in jaxpr.eqns:
        if known.issuperset(read := jaxprs.variables(eqn.invars)):
            known.update(eqn.outvars)
            if counted.intersection(read):
                counted.update(eqn.outvars)
    return counted


class _Body:
    """A loop's. Equations that read a counter, such as the slices that it indexes, are run in each
    turn, and those between them are blocks."""

    def __init__(self, closed: Any, consts: Values, counters: Sequence[bool]) -> None:
        jaxpr = closed.jaxpr
        self._fixed = _constants(closed) | dict(zip(jaxpr.invars, consts, strict=False))
        self._invars, self._outvars = jaxpr.invars[len(consts) :], jaxpr.outvars
        known = {var for var, value in self._fixed.items() if value.known is not None}
        counted = _counted(jaxpr, known, set(itertools.compress(self._invars, counters)))
        varying = set(self._invars)
        for eqn in jaxpr.eqns:
            if varying.intersection(jaxprs.variables(eqn.invars)):
                varying.update(eqn.outvars)

        def counts(eqn: Any) -> bool:
            return not counted.isdisjoint(jaxprs.variables(eqn.invars))

        groups = [(key, list(eqns)) for key, eqns in itertools.groupby(jaxpr.eqns, counts)]
        self._parts: list[Any] = []
        wanted = set(jaxprs.variables(jaxpr.outvars))
        for reads_counter, eqns in reversed(groups):
            self._parts[:0] = eqns if reads_counter else [_Block(eqns, wanted, varying)]
            wanted |= jaxprs.read_by(eqns, [])

    def __call__(self, operands: Values) -> Values:
        env = self._fixed | dict(zip(self._invars, operands, strict=True))
        for part in self._parts:
            given = _read(env, part.invars)
            results = part(given) if isinstance(part, _Block) else _evaluate(part, given)
            env.update(zip(part.outvars, results, strict=True))
        return _read(env, self._outvars)


def _same(these: Values, those: Values) -> bool:
    return all(np.array_equal(a.marks, b.marks) for a, b in zip(these, those, strict=True))


def _settled(body: _Body, carry: Values, xs: Values) -> Values:
    """The results of any number of turns."""
    carry = [Value(value.marks) for value in carry]
    while True:
        results = body(carry + xs)
        joined = [Value(join(a.marks, b.marks)) for a, b in zip(carry, results, strict=False)]
        if _same(carry, joined):
            return joined + results[len(carry) :]
        carry = joined


def _while(eqn: Any, operands: Values) -> Values:
    first = eqn.params["cond_nconsts"]
    last = first + eqn.params["body_nconsts"]
    return _settled(_Body(eqn.params["body_jaxpr"], operands[first:last], []), operands[last:], [])


def _stacked(values: Sequence[Value]) -> Value:
    """Reverse mode keeps a loop's indices so, for the loop that goes back."""
    known = [value.known for value in values if value.known is not None]
    stacked = np.stack([value.marks for value in values])
    return Value(stacked, np.stack(known) if len(known) == len(values) else None)


def _scan(eqn: Any, operands: Values) -> Values:
    first, carried = jaxprs.scan_counts(eqn)
    length, consts, rest = eqn.params["length"], operands[:first], operands[first:]
    is_long = length > _MOST_COUNTED
    counters = [v.known is not None and v.known.dtype.kind in "biu" and not is_long for v in rest]
    body = _Body(eqn.params["jaxpr"], consts, counters)

    def kept(values: Values) -> Values:
        return [v if keeps else Value(v.marks) for v, keeps in zip(values, counters, strict=False)]

    carry, xs = kept(rest)[:carried], kept(rest)[carried:]
    shapes = [var.aval.shape for var in eqn.outvars]
    if not length:
        return carry + list(map(Value.unknown, shapes[carried:]))
    if is_long and not any(x.depends for x in xs):
        results = _settled(body, carry, [Value.unknown(x.marks.shape[1:]) for x in xs])
        return [Value(np.broadcast_to(v.marks, s)) for v, s in zip(results, shapes, strict=True)]
    order, turns = -1 if eqn.params["reverse"] else 1, []
    for turn in range(length)[::order]:
        own = [
            Value(x.marks[turn, ...], None if x.known is None else x.known[turn, ...]) for x in xs
        ]
        results = body(carry + own)
        carry = kept(results[:carried])
        turns.append(results[carried:])
    return carry + [_stacked(each[::order]) for each in zip(*turns, strict=True)]


def _cond(eqn: Any, operands: Values) -> Values:
    (index, *rest), branches = operands, eqn.params["branches"]
    if index.known is not None:
        return _call(branches[min(max(int(index.known), 0), len(branches) - 1)], rest)
    results = zip(*(_call(branch, rest) for branch in branches), strict=True)
    return [Value(join(*(value.marks for value in each))) for each in results]


_CONTROL = {"cond": _cond, "scan": _scan, "while": _while}


def pattern(linear: Linear) -> Pattern:
    """The elements of its matrix that may not be zero."""
    (_, count), context = linear.shape, list(map(_unknown, linear.jaxpr.jaxpr.invars[:-1]))
    rows: list[NDArray[np.intp]] = [np.zeros(0, np.intp)]
    columns = rows.copy()
    for first in range(0, count, _COLUMNS_AT_ONCE):
        vector, width = np.ones(count, object), min(_COLUMNS_AT_ONCE, count - first)
        vector[first : first + width] = [1 | 2 << bit for bit in range(width)]
        (result,) = _call(linear.jaxpr, [*context, Value(vector)])
        found = result.marks >> 1
        check_nonzeros(sum(map(len, rows)) + sum(map(int.bit_count, found.tolist())))
        places, bits = marks.set_bits(found)
        rows.append(places)
        columns.append(bits + first)
    return Pattern(linear.shape, np.concatenate(rows), np.concatenate(columns)).in_order()
