"""What `jax.export` makes, as a function to export."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rota._errors import ExportError


def deserialize(contents: bytes) -> jax.export.Exported:
    try:
        return jax.export.deserialize(bytearray(contents))
    except Exception as error:  # flatbuffers raises whatever a damaged offset leads to
        raise ExportError(
            f"JAX cannot read it as a serialized Exported: {type(error).__name__}: {error}"
        ) from None


def needs_x64(exported: jax.export.Exported) -> bool:
    dtypes = [aval.dtype for aval in (*exported.in_avals, *exported.out_avals)]
    return any(dtype in (np.float64, np.int64, np.uint64, np.complex128) for dtype in dtypes)


def as_function(exported: jax.export.Exported, count: int) -> Callable[..., Any]:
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
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def own_arguments(exported: jax.export.Exported) -> tuple[Sequence[Any], dict[str, Any]]:
    """The shapes and types that it was exported for."""
    for aval in exported.in_avals:
        if any(map(jax.export.is_symbolic_dim, aval.shape)):
            raise ExportError(
                f"it takes {aval.str_short()}, and shapes must be fixed. "
                "rota.export(exported, *examples) takes those of the examples"
            )
    specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in exported.in_avals]
    args, kwargs = jax.tree.unflatten(exported.in_tree, specs)
    return args, kwargs
