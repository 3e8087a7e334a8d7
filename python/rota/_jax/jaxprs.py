"""Small questions about jaxprs, and making new ones."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core, source_info_util

from rota import _ports
from rota._xla.nested_views import NestedView
from rota._xla.views import View

_View = TypeVar("_View", View, NestedView)

# Smaller constants stay in the module, where XLA treats them just as it does under jax.jit.
LEAST_WEIGHT_BYTES = 16 * 1024

# The primitives that only call a jaxpr, unless they are differentiated or mapped.
CALLS = (
    *("jit", "closed_call", "call", "eval_jaxpr", "remat2", "checkpoint", "composite"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "xla_metadata_call"),
)
PRODUCTS = ("dot_general", "conv_general_dilated")
REARRANGEMENTS = ("broadcast_in_dim", "reshape", "slice", "squeeze", "tile", "transpose")
JOINS = ("concatenate", "stack")
# Those with which weights are unpacked, and their scales made.
ELEMENTWISE = (
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "exp"),
    *("and", "or", "xor", "not", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("eq", "ne", "lt", "le", "gt", "ge", "select_n", "exp2", "convert_element_type"),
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
    """For a constant, whether it is kept out of the module. XLA would widen a narrow number."""
    if not is_storable(atom):
        return False
    is_narrow = atom.aval.dtype.itemsize < 4 and atom.aval.dtype != np.bool_
    return bool((4 * atom.aval.size if is_narrow else size_of(atom)) >= LEAST_WEIGHT_BYTES)


def may_be_widened(atom: Any) -> bool:
    """Whether it is a weight of narrow numbers, or of words into which such are packed."""
    dtype: Any = getattr(atom.aval, "dtype", None)
    return is_weight(atom) and dtype != np.bool_ and (dtype.itemsize < 4 or dtype.kind in "iu")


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


def has_symbolic_shape(atom: Any) -> bool:
    return any(map(jax.export.is_symbolic_dim, getattr(atom.aval, "shape", ())))


def varies(eqn: Any) -> bool:
    """Whether calls may differ in its results even with the same operands."""
    return eqn.primitive.name == "rng_uniform" or is_symbolic(eqn)


def joined_axis(eqn: Any) -> int:
    return int(eqn.params.get("dimension", eqn.params.get("axis")))


def is_identity(eqn: Any) -> bool:
    if eqn.primitive.name == "convert_element_type":  # it may change only the weak type
        return bool(eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype)
    return eqn.primitive.name in ("copy", "device_put", "stop_gradient", "name")


def rearranged(eqn: Any, view: _View) -> _View | None:
    """The result as a view of what the operand is a view of, or None."""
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
        case "tile":
            spread = [
                size for pair in zip(params["reps"], view.shape, strict=True) for size in pair
            ]
            return view.broadcast(spread, range(1, len(spread), 2)).reshaped(shape)
    return view if is_identity(eqn) else None


def scan_counts(eqn: Any) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many then are carried."""
    if "ft_in" in eqn.params:  # newer JAX
        consts, carried, _ = map(len, eqn.params["ft_in"].unpack())
        return consts, carried
    return eqn.params["num_consts"], eqn.params["num_carry"]


def within(source: Any, caller: Any) -> Any:
    """The source info of an equation that leaves its call. Its scopes are counted from the call,
    and so is its Python stack after JAX 0.9."""
    traceback = source.traceback or caller.traceback
    if source.traceback and caller.traceback and hasattr(traceback, "__add__"):
        traceback += caller.traceback
    return source.replace(traceback=traceback, name_stack=caller.name_stack + source.name_stack)


@contextlib.contextmanager
def context_of(eqn: Any) -> Iterator[None]:
    """What is bound in it has the equation's source line and scopes."""
    source = within(eqn.source_info, source_info_util.current())
    with (
        source_info_util.user_context(source.traceback, name_stack=source.name_stack),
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


def bind(primitive: Any, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    found = primitive.get_bind_params(params)
    functions, params = found if isinstance(found, tuple) else ((), found)  # a pair in JAX 0.9
    return primitive.bind(*functions, *operands, **params)


def run(closed: Any, args: Sequence[Any]) -> list[Any]:
    return list(jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *args))
