"""Marks the matrices from which differentiation starts, whose zeros are structural."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from rota._jax import jaxprs
from rota._xla.scalar.structural import SEED_SCOPE


def seed(ones: Any, dtype: Any) -> jax.Array:
    """Ones where the booleans are true. Export may drop what the zeros multiply."""
    with jax.named_scope(SEED_SCOPE):
        # The comparison keeps tracing from folding the conversion, and its scope with it.
        return (jnp.asarray(ones, jnp.int32) != 0).astype(dtype)


def _is_basis(eqn: Any) -> bool:
    """Only the stack tells the identity of jax.jacfwd or jax.jacrev from one of the user's."""
    if eqn.primitive.name != "convert_element_type" or eqn.invars[0].aval.dtype != bool:
        return False
    stack = eqn.source_info.traceback
    return stack is not None and any(code.co_name == "_std_basis" for code in stack.raw_frames()[0])


def _marked(item: Any) -> Any:
    if isinstance(item, core.ClosedJaxpr | core.Jaxpr):
        return mark(item)
    return tuple(map(_marked, item)) if type(item) is tuple else item


def _marked_eqn(eqn: Any) -> Any:
    if _is_basis(eqn):
        names = eqn.source_info.name_stack.extend(SEED_SCOPE)
        return eqn.replace(source_info=eqn.source_info.replace(name_stack=names))
    if jaxprs.holds(eqn, _is_basis):
        return eqn.replace(params={key: _marked(value) for key, value in eqn.params.items()})
    return eqn


def mark(jaxpr: Any) -> Any:
    """The same jaxpr, closed or not, with JAX's own seeds in SEED_SCOPE."""
    if isinstance(jaxpr, core.Jaxpr):
        return jaxpr.replace(eqns=list(map(_marked_eqn, jaxpr.eqns)))
    return jaxpr.replace(jaxpr=mark(jaxpr.jaxpr))
