"""From a function of arrays to StableHLO text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax._src import config
from jax._src.interpreters import mlir
from jaxlib.mlir.dialects import chlo
from numpy.typing import NDArray

from rota import _ports
from rota._jax import runtime_errors
from rota._xla.substitutes import JAX_EXPANDS_ERFC, MOST_ACCURATE_ERFC

_MOST_FRAMES = 100  # JAX 0.9 keeps 10, which may all be a library's


def _whole_erfc(_: Any, x: Any, accuracy: Any = None) -> list[Any]:
    if accuracy is lax.AccuracyMode.HIGHEST:
        return list(
            mlir.custom_call(MOST_ACCURATE_ERFC, result_types=[x.type], operands=[x]).results
        )
    return [chlo.erfc(x)]


def lower(fn: Callable[..., Any], arguments: Sequence[Any], is_rewritten: bool = False) -> str:
    """The module's parameters are exactly the arguments. One that `is_rewritten` goes to Rota's
    compiler, which looks for erfc and for the messages of errors."""
    rules: Any = (runtime_errors.LOWERING_RULE, *[(lax.erfc_p, _whole_erfc)] * JAX_EXPANDS_ERFC)
    traced = jax.jit(fn, keep_unused=True).trace(*arguments)
    with config.traceback_in_locations_limit(_MOST_FRAMES):
        lowered = traced.lower(
            lowering_platforms=("cpu",),
            _private_parameters=mlir.LoweringParameters(
                # Newer JAX would turn the remaining constants into parameters unknown to us.
                hoist_constants_as_args=False,
                override_lowering_rules=rules if is_rewritten else None,
            ),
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
