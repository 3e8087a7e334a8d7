"""Chooses what a call need not compute, since it depends on nothing that calls change."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from jax.extend import source_info_util

from rota._jax import jaxprs
from rota._jax.jaxprs import LEAST_WEIGHT_BYTES, size_of, variables
from rota._xla.views import Axis, View, merged

# A result that is this many times larger than its sources is cheaper to redo than to store.
MOST_GROWTH = 4

_LOOPS_AND_BRANCHES = ("scan", "while", "cond")
_KEPT = "rota.widening"


class Policy(NamedTuple):
    may_move: Callable[[Any], bool]  # an equation, out of the call
    may_store: Callable[[Any], bool]  # a variable
    keeps_views: bool  # a rearrangement stays in the call wherever it costs nothing there


class Hoisted(NamedTuple):
    early: list[Any]  # the equations that give `stored`
    stored: list[Any]
    late: list[Any]  # the equations that are left to each call


class _Use(NamedTuple):
    """A variable's reader, past any views that stay in the call. None is the jaxpr's caller."""

    eqn: Any
    var: Any


def kept(source_info: Any) -> Any:
    """For an equation that must stay in the call."""
    return source_info.replace(name_stack=source_info_util.new_name_stack(_KEPT))


def is_kept(eqn: Any) -> bool:
    return str(eqn.source_info.name_stack) == _KEPT


def _is_in_order(view: View) -> bool:
    """Whether a kernel reads it as fast as a copy of it."""
    pairs = zip(view.shape, view.strides, strict=True)
    strides = [stride for size, stride in pairs if size > 1 and stride]
    return strides == sorted(strides, reverse=True) and strides[-1:] in ([], [1])


def _sums_in_one_run(use: _Use, view: View) -> bool:
    sides = zip(use.eqn.invars, use.eqn.params["dimension_numbers"][0], strict=True)
    summed = (axes for atom, axes in sides if atom is use.var)
    runs = (merged([Axis(view.shape[a], (view.strides[a],)) for a in axes]) for axes in summed)
    return all(len(run) <= 1 for run in runs)


class _Hoister:
    def __init__(self, known: Collection[Any], heavy: Collection[Any], policy: Policy) -> None:
        self._policy = policy
        self._heavy = set(heavy)
        # For all that is known: its size, or that of its sources if it is not worth storing.
        self._footprints = {var: size_of(var) for var in known}
        self._views: dict[Any, View] = {}
        self._worthwhile: set[Any] = set()  # the results of equations that are worth moving

    def _is_known(self, eqn: Any) -> bool:
        def must_stay(each: Any) -> bool:
            return jaxprs.varies(each) or not self._policy.may_move(each)

        if is_kept(eqn):
            return False

        is_pure = not eqn.effects and all(var in self._footprints for var in variables(eqn.invars))
        return is_pure and not jaxprs.holds(eqn, must_stay)

    def weigh(self, eqn: Any) -> None:
        if not self._is_known(eqn):
            return
        read = variables(eqn.invars)
        sources = sum(self._footprints[var] for var in read)
        is_small = sum(map(size_of, eqn.outvars)) <= MOST_GROWTH * sources + LEAST_WEIGHT_BYTES
        for var in eqn.outvars:
            self._footprints[var] = size_of(var) if is_small else min(sources, size_of(var))
        if not self._heavy.isdisjoint([*read, *eqn.outvars]):
            self._heavy.update(eqn.outvars)
            if is_small and all(map(self._policy.may_store, eqn.outvars)):
                self._worthwhile.update(eqn.outvars)
        if self._policy.keeps_views and len(read) == len(eqn.invars) == len(eqn.outvars) == 1:
            operand = self._views.get(read[0]) or View.dense(getattr(read[0].aval, "shape", ()))
            if view := jaxprs.rearranged(eqn, operand):
                self._views[eqn.outvars[0]] = view

    def _is_free(self, use: _Use) -> bool:
        """Whether the reader takes a view as it is. Products have strides, and a kernel is fused
        with it, but a loop or a branch would be given a copy."""
        view = self._views[use.var]
        name = use.eqn and use.eqn.primitive.name
        if name == "dot_general":
            return _sums_in_one_run(use, view)
        if name == "conv_general_dilated":
            return use.var is use.eqn.invars[1]
        wants_memory = (*_LOOPS_AND_BRANCHES, "dot_general", "conv_general_dilated")
        has_copy = name and jaxprs.holds(use.eqn, lambda e: e.primitive.name in wants_memory)
        return _is_in_order(view) and not has_copy

    def split(self, eqns: Sequence[Any], outvars: Sequence[Any]) -> Hoisted:
        uses: dict[Any, list[_Use]] = collections.defaultdict(list)
        for var in variables(outvars):
            uses[var].append(_Use(None, var))
        stored, late = [], []
        for eqn in reversed(eqns):
            used = [var for var in eqn.outvars if var in uses]
            if not (used or eqn.effects):
                continue
            is_view = bool(used) and used[0] in self._views
            stays = is_view and all(map(self._is_free, uses[used[0]]))
            if used and used[0] in self._worthwhile and not stays:
                stored += used[::-1]
                continue
            late.append(eqn)
            for var in variables(eqn.invars):
                uses[var] += uses[used[0]] if is_view else [_Use(eqn, var)]
        known = [eqn for eqn in eqns if any(var in self._footprints for var in eqn.outvars)]
        return Hoisted(jaxprs.needed(known, stored), stored[::-1], late[::-1])


def hoist(
    eqns: Sequence[Any],
    outvars: Sequence[Any],
    known: Collection[Any],
    heavy: Collection[Any],
    policy: Policy,
) -> Hoisted:
    """Only what is or depends on one of `heavy` is stored, since XLA folds the rest of `known`."""
    hoister = _Hoister(known, heavy, policy)
    for eqn in eqns:
        hoister.weigh(eqn)
    return hoister.split(eqns, outvars)
