"""Opens up the inner jits that have weights or parameters in them, so that those can be seen."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from rota._jax.jaxprs import is_identity, is_weight, variables

_JAX = os.path.dirname(jax.__file__) + os.sep


def _holds_weights(eqn: Any) -> bool:
    jaxpr = eqn.params["jaxpr"].jaxpr
    return any(map(is_weight, jaxpr.constvars)) or any(
        any(isinstance(atom, core.Literal) and is_weight(atom) for atom in inner.invars)
        or (inner.primitive.name == "jit" and _holds_weights(inner))
        for inner in jaxpr.eqns
    )


def _is_jaxs_own(jaxpr: Any) -> bool:
    return _JAX in (jaxpr.debug_info.func_src_info or "")


def _is_transposed(value: Any) -> bool:
    """Whether NumPy has done the transposing, where JAX cannot see it."""
    if isinstance(value, jax.Array):
        return False
    flags = np.asarray(value).flags
    return flags.f_contiguous and not flags.c_contiguous


class Opened:
    """The jaxpr's equations and results, over its own arguments and `consts`."""

    def __init__(self, closed: Any, params: Sequence[Any], keeps_views: bool) -> None:
        self._keeps_views = keeps_views
        self.consts: dict[Any, Any] = {}
        self.eqns: list[Any] = []
        self._vars_by_id: dict[int, Any] = {}
        self._fixed = set(params)  # what depends on constants and parameters alone
        self._heavy = set(params)  # those of them that depend on a weight or a parameter
        self.outvars = self._absorb(closed, closed.jaxpr.invars, None)

    def _constant(self, aval: Any, value: Any) -> Any:
        if self._keeps_views and is_weight(core.Var(aval)) and _is_transposed(value):
            base = np.asarray(value).T
            closed = jax.make_jaxpr(jax.numpy.transpose)(
                jax.ShapeDtypeStruct(base.shape, aval.dtype)
            )
            return self._absorb(closed, [self._constant(closed.in_avals[0], base)], None)[0]
        if id(value) not in self._vars_by_id:
            var = self._vars_by_id[id(value)] = core.Var(aval)
            self.consts[var] = value
            self._fixed.add(var)
            if is_weight(var):
                self._heavy.add(var)
        return self._vars_by_id[id(value)]

    def _absorb(self, closed: Any, args: Sequence[Any], source: Any) -> list[Any]:
        """JAX traces its own functions once for all callers, so `source` gives them this one's."""
        jaxpr = closed.jaxpr
        names = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, closed.consts, strict=True):
            names[var] = self._constant(var.aval, value)

        def renamed(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return self._constant(atom.aval, atom.val) if is_weight(atom) else atom
            return names[atom]

        for eqn in jaxpr.eqns:
            inputs = [renamed(atom) for atom in eqn.invars]
            copy = eqn.replace(invars=inputs, source_info=source or eqn.source_info)
            names.update(zip(eqn.outvars, self._add(copy), strict=True))
        return [renamed(atom) for atom in jaxpr.outvars]

    def _add(self, eqn: Any) -> list[Any]:
        read = variables(eqn.invars)
        is_heavy = not self._heavy.isdisjoint(read)
        if is_heavy and is_identity(eqn):
            return list(eqn.invars)
        if eqn.primitive.name == "jit" and not eqn.effects and (is_heavy or _holds_weights(eqn)):
            inner = eqn.params["jaxpr"]
            source = eqn.source_info if _is_jaxs_own(inner.jaxpr) else None
            return self._absorb(inner, eqn.invars, source)
        outputs = [core.Var(var.aval) for var in eqn.outvars]
        self.eqns.append(eqn.replace(outvars=outputs))
        if self._fixed.issuperset(read):
            self._fixed.update(outputs)
            self._heavy.update(outputs if is_heavy else ())
        return outputs
