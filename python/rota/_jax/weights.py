"""Folds what depends on a function's large constants alone.

XLA would copy such constants several times and fold them slowly, so they become arguments of the
module. It then cannot fold them at all, so that is done here, once.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend import core

from rota._jax import hoisting, jaxprs
from rota._jax.flat import from_words
from rota._jax.opening import Opened
from rota._jax.stablehlo import lower_closed
from rota._xla import client


def _compute(closed: Any) -> Sequence[Any]:
    """jit's libraries for sums can crash or be wrong, so those are taken without, in the child.
    The rest, such as transposing a model's weights, is spared the copies."""
    module, arrays = lower_closed(closed)
    has_sums = re.search(r"stablehlo\.(convolution|dot_general|reduce)", module)
    needs_this_process = re.search(r"custom_call @(?!lapack_)", module)
    if needs_this_process or not has_sums:
        run = jax.jit(lambda given: jaxprs.run(core.ClosedJaxpr(closed.jaxpr, given), ()))
        return list(run(closed.consts))
    results = client.run_in_jax(module, arrays, client.Trial(is_precise=True, only_products=True))
    return list(map(from_words, results, closed.out_avals))


def fold(model: Any, opened: Opened, keeps_views: bool) -> tuple[dict[Any, Any], list[Any]]:
    """The constants, with those that were computed, and the equations that are left."""
    consts = opened.consts
    policy = hoisting.Policy(lambda _: True, lambda _: True, keeps_views)
    weights = list(filter(jaxprs.is_weight, consts))
    early, stored, late = hoisting.hoist(opened.eqns, opened.outvars, consts, weights, policy)
    values = _compute(jaxprs.close(model, consts, [], stored, early)) if stored else []
    return consts | dict(zip(stored, values, strict=True)), late
