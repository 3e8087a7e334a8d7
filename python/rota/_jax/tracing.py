"""Traces a function of pytrees into one of flat arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from rota import _ports
from rota._errors import ExportError, InputError
from rota._jax import structure
from rota._ports import Port


def _is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def _words(value: Any) -> Any:
    """Keys cross the boundary as their uint32 words."""
    return jax.random.key_data(value) if _is_key(jax.typeof(value)) else value


def from_words(array: Any, aval: Any) -> Any:
    return jax.random.wrap_key_data(array, impl=aval.dtype._impl) if _is_key(aval) else array


def _port(name: str, aval: Any) -> Port:
    if _is_key(aval):
        aval = jax.eval_shape(jax.random.key_data, aval)
    if not _ports.is_supported(np.dtype(aval.dtype)):
        raise ExportError(
            f'"{name}" has the type {aval.dtype}, which a program cannot take or give'
        )
    return Port(name, np.dtype(aval.dtype), tuple(aval.shape))


def _abstract(name: str, leaf: Any) -> jax.ShapeDtypeStruct:
    try:
        return jax.eval_shape(lambda value: value, leaf)  # type: ignore[no-any-return]
    except (TypeError, OverflowError):
        raise ExportError(
            f'"{name}" is {leaf!r:.60}, which JAX cannot take as an array. '
            "Close over static values, or bind them with functools.partial"
        ) from None


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return (names + [f"{rest}.{index}" for index in range(count)])[:count]


class Traced:
    """`flat` maps the arrays of `state` and `inputs` to those of the new state and `outputs`."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], state: Any
    ) -> None:
        self._fn = fn
        self._has_state = state is not None
        self._keywords = list(kwargs)
        values = [*args, *kwargs.values()]
        names = (
            _parameter_names(fn, len(args) + self._has_state)[self._has_state :] + self._keywords
        )

        state_names: list[str] = []
        input_names: list[str] = []
        children = [
            structure.describe(v, name, input_names) for name, v in zip(names, values, strict=True)
        ]
        self.trees = {
            "arguments": {"kind": "tuple", "keys": names, "children": children},
            "state": structure.describe(state, "state", state_names),
        }
        self._leaves, self._treedef = jax.tree.flatten((state, values))
        leaf_names = structure.distinct(state_names) + structure.distinct(input_names)
        self._avals = [_abstract(*pair) for pair in zip(leaf_names, self._leaves, strict=True)]
        ports = [_port(*pair) for pair in zip(leaf_names, self._avals, strict=True)]
        self.state, self.inputs = ports[: len(state_names)], ports[len(state_names) :]
        self.arguments = [
            jax.ShapeDtypeStruct(port.shape, port.dtype, weak_type=aval.weak_type)
            for port, aval in zip(ports, self._avals, strict=True)
        ]

        self._output_names: list[str] = []
        self.jaxpr = jax.make_jaxpr(self.flat)(*self.arguments)
        if any(isinstance(var.aval, jax.ref.AbstractRef) for var in self.jaxpr.jaxpr.constvars):
            raise ExportError("the function closes over a jax.Ref: pass what changes as state=")
        results = self.jaxpr.out_avals[len(self.state) :]
        self.outputs = [
            _port(*pair)
            for pair in zip(structure.distinct(self._output_names), results, strict=True)
        ]

    def flat(self, *arrays: Any) -> list[Any]:
        leaves = [from_words(*pair) for pair in zip(arrays, self._avals, strict=True)]
        state, values = self._treedef.unflatten(leaves)
        split = len(values) - len(self._keywords)
        args, kwargs = values[:split], dict(zip(self._keywords, values[split:], strict=True))
        if not self._has_state:
            new_state, result = None, self._fn(*args, **kwargs)
        else:
            pair = self._fn(state, *args, **kwargs)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ExportError("with state=, the function must return a pair: (state, out)")
            new_state, result = pair
            self._check_state(state, new_state)
        self._output_names = []
        self.trees["result"] = structure.describe(result, "out", self._output_names)
        return [_words(leaf) for leaf in jax.tree.leaves((new_state, result))]

    def _check_state(self, before: Any, after: Any) -> None:
        leaves, treedef = jax.tree.flatten(after)
        if treedef != jax.tree.structure(before):
            raise ExportError(
                f"the state goes in as {jax.tree.structure(before)}, and comes back as {treedef}"
            )
        for port, leaf in zip(self.state, leaves, strict=True):
            returned = _port(port.name, jax.typeof(_words(leaf)))
            if returned != port:
                raise ExportError(
                    f'"{port.name}" goes in as {port.type}, and comes back as {returned.type}'
                )

    def initial_state(self) -> list[NDArray[Any]]:
        state = self.examples(len(self.state))
        if state is None:
            raise ExportError("state= needs values, not only shapes")
        return state

    def examples(self, count: int | None = None) -> list[NDArray[Any]] | None:
        """The first `count` arrays for `flat`, or None if any was given only as a shape."""
        leaves = self._leaves[:count]
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves):
            return None
        try:
            return [
                _ports.convert(port, leaf, "example")
                for port, leaf in zip([*self.state, *self.inputs], leaves, strict=False)
            ]
        except InputError as error:
            raise ExportError(str(error)) from None
