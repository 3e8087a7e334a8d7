"""Small questions about jaxprs, and making new ones."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from rota import _ports
from rota._xla.views import View

# Smaller constants stay in the module, where XLA treats them just as it does under jax.jit.
LEAST_WEIGHT_BYTES = 16 * 1024

# The primitives that only call a jaxpr, unless they are differentiated or mapped.
CALLS = (
    *("jit", "closed_call", "call", "eval_jaxpr", "remat2", "checkpoint", "composite"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "xla_metadata_call"),
)


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def size_of(atom: Any) -> int:
    aval = atom.aval
    return int(math.prod(aval.shape) * aval.dtype.itemsize) if hasattr(aval, "dtype") else 0


def is_storable(atom: Any) -> bool:
    dtype = getattr(atom.aval, "dtype", None)
    return isinstance(dtype, np.dtype) and _ports.is_supported(dtype)


def is_weight(atom: Any) -> bool:
    """For a constant, whether it is kept out of the module."""
    return is_storable(atom) and size_of(atom) >= LEAST_WEIGHT_BYTES


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from _items(item)
    else:
        yield value


def inner_jaxprs(eqn: Any) -> list[Any]:
    items = _items(list(eqn.params.values()))
    found = (item for item in items if isinstance(item, core.Jaxpr | core.ClosedJaxpr))
    return [item.jaxpr if isinstance(item, core.ClosedJaxpr) else item for item in found]


def callee(eqn: Any) -> Any:
    """The jaxpr of one of CALLS."""
    return next(eqn.params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in eqn.params)


def holds(eqn: Any, matters: Callable[[Any], bool]) -> bool:
    """Whether the equation matters, or any inside it."""
    inside = (each for jaxpr in inner_jaxprs(eqn) for each in jaxpr.eqns)
    return matters(eqn) or any(holds(each, matters) for each in inside)


def is_symbolic(eqn: Any) -> bool:
    """Whether its shapes or its own parameters have a size that varies."""
    shapes = [getattr(atom.aval, "shape", ()) for atom in (*eqn.invars, *eqn.outvars)]
    return any(map(jax.export.is_symbolic_dim, _items([shapes, list(eqn.params.values())])))


def is_identity(eqn: Any) -> bool:
    if eqn.primitive.name == "convert_element_type":  # it may change only the weak type
        return bool(eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype)
    return eqn.primitive.name in ("copy", "device_put", "stop_gradient", "name")


def rearranged(eqn: Any, view: View) -> View | None:
    """The result as a view of what the operand is a view of."""
    params, shape = eqn.params, eqn.outvars[0].aval.shape
    match eqn.primitive.name:
        case "transpose":
            return view.transposed(params["permutation"])
        case "reshape" | "squeeze" if eqn.primitive.name == "squeeze" or not params["dimensions"]:
            return view.reshaped(shape)
        case "slice":
            return view.sliced(
                shape, params["start_indices"], params["strides"] or [1] * len(shape)
            )
        case "broadcast_in_dim":
            return view.broadcast(shape, params["broadcast_dimensions"])
    return view if is_identity(eqn) else None


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many then are carried."""
    if "ft_in" in eqn.params:  # newer JAX
        consts, carried, _ = map(len, eqn.params["ft_in"].unpack())
        return consts, carried
    return eqn.params["num_consts"], eqn.params["num_carry"]


@contextlib.contextmanager
def context_of(eqn: Any) -> Iterator[None]:
    """What is bound in it has the equation's source line and scopes."""
    names = source_info_util.current_name_stack() + eqn.source_info.name_stack
    with (
        source_info_util.user_context(eqn.source_info.traceback, name_stack=names),
        eqn.ctx.manager,
    ):
        yield


def needed(eqns: Sequence[Any], outvars: Sequence[Any]) -> list[Any]:
    """Those that the results depend on, or that have effects."""
    used, kept = set(variables(outvars)), []
    for eqn in reversed(eqns):
        if eqn.effects or used.intersection(eqn.outvars):
            kept.append(eqn)
            used.update(variables(eqn.invars))
    return kept[::-1]


def read_by(eqns: Sequence[Any], outvars: Sequence[Any]) -> set[Any]:
    return {*variables(outvars), *(var for eqn in eqns for var in variables(eqn.invars))}


def close(
    model: Any,
    consts: dict[Any, Any],
    invars: Sequence[Any],
    outvars: Sequence[Any],
    eqns: Sequence[Any],
) -> Any:
    """A closed jaxpr, named as the jaxpr `model` is, with those of `consts` that it reads."""
    read = read_by(eqns, outvars)
    consts = {var: value for var, value in consts.items() if var in read}
    effects = set().union(*(eqn.effects for eqn in eqns))
    debug_info = model.debug_info._replace(arg_names=None, result_paths=None)
    jaxpr = core.Jaxpr(list(consts), list(invars), list(outvars), list(eqns), effects, debug_info)
    return core.ClosedJaxpr(jaxpr, list(consts.values()))


def run(closed: Any, args: Sequence[Any]) -> list[Any]:
    return list(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *args))
