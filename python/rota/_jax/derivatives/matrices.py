"""A flat function's Jacobian and weighted Hessian, as their nonzeros."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rota._jax import jaxprs
from rota._jax.derivatives import colouring, dependence, stages
from rota._jax.derivatives.colouring import Terms
from rota._jax.derivatives.linear import Linear, Pattern, cut, joined
from rota._jax.flat import spec_of

Vectorial = Callable[[Sequence[Any]], Any]  # from the context to a vector


class Matrix(NamedTuple):
    pattern: Pattern  # in order
    nonzeros: Vectorial


def _terms(linear: Linear, full: Pattern, wanted: Pattern, is_symmetric: bool) -> list[Terms]:
    found = stages.split(linear, wanted)
    if found is None:
        return (colouring.symmetric if is_symmetric else colouring.general)(linear, full, wanted)
    parts, rest = found
    full = dependence.pattern(rest)
    left = np.flatnonzero(full.has(wanted))
    others = colouring.general(rest, full, wanted.take(left))
    return parts + [dataclasses.replace(each, targets=left[each.targets]) for each in others]


def _matrix(pattern: Pattern, parts: Sequence[Terms], dtype: Any) -> Matrix:
    return Matrix(
        pattern, lambda context: colouring.total(parts, len(pattern.rows), context, dtype)
    )


@dataclasses.dataclass(frozen=True)
class Function:
    """`variables` are the places among the jaxpr's arguments of those that are differentiated, and
    `results` those of its results that are."""

    jaxpr: Any
    variables: Sequence[int]
    results: Sequence[int]

    @property
    def dtype(self) -> Any:
        avals = [*self._likes, *(self.jaxpr.out_avals[index] for index in self.results)]
        return jnp.result_type(*(aval.dtype for aval in avals))

    @property
    def _likes(self) -> list[Any]:
        return [self.jaxpr.in_avals[index] for index in self.variables]

    @property
    def shape(self) -> tuple[int, int]:
        height = sum(self.jaxpr.out_avals[index].size for index in self.results)
        return height, sum(like.size for like in self._likes)

    @property
    def _context(self) -> list[Any]:
        return list(map(spec_of, self.jaxpr.in_avals))

    def _vector(self, size: int) -> Any:
        return jax.ShapeDtypeStruct((size,), self.dtype)

    def _value(self, context: Sequence[Any]) -> Any:
        results = jaxprs.run(self.jaxpr, context)
        return joined([results[index] for index in self.results], self.dtype)

    def _of_variables(self, fn: Vectorial, context: Sequence[Any]) -> tuple[Any, list[Any]]:
        def changed(*variables: Any) -> Any:
            new = dict(zip(self.variables, variables, strict=True))
            return fn([new.get(index, array) for index, array in enumerate(context)])

        return changed, [context[index] for index in self.variables]

    def _pushed(self, fn: Vectorial, context: Sequence[Any], vector: Any) -> Any:
        return jax.jvp(*self._of_variables(fn, context), cut(vector, self._likes))[1]

    def _pulled(self, fn: Vectorial, context: Sequence[Any], vector: Any) -> Any:
        changed, variables = self._of_variables(fn, context)
        return joined(jax.vjp(changed, *variables)[1](vector), self.dtype)

    def _derivative(
        self, fn: Vectorial, context: Sequence[Any], height: int
    ) -> tuple[Linear, bool]:
        """And whether it is the transpose, as it must be for a custom_vjp."""
        pushed = functools.partial(self._pushed, fn)
        forward = Linear.of(pushed, context, self._vector(self.shape[1]))
        eqns = forward.jaxpr.jaxpr.eqns
        if not any(jaxprs.holds(eqn, lambda e: e.primitive.name == "custom_lin") for eqn in eqns):
            return forward, False
        return Linear.of(functools.partial(self._pulled, fn), context, self._vector(height)), True

    @functools.cached_property
    def jacobian(self) -> Matrix:
        linear, is_transposed = self._derivative(self._value, self._context, self.shape[0])
        full = dependence.pattern(linear)
        parts = _terms(linear, full, full, is_symmetric=False)
        if not is_transposed:
            return _matrix(full, parts, self.dtype)
        places = np.argsort(np.argsort(full.transposed().keys))
        parts = [dataclasses.replace(part, targets=places[part.targets]) for part in parts]
        return _matrix(full.transposed().in_order(), parts, self.dtype)

    def _gradient(self, context: Sequence[Any]) -> Any:
        return self._pulled(self._value, context[:-1], context[-1])

    def _forward_gradient(self, context: Sequence[Any]) -> Any:
        pattern, nonzeros = self.jacobian
        terms = nonzeros(context[:-1]) * context[-1][pattern.rows]
        return jnp.zeros(self.shape[1], self.dtype).at[pattern.columns].add(terms)

    @functools.cached_property
    def hessian(self) -> Matrix:
        """Its upper triangle. The multipliers of the results end its context."""
        height, width = self.shape
        context = [*self._context, self._vector(height)]
        try:
            linear, _ = self._derivative(self._gradient, context, width)
        except (TypeError, ValueError):  # a while loop has no reverse mode
            _ = self.jacobian  # which cannot be planned within a trace
            linear, _ = self._derivative(self._forward_gradient, context, width)
        full = dependence.pattern(linear)
        upper = full.take((full.rows <= full.columns) & full.has(full.transposed()))
        return _matrix(upper, _terms(linear, full, upper, is_symmetric=True), self.dtype)
