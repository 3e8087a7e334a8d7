"""A jaxpr while it is put together, with what is known of each variable."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from rota._jax import jaxprs
from rota._jax.flat import spec_of
from rota._jax.jaxprs import variables

# The passes that follow a variable back recurse, so they stop at one with a longer history.
_MOST_HEIGHT = 100


@functools.lru_cache(maxsize=1024)
def _traced(fn: Callable[..., Any], specs: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """A model's layers are alike, so few calls are traced."""
    return jax.make_jaxpr(functools.partial(fn, **dict(options[1:])))(*specs).jaxpr


def _is_repeatable(eqn: Any) -> bool:
    return not eqn.effects and not jaxprs.holds(eqn, jaxprs.varies)


class Builder:
    """What is fixed depends on constants and parameters alone. It is heavy if one of those is a
    weight or a parameter."""

    def __init__(self, params: Sequence[Any]) -> None:
        self.consts: dict[Any, Any] = {}
        self.eqns: list[Any] = []  # where equations are now added
        self.producers: dict[Any, Any] = {}
        self._places: dict[Any, int] = {}
        self._fixed = set(params)
        self._heights: dict[Any, int] = {}  # the longest run of equations behind what is fixed
        self._heavy = set(params)
        self._replaceable = set(params)  # the fixed that depend on a parameter
        self._values: dict[Any, Any] = {}

    def is_fixed(self, atom: Any) -> bool:
        return isinstance(atom, core.Literal) or atom in self._fixed

    def is_heavy(self, atom: Any) -> bool:
        return not isinstance(atom, core.Literal) and atom in self._heavy

    def is_constant(self, atom: Any) -> bool:
        return self.is_fixed(atom) and self._replaceable.isdisjoint(variables([atom]))

    def producer(self, atom: Any) -> Any:
        return None if isinstance(atom, core.Literal) else self.producers.get(atom)

    def origin(self, atom: Any) -> Any:
        """The producer, unless too many equations are behind it."""
        eqn = self.producer(atom)
        return eqn if eqn and self._heights.get(atom, 0) <= _MOST_HEIGHT else None

    def behind(self, atoms: Sequence[Any], known: Container[Any] = ()) -> list[Any]:
        """The equations that they depend on, in an order in which they can run."""
        found, left = {}, list(atoms)
        while left:
            if (eqn := self.producer(atom := left.pop())) and not (
                atom in known or id(eqn) in found
            ):
                found[id(eqn)] = eqn
                left += eqn.invars
        return sorted(found.values(), key=lambda eqn: self._places[eqn.outvars[0]])

    def value(self, atom: Any) -> Any:
        """Of a constant. It is computed now, and kept only if it is light."""
        heavy: dict[Any, Any] = {}
        values = collections.ChainMap(heavy, self._values, self.consts)

        def read(each: Any) -> Any:
            is_literal = isinstance(each, core.Literal)
            return np.asarray(each.val, each.aval.dtype) if is_literal else values[each]

        for eqn in self.behind([atom], known=self._values):
            results = jaxprs.bind(eqn.primitive, list(map(read, eqn.invars)), eqn.params)
            results = results if eqn.primitive.multiple_results else [results]
            kept = heavy if self.is_heavy(eqn.outvars[0]) else self._values
            kept.update(zip(eqn.outvars, results, strict=True))
        return read(atom)

    def add_constant(self, aval: Any, value: Any) -> Any:
        var = core.Var(aval)
        self.consts[var] = value
        self._fixed.add(var)
        if jaxprs.is_weight(var):
            self._heavy.add(var)
        return var

    def add(self, eqn: Any) -> list[Any]:
        """Adds a copy of the equation, and returns its results."""
        outputs, read = [core.Var(var.aval) for var in eqn.outvars], variables(eqn.invars)
        self.eqns.append(eqn.replace(outvars=outputs))
        self.producers.update(dict.fromkeys(outputs, self.eqns[-1]))
        self._places.update(dict.fromkeys(outputs, len(self._places)))
        if self._fixed.issuperset(read) and _is_repeatable(eqn):
            self._fixed.update(outputs)
            height = 1 + max((self._heights.get(var, 0) for var in read), default=0)
            self._heights.update(dict.fromkeys(outputs, height))
            for kind in (self._heavy, self._replaceable):
                kind.update(() if kind.isdisjoint(read) else outputs)
        return outputs

    def emit(
        self, fn: Callable[..., Any], atoms: Sequence[Any], source: Any, /, **options: Hashable
    ) -> Any:
        """Adds what `fn` does to make its one result, which must need no constant array. The
        equations get `source` as their source info."""
        specs = tuple(spec_of(atom.aval) for atom in atoms)
        trace = _traced.__wrapped__ if any(map(jaxprs.has_symbolic_shape, atoms)) else _traced
        jaxpr = trace(fn, specs, (jax.enable_x64.value, *options.items()))
        names = dict(zip(jaxpr.invars, atoms, strict=True))

        def renamed(atom: Any) -> Any:
            return atom if isinstance(atom, core.Literal) else names[atom]

        for eqn in jaxpr.eqns:
            copy = eqn.replace(invars=list(map(renamed, eqn.invars)), source_info=source)
            names.update(zip(eqn.outvars, self.add(copy), strict=True))
        return renamed(jaxpr.outvars[0])

    @contextlib.contextmanager
    def adding_to(self, eqns: list[Any]) -> Iterator[list[Any]]:
        outer, self.eqns = self.eqns, eqns
        try:
            yield eqns
        finally:
            self.eqns = outer

    def giving(self, var: Any, result: Any) -> None:
        """Makes the last equation, which gave `result`, give `var` in its place."""
        assert self.eqns[-1].outvars == [result]
        self.eqns[-1] = self.eqns[-1].replace(outvars=[var])
