"""Keeps the messages of equinox.error_if, which are otherwise only in a Python callback."""

from __future__ import annotations

import inspect
import json
from typing import Any

import numpy as np
from jax._src import callback as callbacks
from jax.interpreters import mlir

from rota._xla import graph


def _messages(callback: Any) -> list[str]:
    """Equinox's callback takes an index, and raises that one of the messages in its closure."""
    function = getattr(callback, "callback_func", None)
    if not inspect.isfunction(function) or function.__module__ != "equinox._errors":
        return []
    is_first = function.__code__.co_argcount == 1  # a second one follows, for TPUs
    return list(map(str, inspect.getclosurevars(function).nonlocals.get("msgs", ()))) * is_first


def _lower_callback(context: Any, *operands: Any, **params: Any) -> Any:
    messages = _messages(params["callback"])
    if not messages or [aval.shape for aval in context.avals_in] != [()]:
        return callbacks.pure_callback_lowering(context, *operands, **params)

    def branch(index: Any) -> Any:
        """Python counts a negative index from the end."""
        index = index.astype(np.int32)
        return index + len(messages) * (index < 0).astype(np.int32)

    avals = [context.avals_in[0].update(dtype=np.dtype(np.int32), weak_type=False)]
    index = mlir.lower_fun(branch, False)(context.replace(avals_out=avals), *operands)
    results = callbacks.pure_callback_lowering(context.replace(avals_in=avals), *index, **params)
    graph.tell_xla(graph.producer(results[0]), {graph.MESSAGES: json.dumps(messages)})
    return results


LOWERING_RULE = (callbacks.pure_callback_p, _lower_callback)
