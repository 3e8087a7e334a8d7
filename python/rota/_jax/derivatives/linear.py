"""Matrices that are known only by their products, and the patterns of their nonzeros."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from numpy.typing import NDArray

from rota._errors import ExportError
from rota._jax import jaxprs
from rota._jax.flat import spec_of

MOST_NONZEROS = 2**24

ELEMENTWISE = {
    *jaxprs.ELEMENTWISE,
    *("acos", "acosh", "add_any", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil"),
    *("copy", "cos", "cosh", "erf", "erfc", "expm1", "floor", "integer_pow", "is_finite", "log"),
    *("log1p", "logistic", "name", "one_minus_square", "pow", "round", "rsqrt", "sin", "sinh"),
    *("sqrt", "square", "stop_gradient", "tan", "tanh"),
}

Indices = NDArray[np.intp]


def check_nonzeros(count: int) -> None:
    if count > MOST_NONZEROS:
        raise ExportError(
            f"the matrix is past the limit of {MOST_NONZEROS:,} nonzeros: name fewer inputs in "
            "wrt=, or see docs/solvers.md for what makes a pattern dense"
        )


class Pattern(NamedTuple):
    """Some of a matrix's elements."""

    shape: tuple[int, int]
    rows: Indices
    columns: Indices

    @property
    def keys(self) -> Indices:
        """Each one's place in the dense matrix, by columns."""
        return self.columns * self.shape[0] + self.rows

    def take(self, which: Any) -> Pattern:
        return Pattern(self.shape, self.rows[which], self.columns[which])

    def in_order(self) -> Pattern:
        return self.take(np.argsort(self.keys))

    def transposed(self) -> Pattern:
        return Pattern(self.shape[::-1], self.columns, self.rows)

    def has(self, others: Pattern) -> NDArray[np.bool_]:
        return np.isin(others.keys, self.keys)


@dataclasses.dataclass(frozen=True)
class Linear:
    """The jaxpr maps some arrays, the context, and then a vector to the matrix times that."""

    jaxpr: Any

    @staticmethod
    def of(
        product: Callable[[Sequence[Any], Any], Any], context: Sequence[Any], like: Any
    ) -> Linear:
        """`context` has the types of those arrays, and `like` that of the vector."""
        closed = jax.make_jaxpr(lambda *xs: product(xs[:-1], xs[-1]))(*context, like)
        eqns = jaxprs.needed(closed.jaxpr.eqns, closed.jaxpr.outvars)
        return Linear(closed.replace(jaxpr=closed.jaxpr.replace(eqns=eqns)))

    def __call__(self, context: Sequence[Any], vector: Any) -> Any:
        return jaxprs.run(self.jaxpr, [*context, vector])[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.jaxpr.out_avals[0].size, self.jaxpr.in_avals[-1].size

    @property
    def dtype(self) -> Any:
        return self.jaxpr.out_avals[0].dtype

    @property
    def context(self) -> list[Any]:
        return list(map(spec_of, self.jaxpr.in_avals[:-1]))

    def transposed(self) -> Linear | None:
        """None if JAX has no reverse mode for it, as with a while loop."""

        def product(context: Sequence[Any], vector: Any) -> Any:
            zeros = jnp.zeros(self.shape[1], self.dtype)
            return jax.vjp(lambda x: self(context, x), zeros)[1](vector)[0]

        try:
            return Linear.of(product, self.context, spec_of(self.jaxpr.out_avals[0]))
        except (NotImplementedError, TypeError, ValueError):
            return None


def joined(arrays: Sequence[Any], dtype: Any) -> Any:
    flat = [jnp.ravel(array).astype(dtype) for array in arrays]
    return jnp.concatenate(flat) if flat else jnp.zeros(0, dtype)


def cut(vector: Any, likes: Sequence[Any]) -> list[Any]:
    """The inverse of `joined`."""
    ends = itertools.accumulate(math.prod(like.shape) for like in likes)
    return [
        vector[end - math.prod(like.shape) : end].reshape(like.shape).astype(like.dtype)
        for like, end in zip(likes, ends, strict=True)
    ]


class Call(NamedTuple):
    """A jaxpr, and the two runs of an equation's operands that it takes."""

    jaxpr: Any
    consts: slice
    arguments: slice


def called(eqn: Any) -> Call | None:
    """For an equation that, once it is differentiated, does no more than call a jaxpr."""
    if eqn.primitive.name == "custom_linear_solve":
        lengths = eqn.params["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        consts = slice(first, first + lengths.solve)
        return Call(eqn.params["jaxprs"].solve, consts, slice(sum(lengths), None))
    if eqn.primitive.name not in jaxprs.CALLS:
        return None
    inner = jaxprs.callee(eqn)
    closed = inner if isinstance(inner, core.ClosedJaxpr) else core.ClosedJaxpr(inner, ())
    return Call(closed, slice(0), slice(None))
