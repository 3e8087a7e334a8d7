"""From a function of arrays to StableHLO text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir
from numpy.typing import NDArray

from rota import _ports


def lower(fn: Callable[..., Any], arguments: Sequence[Any]) -> str:
    """The module's parameters are exactly the arguments."""
    lowered = (
        jax.jit(fn, keep_unused=True)
        .trace(*arguments)
        .lower(
            lowering_platforms=("cpu",),
            # Newer JAX would turn the remaining constants into parameters unknown to us.
            _private_parameters=mlir.LoweringParameters(hoist_constants_as_args=False),
        )
    )
    return str(lowered.as_text(debug_info=True))


def lower_closed(closed: Any) -> tuple[str, list[NDArray[Any]]]:
    """A module that takes the jaxpr's arguments and then its constants, and those constants."""
    count = len(closed.in_avals)
    avals = [*closed.in_avals, *(var.aval for var in closed.jaxpr.constvars)]

    def main(*arrays: Any) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, arrays[count:], *arrays[:count])

    specs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    consts = [
        np.asarray(_ports.as_array(const), aval.dtype if isinstance(aval.dtype, np.dtype) else None)
        for const, aval in zip(closed.consts, avals[count:], strict=True)
    ]
    return lower(main, specs), consts
