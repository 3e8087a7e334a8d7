"""Stores each large parameter of jnp.int4 or jnp.uint4 two values to a byte, as steps read it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, source_info_util
from numpy.typing import NDArray

from rota._jax import jaxprs, short_types
from rota._jax.builder import Builder
from rota._jax.opening import Opened
from rota._jax.planning import Source
from rota._jax.small import walk
from rota._jax.tracing import Traced
from rota._xla.views import View


def _is_wanted(value: NDArray[Any]) -> bool:
    is_weight = jaxprs.is_weight(core.Var(jax.core.ShapedArray(value.shape, value.dtype)))
    return is_weight and value.dtype in (jnp.int4, jnp.uint4)


def _summed_strides(traced: Traced) -> dict[int, int]:
    """For each parameter whose values a step would take in pairs, how far apart those are."""
    params = traced.jaxpr.jaxpr.invars[: len(traced.params)]
    paired = walk.rewrite(Opened(traced.jaxpr, params, keeps_views=True))
    return {index: paired[var] for index, var in enumerate(params) if var in paired}


def choose_axes(values: Sequence[NDArray[Any]], sources: Sequence[Source]) -> dict[int, int]:
    """From the index of each parameter that is to be stored so, to the axis of its pairs."""
    wanted = [index for index, value in enumerate(values) if _is_wanted(value)]
    strides: dict[int, int] = {}
    for source in sources if wanted else ():
        for traced in source.trace_at(source.sizes.example):
            strides = _summed_strides(traced) | strides
    axes: dict[int, int] = {}
    for index in wanted:
        dense = View.dense(values[index].shape)
        even = [axis for axis, size in enumerate(dense.shape) if size % 2 == 0]
        summed = [axis for axis in even if dense.strides[axis] == strides.get(index)]
        axes |= {index: (summed or even)[-1]} if even else {}
    return axes


def _taking_pairs(traced: Traced, axes: dict[int, int]) -> Traced:
    jaxpr, builder = traced.jaxpr.jaxpr, Builder(())
    invars, nowhere = list(jaxpr.invars), source_info_util.new_source_info()
    for index, axis in axes.items():
        aval = invars[index].aval
        shape = (*aval.shape[:axis], aval.shape[axis] // 2, *aval.shape[axis + 1 :])
        pairs = core.Var(aval.update(shape=shape, dtype=np.dtype(np.uint8)))
        values = builder.emit(
            short_types.from_nibbles, [pairs], nowhere, dtype=aval.dtype, axis=axis
        )
        builder.giving(invars[index], values)
        invars[index] = pairs
    consts = dict(zip(jaxpr.constvars, traced.jaxpr.consts, strict=True))
    closed = jaxprs.close(jaxpr, consts, invars, jaxpr.outvars, [*builder.eqns, *jaxpr.eqns])
    return dataclasses.replace(traced, jaxpr=closed)


def apply(source: Source, axes: dict[int, int]) -> Source:
    """With traces that take those parameters as they are stored."""

    def trace(inputs: Any) -> tuple[Traced, ...]:
        return tuple(_taking_pairs(traced, axes) for traced in source.trace(inputs))

    return dataclasses.replace(source, trace=trace) if axes else source
