"""Finds the results of a jaxpr that are only its arguments, handed through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax.extend import core

from rota._jax import jaxprs

Origins = list[int | None]  # for each result, the index of the argument that it is

_CALLS = ("jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
# A key is made from its words, and the words from the key.
_REINTERPRETATIONS = ("random_wrap", "random_unwrap")


def _carried(body: Any, first: int, count: int, first_outside: int) -> Origins:
    """For a loop whose body has `count` carries, from its argument `first` on."""
    inner = origins(body)
    return [
        first_outside + index if index < count and origin == first + index else None
        for index, origin in enumerate(inner)
    ]


def _through(eqn: Any) -> Sequence[int | None]:
    name, params = eqn.primitive.name, eqn.params
    if jaxprs.is_identity(eqn) or name in _REINTERPRETATIONS:
        return range(len(eqn.outvars))
    if name in _CALLS:
        return origins(jaxprs.inner_jaxprs(eqn)[0])
    if name == "cond":  # the first operand chooses the branch
        columns = zip(*map(origins, jaxprs.inner_jaxprs(eqn)), strict=True)
        return [c[0] + 1 if c[0] is not None and len(set(c)) == 1 else None for c in columns]
    if name == "while":
        consts, carries = params["body_nconsts"], len(eqn.outvars)
        return _carried(params["body_jaxpr"].jaxpr, consts, carries, len(eqn.invars) - carries)
    if name == "scan":
        (body,), (consts, carries) = jaxprs.inner_jaxprs(eqn), jaxprs.scan_counts(eqn)
        return _carried(body, consts, carries, consts)
    return [None] * len(eqn.outvars)


def origins(jaxpr: Any) -> Origins:
    found: dict[Any, int | None] = {var: index for index, var in enumerate(jaxpr.invars)}

    def origin(atom: Any) -> int | None:
        return None if isinstance(atom, core.Literal) else found.get(atom)

    for eqn in jaxpr.eqns:
        if any(origin(atom) is not None for atom in eqn.invars):
            for var, index in zip(eqn.outvars, _through(eqn), strict=True):
                found[var] = None if index is None else origin(eqn.invars[index])
    return list(map(origin, jaxpr.outvars))
