"""What `jax.export` makes, as an entry to export."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rota._entry import Entry
from rota._errors import ExportError
from rota._jax.padding import names_in, substitute
from rota._jax.sizes import read_sizes


def deserialize(contents: bytes) -> jax.export.Exported:
    try:
        return jax.export.deserialize(bytearray(contents))
    except Exception as error:  # flatbuffers raises whatever a damaged offset leads to
        raise ExportError(
            f"JAX cannot read it as a serialized Exported: {type(error).__name__}: {error}"
        ) from None


def needs_x64(fn: Any) -> bool:
    if not isinstance(fn, jax.export.Exported):
        return False
    dtypes = [aval.dtype for aval in (*fn.in_avals, *fn.out_avals)]
    return any(dtype in (np.float64, np.int64, np.uint64, np.complex128) for dtype in dtypes)


def _as_function(exported: jax.export.Exported, count: int) -> Callable[..., Any]:
    """An artifact keeps no names, so its `count` arguments are arg0, arg1 and so on."""
    if "cpu" not in exported.platforms:
        raise ExportError(
            f"it was exported for {', '.join(exported.platforms)}: "
            "give jax.export.export platforms=['cpu']"
        )

    def call(*args: Any, **kwargs: Any) -> Any:
        return exported.call(*args, **kwargs)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(f"arg{index}", kind) for index in range(count)]
    parameters.append(inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD))
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _own_arguments(
    exported: jax.export.Exported, leading: int, change: Callable[[Any], Any]
) -> tuple[Any, dict[str, Any]]:
    """Its arguments past the leading ones, and its keywords, with each aval changed."""
    args, kwargs = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    return jax.tree.map(change, (args[leading:], kwargs))  # type: ignore[no-any-return]


def _at_bounds(aval: Any, bounds: dict[str, int]) -> jax.ShapeDtypeStruct:
    if not bounds.keys() >= {*names_in(aval.shape)}:
        raise ExportError(
            f"it takes {aval.str_short()}, and shapes must be fixed. rota.export(exported, "
            "*examples) takes those of the examples, and sizes= lists the sizes to compile for"
        )
    return jax.ShapeDtypeStruct(substitute(aval.shape, bounds), aval.dtype)


def as_entry(entry: Entry, leading: int) -> Entry:
    """Examples and `shapes` that are left out are the artifact's own. Its `leading` arguments are
    the parameters and the state."""
    exported = entry.fn
    if not isinstance(exported, jax.export.Exported):
        return entry
    entry = copy.copy(entry)
    if not (entry.args or entry.kwargs):
        bounds, _ = read_sizes({} if entry.sizes is None else entry.sizes)
        entry.args, entry.kwargs = _own_arguments(
            exported, leading, lambda a: _at_bounds(a, bounds)
        )
    if entry.sizes is not None and entry.shapes is None:
        args, kwargs = _own_arguments(exported, leading, lambda a: ", ".join(map(str, a.shape)))
        entry.shapes = [*args, *(kwargs.get(name) for name in entry.kwargs)]
    entry.fn = _as_function(exported, leading + len(entry.args))
    return entry
