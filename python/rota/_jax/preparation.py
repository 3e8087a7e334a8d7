"""Gathers what depends on the parameters alone, from all entries, into the manifest's `prepare`. So
it does with what widens small weights for a reader that cannot take them as they are."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from jax.extend import core

from rota import _ports
from rota._jax import hoisting, jaxprs
from rota._jax.jaxprs import variables


def _may_move(eqn: Any) -> bool:
    """A load has no deadline, and should not fail for what a call would report."""
    return bool(eqn.primitive.name != "while" and "callback" not in eqn.primitive.name)


_POLICY = hoisting.Policy(_may_move, jaxprs.is_storable, keeps_views=True)


def _contents(aval: Any, value: Any) -> Hashable:
    return aval, hashlib.sha256(_ports.as_array(value).tobytes()).digest()


class Preparation:
    """Equal equations are merged, so entries and variants share their results."""

    def __init__(self) -> None:
        self.consts: dict[Any, Any] = {}
        self.params: dict[Any, str] = {}  # with their ids
        self.eqns: list[Any] = []
        self.outputs: dict[Any, str] = {}  # likewise
        self.model: Any = None
        self._made: dict[Hashable, list[Any]] = {}

    def _source(self, var: Any, given: Any, is_param: bool) -> Any:
        key = given if is_param else _contents(var.aval, given)
        if key not in self._made:
            self._made[key] = [core.Var(var.aval)]
            (self.params if is_param else self.consts)[self._made[key][0]] = given
        return self._made[key][0]

    def _merge(self, eqn: Any, inputs: list[Any]) -> list[Any]:
        operands = (_contents(a.aval, a.val) if isinstance(a, core.Literal) else a for a in inputs)
        key: Hashable = (eqn.primitive, tuple(sorted(eqn.params.items())), tuple(operands))
        try:
            hash(key)
        except TypeError:
            key = object()
        if key not in self._made:
            self._made[key] = [core.Var(var.aval) for var in eqn.outvars]
            self.eqns.append(eqn.replace(invars=inputs, outvars=self._made[key]))
        return self._made[key]

    def take(
        self,
        model: Any,
        eqns: Sequence[Any],
        outvars: Sequence[Any],
        params: Mapping[Any, str],
        consts: Mapping[Any, Any],
    ) -> tuple[dict[Any, str], list[Any]]:
        """The ids of the variables that are now prepared, and the equations that are left."""
        heavy = [*params, *filter(jaxprs.may_be_widened, consts)]
        if not heavy:
            return {}, list(eqns)
        early, stored, late = hoisting.hoist(eqns, outvars, [*params, *consts], heavy, _POLICY)
        ours: dict[Any, Any] = {}
        for eqn in early:
            for var in variables(eqn.invars):
                if var not in ours:
                    is_param = var in params
                    ours[var] = self._source(var, (params if is_param else consts)[var], is_param)
            inputs = [a if isinstance(a, core.Literal) else ours[a] for a in eqn.invars]
            ours.update(zip(eqn.outvars, self._merge(eqn, inputs), strict=True))
        self.model = model
        outputs = self.outputs
        return {var: outputs.setdefault(ours[var], f"d{len(outputs)}") for var in stored}, late
