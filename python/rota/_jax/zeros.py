"""Has `begin` make its large arrays of zeros, where it closed over NumPy's.

As constants they would be stored in the file, and copied whole into every request's caches.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from rota._jax import jaxprs


def _is_large_zeros(atom: Any, value: Any) -> bool:
    if not jaxprs.is_weight(atom) or jax.dtypes.issubdtype(atom.aval.dtype, jax.dtypes.extended):
        return False
    array = np.asarray(value)
    if array.flat[0] != 0:  # which spares reading the weights
        return False
    return not np.ascontiguousarray(array).view(np.uint8).any()  # -0.0 is not all zero bytes


def made_in_the_call(closed: Any) -> Any:
    """The same function. Zeros that it multiplies are weights, and stay constants."""
    jaxpr = closed.jaxpr
    products = [
        e for e in jaxpr.eqns if e.primitive.name in ("dot_general", "conv_general_dilated")
    ]
    factors = {id(atom) for eqn in products for atom in eqn.invars}
    consts = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    eqns: list[Any] = []
    made: dict[int, Any] = {}

    def replaced(atom: Any) -> Any:
        value = atom.val if isinstance(atom, core.Literal) else consts.get(atom)
        if id(atom) not in made and value is not None:
            made[id(atom)] = atom
            if id(atom) not in factors and _is_large_zeros(atom, value):
                zeros = jax.make_jaxpr(lambda: jnp.zeros(atom.aval.shape, atom.aval.dtype))()
                if not zeros.consts:
                    eqns.extend(zeros.jaxpr.eqns[:-1])
                    made[id(atom)] = core.Var(atom.aval)
                    eqns.append(zeros.jaxpr.eqns[-1].replace(outvars=[made[id(atom)]]))
        return made.get(id(atom), atom)

    for eqn in jaxpr.eqns:
        invars = list(map(replaced, eqn.invars))
        eqns.append(eqn.replace(invars=invars))
    outvars = list(map(replaced, jaxpr.outvars))
    return closed.replace(jaxpr=jaxpr.replace(eqns=eqns, outvars=outvars))
