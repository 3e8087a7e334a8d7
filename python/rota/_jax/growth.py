"""Finds what must not be stored in the file, as it would undo the saving of small weights."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rota._jax import hoisting, jaxprs
from rota._jax.jaxprs import size_of, variables

# Growth by this much, and an eighth more, is not worth a step at each load.
_SLACK_BYTES = 4096


class _Origin(NamedTuple):
    """Of a variable that depends on constants alone."""

    roots: frozenset[Any]  # those constants
    cost: int  # the bytes from which it can be made
    is_small: bool  # it is a small weight, or made from one


def _origins(eqns: Sequence[Any], consts: Collection[Any]) -> dict[Any, _Origin]:
    found = {v: _Origin(frozenset([v]), size_of(v), jaxprs.may_be_widened(v)) for v in consts}
    for eqn in eqns:
        read = set(variables(eqn.invars))
        if not read <= found.keys() or hoisting.is_kept(eqn) or jaxprs.holds(eqn, jaxprs.varies):
            continue
        roots = frozenset().union(*(found[var].roots for var in read))
        cost = min(sum(min(found[v].cost, size_of(v)) for v in each) for each in (read, roots))
        is_small = any(found[var].is_small for var in read)
        for var in eqn.outvars:
            found[var] = _Origin(
                roots, cost, is_small or (size_of(var) <= cost and jaxprs.may_be_widened(var))
            )
    return found


def widenings(eqns: Sequence[Any], outvars: Sequence[Any], consts: Collection[Any]) -> set[Any]:
    """What would take more room than the small weights that it is made of, and what only leads up
    to that and saves nothing, such as each half of some bytes."""
    origins = _origins(eqns, consts)
    found = {
        var
        for var, (_, cost, is_small) in origins.items()
        if is_small and size_of(var) > cost + cost // 8 + _SLACK_BYTES
    }
    calls = [eqn for eqn in eqns if not origins.keys() >= set(eqn.outvars)]
    read_by_calls = jaxprs.read_by(calls, outvars)
    for eqn in reversed(eqns):
        if not found.isdisjoint(eqn.outvars):
            others = set(variables(eqn.invars)) - read_by_calls
            found.update(var for var in others if size_of(var) >= origins[var].cost)
    return found
