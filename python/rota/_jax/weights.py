"""Takes the large arrays that a function closes over out of its jaxpr.

XLA would copy such constants several times and fold them slowly, so they become parameters. It then
cannot fold them at all, so whatever depends on them alone is computed here, once.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from rota import _ports
from rota._jax.stablehlo import lower_closed
from rota._jax.tracing import from_words
from rota._xla import client

# Smaller constants stay in the module, where XLA treats them just as it does under jax.jit.
LEAST_WEIGHT_BYTES = 16 * 1024


def _bytes(atom: Any) -> int:
    aval = atom.aval
    return int(math.prod(aval.shape) * aval.dtype.itemsize) if hasattr(aval, "dtype") else 0


def _is_weight(atom: Any) -> bool:
    if _bytes(atom) < LEAST_WEIGHT_BYTES:
        return False
    return isinstance(atom.aval.dtype, np.dtype) and _ports.is_supported(atom.aval.dtype)


def run(jaxpr: Any, consts: Sequence[Any], args: Sequence[Any]) -> list[Any]:
    return list(jax.core.eval_jaxpr(jaxpr, consts, *args))


class Separated:
    """A jaxpr as a function of its arguments and its `weights`."""

    def __init__(self, closed: Any) -> None:
        self._given: dict[Any, Any] = {}  # the constants' values
        self._vars_by_id: dict[int, Any] = {}
        self._derived: set[Any] = set()  # what depends on constants alone
        self._heavy: set[Any] = set()  # the weights, and what is derived from one
        self._constant_eqns: list[Any] = []
        self._eqns: list[Any] = []
        outvars = self._absorb(closed, closed.jaxpr.invars)

        used = [atom for eqn in self._eqns for atom in eqn.invars] + outvars
        heavy = list(dict.fromkeys(atom for atom in used if self._is_in(atom, self._heavy)))
        values = {var: value for var, value in self._given.items() if var not in self._heavy}
        values.update(zip(heavy, self._evaluate(closed.jaxpr, heavy), strict=True))
        self._small = {var: value for var, value in values.items() if not _is_weight(var)}
        large = [var for var in values if var not in self._small]
        self.weights = [np.asarray(values[var]) for var in large]
        self._jaxpr = _jaxpr(
            closed.jaxpr, [*self._small, *large], closed.jaxpr.invars, outvars, self._eqns
        )

    def __call__(self, args: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        return run(self._jaxpr, [*self._small.values(), *weights], args)

    @staticmethod
    def _is_in(atom: Any, among: set[Any]) -> bool:
        return not isinstance(atom, core.Literal) and atom in among

    def _constant(self, aval: Any, value: Any) -> Any:
        if id(value) not in self._vars_by_id:
            var = self._vars_by_id[id(value)] = core.Var(aval)
            self._given[var] = value
            self._derived.add(var)
            if _is_weight(var):
                self._heavy.add(var)
        return self._vars_by_id[id(value)]

    def _absorb(self, closed: Any, args: Sequence[Any]) -> list[Any]:
        """Copies the equations, opening up each inner jit that has weights in it."""
        jaxpr = closed.jaxpr
        names = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, closed.consts, strict=True):
            names[var] = self._constant(var.aval, value)

        def renamed(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return self._constant(atom.aval, atom.val) if _is_weight(atom) else atom
            return names[atom]

        for eqn in jaxpr.eqns:
            inputs = [renamed(atom) for atom in eqn.invars]
            is_heavy = any(self._is_in(atom, self._heavy) for atom in inputs)
            if (
                eqn.primitive.name == "jit"
                and not eqn.effects
                and (is_heavy or _holds_weights(eqn))
            ):
                outputs = self._absorb(eqn.params["jaxpr"], inputs)
            else:
                outputs = [core.Var(var.aval) for var in eqn.outvars]
                self._add(eqn.replace(invars=inputs, outvars=outputs), is_heavy)
            names.update(zip(eqn.outvars, outputs, strict=True))
        return [renamed(atom) for atom in jaxpr.outvars]

    def _add(self, eqn: Any, is_heavy: bool) -> None:
        is_constant = (
            not eqn.effects
            and all(isinstance(atom, core.Literal) or atom in self._derived for atom in eqn.invars)
            # A broadcast is cheaper to redo than to store.
            and sum(map(_bytes, eqn.outvars))
            <= 4 * sum(map(_bytes, eqn.invars)) + LEAST_WEIGHT_BYTES
        )
        if is_constant:
            self._constant_eqns.append(eqn)
            self._derived.update(eqn.outvars)
        if is_constant and is_heavy:
            self._heavy.update(eqn.outvars)
        else:
            self._eqns.append(eqn)

    def _evaluate(self, model: Any, wanted: list[Any]) -> list[Any]:
        derived = [var for var in wanted if var not in self._given]
        values = dict(self._given)
        if derived:
            jaxpr = _jaxpr(model, list(self._given), [], derived, self._constant_eqns)
            results = _compute(jaxpr, list(self._given.values()))
            values.update(zip(derived, results, strict=True))
        return [values[var] for var in wanted]


def _compute(jaxpr: Any, consts: list[Any]) -> Sequence[Any]:
    """jit's libraries for sums can crash or be wrong, so those are taken without, in the child.
    The rest, such as transposing a model's weights, is spared the copies."""
    module, arrays = lower_closed(core.ClosedJaxpr(jaxpr, consts))
    has_sums = re.search(r"stablehlo\.(convolution|dot_general|reduce)", module)
    needs_this_process = re.search(r"custom_call @(?!lapack_)", module)
    if needs_this_process or not has_sums:
        return list(jax.jit(lambda given: run(jaxpr, given, ()))(consts))
    results = client.run_in_jax(module, arrays, client.Trial(is_precise=True, only_products=True))
    return [
        from_words(*pair) for pair in zip(results, (v.aval for v in jaxpr.outvars), strict=True)
    ]


def _holds_weights(eqn: Any) -> bool:
    jaxpr = eqn.params["jaxpr"].jaxpr
    return any(map(_is_weight, jaxpr.constvars)) or any(
        any(isinstance(atom, core.Literal) and _is_weight(atom) for atom in inner.invars)
        or (inner.primitive.name == "jit" and _holds_weights(inner))
        for inner in jaxpr.eqns
    )


def _jaxpr(
    model: Any, constvars: list[Any], invars: list[Any], outvars: list[Any], eqns: list[Any]
) -> Any:
    effects = set().union(*(eqn.effects for eqn in eqns))
    debug_info = model.debug_info._replace(arg_names=None, result_paths=None)
    return core.Jaxpr(constvars, invars, outvars, eqns, effects, debug_info)
