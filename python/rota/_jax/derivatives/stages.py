"""Finds the stages in a matrix: one small function, mapped over many pieces of the vector.

Multiple shooting and collocation have this form. The matrix is then A + B M C, where M has a block
for each stage, and B and C are constant. Colouring the whole would give every value of every stage
a tangent for every colour, and most of those are zero. A loop over the stages has the same seeds in
each turn, so its body is small enough to be written out without them.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from rota._jax import jaxprs
from rota._jax.derivatives import colouring, dependence, lanes, marks
from rota._jax.derivatives.colouring import Terms
from rota._jax.derivatives.linear import Indices, Linear, Pattern, called, cut, joined
from rota._jax.flat import spec_of

_LEAST_STAGES = 8
_LEAST_EQUATIONS = 24  # in a stage. XLA makes one kernel of fewer.
_MOST_UNROLLED = 8  # turns of a loop within a stage
_STAGES_AT_ONCE = 4
_MOST_SHARED = 1024  # elements of a matrix that stages share. A larger one repays one product.

_PLACING = ("dynamic_slice", "dynamic_update_slice", "gather", "scatter", "scatter-add", "select_n")
_PRODUCTS = ("cumsum", "div", "dot_general", "mul", "reduce_sum")


def _read(env: Mapping[Any, Any], atoms: Sequence[Any]) -> list[Any]:
    return [atom.val if isinstance(atom, core.Literal) else env[atom] for atom in atoms]


def _bind(eqn: Any, operands: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    with jaxprs.context_of(eqn):
        results = jaxprs.bind(eqn.primitive, operands, params)
    return list(results) if eqn.primitive.multiple_results else [results]


def _unrolled(eqn: Any, operands: list[Any]) -> list[Any]:
    first, carried = jaxprs.scan_counts(eqn)
    carry, xs = operands[first : first + carried], operands[first + carried :]
    order, turns = -1 if eqn.params["reverse"] else 1, []
    for turn in range(eqn.params["length"])[::order]:
        own = [jax.lax.index_in_dim(x, turn, keepdims=False) for x in xs]
        results = _inlined(eqn.params["jaxpr"], [*operands[:first], *carry, *own])
        carry = results[:carried]
        turns.append(results[carried:])
    return carry + [jnp.stack(each[::order]) for each in zip(*turns, strict=True)]


def _is_short_loop(eqn: Any) -> bool:
    is_short = eqn.primitive.name == "scan" and 0 < eqn.params["length"] <= _MOST_UNROLLED
    return is_short and jaxprs.scan_counts(eqn)[1] > 0


def _is_iterative_solve(eqn: Any) -> bool:
    """Such a solve is linear only as a whole, so its steps have no transpose."""
    inner = called(eqn) if eqn.primitive.name == "custom_linear_solve" else None
    if inner is None:
        return False
    jaxpr = inner.jaxpr.jaxpr
    return not _stays_linear(jaxpr, jaxpr.invars[len(eqn.invars[inner.consts]) :])


def _stays_linear(jaxpr: Any, vectors: Sequence[Any]) -> bool:
    tangents = set(vectors)
    for eqn in jaxpr.eqns:
        if not (read := [var for var in jaxprs.variables(eqn.invars) if var in tangents]):
            continue
        tangents.update(eqn.outvars)
        if inner := called(eqn):
            given = [*eqn.invars[inner.consts], *eqn.invars[inner.arguments]]
            pairs = zip(inner.jaxpr.jaxpr.invars, given, strict=True)
            own = [var for var, atom in pairs if any(atom is each for each in read)]
            if not _stays_linear(inner.jaxpr.jaxpr, own):
                return False
        elif not (_is_linear(eqn, read) or eqn.primitive.name == "triangular_solve"):
            return False
    return True


def _inlined(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    """Runs it with its calls and its short loops opened."""
    jaxpr = closed.jaxpr
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))
    for eqn in jaxpr.eqns:
        operands = _read(env, eqn.invars)
        if (inner := called(eqn)) and not _is_iterative_solve(eqn):
            with jaxprs.context_of(eqn):
                results = _inlined(inner.jaxpr, operands[inner.consts] + operands[inner.arguments])
        elif _is_short_loop(eqn):
            results = _unrolled(eqn, operands)
        else:
            results = _bind(eqn, operands, eqn.params)
        env.update(zip(eqn.outvars, results, strict=True))
    return _read(env, jaxpr.outvars)


class _Laned(NamedTuple):
    var: Any
    axis: int | None  # None if the stages share it

    def spec(self, width: int) -> Any:
        return spec_of(self.var.aval, lanes.with_size(self.var.aval.shape, self.axis, width))


class _Step(NamedTuple):
    eqn: Any
    axis: int  # of the lanes, in its results
    axes: lanes.Axes  # and in its operands

    @property
    def reads(self) -> list[_Laned]:
        pairs = map(_Laned, self.eqn.invars, self.axes)
        return [pair for pair in pairs if not isinstance(pair.var, core.Literal)]

    @property
    def makes(self) -> list[_Laned]:
        return [_Laned(var, self.axis) for var in self.eqn.outvars]


@dataclasses.dataclass(frozen=True)
class _Stages:
    count: int
    steps: list[_Step]
    context: list[_Laned]
    tangents: list[_Laned]
    results: list[_Laned]

    def product(self, context: Sequence[Any], vector: Any, width: int) -> Any:
        """Of `width` blocks with one vector, as [rows, width]."""
        pieces = cut(vector, [each.spec(1) for each in self.tangents])
        shapes = [each.spec(width).shape for each in self.tangents]
        given = [*context, *map(jnp.broadcast_to, pieces, shapes)]
        env = dict(zip([*self.context, *self.tangents], given, strict=True))
        for step in self.steps:
            pairs = map(_Laned, step.eqn.invars, step.axes)
            operands = [p.var.val if isinstance(p.var, core.Literal) else env[p] for p in pairs]
            results = _bind(step.eqn, operands, lanes.narrowed(*step, width))
            env.update(zip(step.makes, results, strict=True))
        rows = (jnp.moveaxis(env[each], each.axis or 0, -1) for each in self.results)
        return jnp.concatenate([x.reshape(-1, width).astype(vector.dtype) for x in rows])

    def places(self, group: Sequence[_Laned]) -> Indices:
        """Where each stage's elements are in the joined arrays, as [elements, stages]."""
        found, first = [], 0
        for var, axis in group:
            own = first + np.arange(var.aval.size).reshape(var.aval.shape)
            own = own[..., None] if axis is None else np.moveaxis(own, axis, -1)
            found.append(
                np.broadcast_to(own, (*own.shape[:-1], self.count)).reshape(-1, self.count)
            )
            first += var.aval.size
        return np.concatenate(found)

    def width(self) -> int:
        shared = [each.var.aval.size for each in self.context if each.axis is None]
        return self.count if max(shared, default=0) > _MOST_SHARED else _STAGES_AT_ONCE


def _shape(eqn: Any) -> tuple[int, ...]:
    return tuple(getattr(eqn.outvars[0].aval, "shape", ())) if eqn.outvars else ()


def _size(eqn: Any) -> int:
    return 1 + sum(_size(each) for jaxpr in jaxprs.inner_jaxprs(eqn) for each in jaxpr.eqns)


def _is_linear(eqn: Any, tangents: Sequence[Any]) -> bool:
    """A loop gives values beside tangents, and those count as tangents too. This tells them apart
    where it matters: as factors, indices and conditions."""
    if not all(jnp.issubdtype(var.aval.dtype, jnp.inexact) for var in tangents):
        return False
    if eqn.primitive.name in _PRODUCTS:
        return len(tangents) == 1
    return eqn.primitive.name in (*marks.MOVES, *marks.LINEAR, *_PLACING)


class _Graph:
    """A linear function with no calls. A *tangent* depends on the vector. An equation *scales* if
    it joins one with something that depends on the context. Tangents after that are *scaled*."""

    def __init__(self, linear: Linear) -> None:
        self.linear = Linear.of(
            lambda context, vector: _inlined(linear.jaxpr, [*context, vector])[0],
            linear.context,
            spec_of(linear.jaxpr.in_avals[-1]),
        )
        self.jaxpr = jaxpr = self.linear.jaxpr.jaxpr
        self.tangents, varying = {jaxpr.invars[-1]}, set(jaxpr.invars[:-1])
        self.scaled: set[Any] = set()
        self.scaling: list[int] = []
        self._users: dict[Any, list[int]] = collections.defaultdict(list)  # and its maker
        for index, eqn in enumerate(jaxpr.eqns):
            read = jaxprs.variables(eqn.invars)
            for var in (*read, *eqn.outvars):
                self._users[var].append(index)
            varies = not varying.isdisjoint(read)
            if self.tangents.isdisjoint(read):
                varying.update(eqn.outvars if varies else ())
                continue
            self.tangents.update(eqn.outvars)
            if scales := varies or not _is_linear(eqn, [v for v in read if v in self.tangents]):
                self.scaling.append(index)
            if scales or not self.scaled.isdisjoint(read):
                self.scaled.update(eqn.outvars)
        inner = jaxprs.needed(jaxpr.eqns, [v for i in self.scaling for v in jaxpr.eqns[i].outvars])
        self._inner = {id(eqn) for eqn in inner}

    def _step(self, index: int, axis: int) -> _Step | None:
        eqn = self.jaxpr.eqns[index]
        axes = lanes.operand_axes(eqn, axis)
        return None if axes is None else _Step(eqn, axis, axes)

    def _flood(self, start: int, axis: int) -> dict[int, _Step]:
        """The equations that the lanes of that one's result go through, in either direction."""
        first = self._step(start, axis)
        found = {start: first} if first else {}
        pending, seen = list(found.values()), set()
        while pending:
            step = pending.pop()
            for laned in (*step.reads, *step.makes):
                if laned.axis is None or laned in seen:
                    continue
                seen.add(laned)
                for index in self._users[laned.var]:
                    if index not in found and (other := self._carrying(index, laned)):
                        found[index] = other
                        pending.append(other)
        return found

    def _carrying(self, index: int, laned: _Laned) -> _Step | None:
        shape = _shape(self.jaxpr.eqns[index])
        length = laned.var.aval.shape[laned.axis]
        steps = (self._step(index, axis) for axis, size in enumerate(shape) if size == length)
        return next((s for s in steps if s and laned in (*s.reads, *s.makes)), None)

    def _stages(self, flooded: Mapping[int, _Step], count: int) -> _Stages | None:
        """None unless all that comes between them and the vector, or the result, is constant."""
        steps, made = [], set()
        for _, step in sorted(flooded.items()):
            if all(each in made for each in step.reads if each.var in self.scaled):
                steps.append(step)
                made.update(step.makes)
        own, inside = {laned.var for laned in made} & self.scaled, {id(s.eqn) for s in steps}
        others = [eqn for eqn in self.jaxpr.eqns if id(eqn) not in inside]
        if own & jaxprs.read_by([eqn for eqn in others if id(eqn) in self._inner], []):
            return None
        leaving = own & jaxprs.read_by(others, self.jaxpr.outvars)
        results = [laned for step in steps for laned in step.makes if laned.var in leaving]
        wanted, kept = dict.fromkeys(results), []
        for step in reversed(steps):
            if any(laned in wanted for laned in step.makes):
                kept.append(step)
                wanted |= dict.fromkeys(step.reads)
        given = [laned for laned in wanted if laned not in made]
        tangents = [laned for laned in given if laned.var in self.tangents]
        context = [laned for laned in given if laned.var not in self.tangents]
        is_real = all(jnp.issubdtype(x.var.aval.dtype, jnp.floating) for x in tangents + results)
        if not is_real or sum(_size(step.eqn) for step in kept) < _LEAST_EQUATIONS:
            return None
        return _Stages(count, kept[::-1], context, tangents, results)

    def find(self) -> Iterator[_Stages]:
        tried: set[tuple[int, int]] = set()
        taken: set[int] = set()
        for start in self.scaling:
            shape = _shape(self.jaxpr.eqns[start])
            for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
                if shape[axis] < _LEAST_STAGES or start in taken or (start, axis) in tried:
                    continue
                flooded = {i: s for i, s in self._flood(start, axis).items() if i not in taken}
                tried.update((index, step.axis) for index, step in flooded.items())
                if stages := self._stages(flooded, shape[axis]):
                    taken.update(flooded)
                    yield stages

    def run(self, given: Mapping[Any, Any], wanted: Sequence[Any]) -> list[Any]:
        """Computes those variables from the given ones, which may be anywhere in the function."""
        env = dict(zip(self.jaxpr.constvars, self.linear.jaxpr.consts, strict=True)) | dict(given)
        missing, needed = set(jaxprs.variables(wanted)).difference(given), []
        for eqn in reversed(self.jaxpr.eqns):
            if missing.intersection(eqn.outvars):
                needed.append(eqn)
                missing.update(var for var in jaxprs.variables(eqn.invars) if var not in given)
        for eqn in reversed(needed):
            results = _bind(eqn, _read(env, eqn.invars), eqn.params)
            env.update((v, x) for v, x in zip(eqn.outvars, results, strict=True) if v not in given)
        return _read(env, wanted)

    def zeros(self, variables: Sequence[Any]) -> dict[Any, Any]:
        return {var: jnp.zeros(var.aval.shape, var.aval.dtype) for var in variables}

    def before(self, stages: _Stages) -> Linear:
        """C, from the vector to the stages' tangents."""
        vector, wanted = self.jaxpr.invars[-1], [each.var for each in stages.tangents]

        def product(_: Any, x: Any) -> Any:
            return joined(self.run({vector: x}, wanted), x.dtype)

        return Linear.of(product, [], spec_of(vector.aval))

    def after(self, stages: _Stages) -> Linear:
        """B, from the stages' results to the function's."""
        starts = [each.var for each in stages.results]
        inside, reached = {id(step.eqn) for step in stages.steps}, set(starts)
        for eqn in self.jaxpr.eqns:
            if id(eqn) not in inside and reached.intersection(jaxprs.variables(eqn.invars)):
                reached.update(eqn.outvars)
        read = jaxprs.read_by(
            [e for e in self.jaxpr.eqns if id(e) not in inside], self.jaxpr.outvars
        )
        others = list((self.tangents & read) - reached)

        def product(_: Any, x: Any) -> Any:
            given = dict(zip(starts, cut(x, [var.aval for var in starts]), strict=True))
            return self.run(self.zeros(others) | given, self.jaxpr.outvars)[0]

        size = sum(var.aval.size for var in starts)
        return Linear.of(product, [], jax.ShapeDtypeStruct((size,), self.linear.dtype))

    def without(self, found: Sequence[_Stages]) -> Linear:
        """A, which is the function with zeros for the stages' results."""
        results = [each.var for stages in found for each in stages.results]

        def product(context: Sequence[Any], x: Any) -> Any:
            given = dict(zip(self.jaxpr.invars, [*context, x], strict=True))
            return self.run(self.zeros(results) | given, self.jaxpr.outvars)[0]

        return Linear.of(product, self.linear.context, spec_of(self.jaxpr.invars[-1].aval))


def _matrix(constant: Linear) -> tuple[Pattern, Any]:
    full = dependence.pattern(constant)
    parts = colouring.general(constant, full, full)
    values = jax.jit(lambda: colouring.total(parts, len(full.rows), [], constant.dtype))()
    return full, np.asarray(values, np.float64)


def _matches(keys: Indices, ordered: Indices) -> tuple[Indices, Indices]:
    """Every pair of places at which the two are equal. The second is in rising order."""
    first, last = np.searchsorted(ordered, keys), np.searchsorted(ordered, keys, "right")
    which = np.repeat(np.arange(len(keys)), last - first)
    return which, np.arange(len(which)) + (last - np.cumsum(last - first))[which]


def _in_turns(array: Any, axis: int, width: int) -> Any:
    """With a first axis for the turns. The last turn repeats the last stage, to fill its lanes."""
    count = array.shape[axis]
    last = jax.lax.slice_in_dim(array, count - 1, count, axis=axis)
    array = jnp.concatenate([array, *[last] * (-count % width)], axis)
    shape = (*array.shape[:axis], math.ceil(count / width), width, *array.shape[axis + 1 :])
    return jnp.moveaxis(array.reshape(shape), axis, 0)


def _terms(graph: _Graph, stages: _Stages, wanted: Pattern) -> Terms:
    dtype, width = graph.linear.dtype, stages.width()
    rows, columns = stages.places(stages.results), stages.places(stages.tangents)
    block = dependence.pattern(
        Linear.of(
            lambda context, vector: stages.product(context, vector, 1)[:, 0],
            [each.spec(1) for each in stages.context],
            jax.ShapeDtypeStruct((len(columns),), dtype),
        )
    )

    # Each term is the product of an element of M, one of B and one of C.
    (b, b_values), (c, c_values) = _matrix(graph.after(stages)), _matrix(graph.before(stages))
    by_row = np.argsort(c.rows, kind="stable")
    in_m, in_b = _matches(rows[block.rows].ravel(), b.columns)
    which, in_c = _matches(columns[block.columns].ravel()[in_m], c.rows[by_row])
    in_m, in_b, in_c = in_m[which], in_b[which], by_row[in_c]
    keys = Pattern(wanted.shape, b.rows[in_b], c.columns[in_c]).keys
    which, targets = _matches(keys, wanted.keys)
    element, stage = np.divmod(in_m[which], stages.count)
    used, element = np.unique(element, return_inverse=True)
    read = block.take(used)
    colours = colouring.colour(block, read)

    def compute(context: Sequence[Any]) -> Any:
        given = dict(zip(graph.jaxpr.invars, context, strict=False))
        arrays = graph.run(given, [each.var for each in stages.context])
        pairs = list(zip(arrays, stages.context, strict=True))

        def turn(pieces: Sequence[Any]) -> Any:
            own = [array if x is None else x for x, array in zip(pieces, arrays, strict=True)]
            found = colouring.products(lambda x: stages.product(own, x, width), colours, dtype)
            return found[colours[read.columns], read.rows]

        if width == stages.count:
            return turn(arrays)
        pieces = [None if e.axis is None else _in_turns(x, e.axis, width) for x, e in pairs]
        return jax.lax.scan(lambda _, xs: (None, turn(xs)), None, pieces, turns)[1]

    turns = math.ceil(stages.count / width)
    sources = (stage // width * len(used) + element) * width + stage % width
    factors = b_values[in_b[which]] * c_values[in_c[which]]
    return Terms(compute, turns * len(used) * width, targets, sources, factors)


def split(linear: Linear, wanted: Pattern) -> tuple[list[Terms], Linear] | None:
    """The stages' terms of the wanted elements, which are in order, and the rest of the matrix."""
    if min(linear.shape) < _LEAST_STAGES:
        return None
    graph = _Graph(linear)
    found = list(graph.find())
    if not found:
        return None
    return [_terms(graph, stages, wanted) for stages in found], graph.without(found)
