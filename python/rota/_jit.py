"""`rota.jit`: export and load on the first call with each kind of arguments."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from rota import _statics
from rota._draft import drafting
from rota._entry import Entry
from rota._errors import InputError
from rota._export import require_exporter
from rota._program import Program
from rota._trees import LEFT_OUT

MOST_CACHED = 256


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    interruptible: bool = False,
    check: bool = True,
) -> Callable[..., Any]:
    """Like `jax.jit`, but the calls run in Rota and return NumPy arrays.

    A program is kept for each structure, shape and type of the arguments and each value of the
    static ones, up to the last 256. The other options are those of `export`. Inside a function
    that JAX is tracing, `fn` is simply called. With no `fn`, it returns a decorator.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        statics = _statics.declare(fn, static_argnums, static_argnames)
        return _jit(fn, statics, interruptible, check)

    return decorate if fn is None else decorate(fn)


def _jit(
    fn: Callable[..., Any], statics: _statics.Statics, interruptible: bool, check: bool
) -> Callable[..., Any]:
    require_exporter()
    import jax
    from jax._src.config import trace_context
    from jax._src.core import trace_state_clean

    from rota._jax import exporter

    has_statics = any(statics)
    options = exporter.Options(interruptible=interruptible, check=check)
    programs: dict[Hashable, Program] = {}
    exporting = threading.RLock()

    def export(key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
        with exporting:
            if key not in programs:
                if len(programs) == MOST_CACHED:
                    del programs[next(iter(programs))]
                with drafting() as draft:
                    exporter.function(Entry(call, *args, kwargs=kwargs), options, draft)
                    programs[key] = draft.load()
            return programs[key]

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not trace_state_clean():
            return fn(*args, **kwargs)
        given, named, fixed = _split(statics, args, kwargs) if has_statics else (args, kwargs, ())
        leaves, structure = jax.tree_util.tree_flatten((given, named) if named else given)
        key = (structure, bool(named), fixed, trace_context(), *map(_signature, leaves))
        return (programs.get(key) or export(key, args, kwargs))(*given, **named)

    _statics.mark(call, statics)
    return call


def _split(
    statics: _statics.Statics, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], tuple[Any, ...]]:
    """The arguments with the static ones left out, and a key for those."""
    positions = statics.positions(len(args))
    fixed: list[tuple[int | str, Any]] = [(place, args[place]) for place in positions]
    fixed += [(name, kwargs[name]) for name in sorted(statics.names & kwargs.keys())]
    for place, value in fixed:
        try:
            hash(value)
        except TypeError:
            raise InputError(
                f"the static argument {place!r} must be hashable, and {value!r:.60} is not"
            ) from None
    return (
        tuple(LEFT_OUT if place in positions else arg for place, arg in enumerate(args)),
        {name: LEFT_OUT if name in statics.names else arg for name, arg in kwargs.items()},
        tuple((place, type(value), value) for place, value in fixed),
    )


def _signature(leaf: Any) -> Any:
    try:
        return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
    except AttributeError:
        return type(leaf)
