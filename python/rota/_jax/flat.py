"""A pytree as the flat arrays that cross a program's boundary."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from rota import _ports
from rota._errors import ExportError, InputError
from rota._jax import structure
from rota._ports import Port
from rota._trees import Structure

_USUAL_MEND = "Close over static values, or bind them with functools.partial"


def _is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def to_words(value: Any) -> Any:
    """Keys cross the boundary as their uint32 words."""
    return jax.random.key_data(value) if _is_key(jax.typeof(value)) else value


def from_words(array: Any, aval: Any) -> Any:
    return jax.random.wrap_key_data(array, impl=aval.dtype._impl) if _is_key(aval) else array


def port_of(name: str, aval: Any) -> Port:
    """Within export, a port's shape may hold symbolic dimensions. They print as the manifest's."""
    if _is_key(aval):
        aval = jax.eval_shape(jax.random.key_data, spec_of(aval))
    if not _ports.is_supported(np.dtype(aval.dtype)):
        raise ExportError(
            f'"{name}" has the type {aval.dtype}, which a program cannot take or give'
        )
    return Port(name, np.dtype(aval.dtype), tuple(aval.shape))


def spec_of(aval: Any, shape: Sequence[Any] | None = None) -> jax.ShapeDtypeStruct:
    shape = aval.shape if shape is None else shape
    return jax.ShapeDtypeStruct(tuple(shape), aval.dtype, weak_type=aval.weak_type)


def type_of(leaf: Any, what: str) -> jax.ShapeDtypeStruct:
    try:
        return spec_of(jax.typeof(leaf))
    except (TypeError, OverflowError):
        raise ExportError(f"{what} holds {leaf!r:.60}, which JAX cannot take as an array") from None


def yields_to(weak: Any, other: Any) -> bool:
    """Whether `weak` is a Python number that would take the other's type in arithmetic."""
    if not weak.weak_type or not isinstance(other.dtype, np.dtype):
        return False
    return bool(jnp.result_type(weak.dtype.type(0).item(), other.dtype) == other.dtype)


def cast(leaf: Any, wanted: Any, what: str) -> Any:
    """A Python number takes the wanted type. Any other leaf keeps its own."""
    given = type_of(leaf, what)
    if given.dtype == wanted.dtype or not yields_to(given, wanted):
        return leaf
    return jnp.asarray(leaf, wanted.dtype)


def _abstract(name: str, leaf: Any, mend: str) -> jax.ShapeDtypeStruct:
    try:
        return jax.eval_shape(lambda value: value, leaf)  # type: ignore[no-any-return]
    except (TypeError, OverflowError):
        raise ExportError(
            f'"{name}" is {leaf!r:.60}, which JAX cannot take as an array. {mend}'
        ) from None


@dataclasses.dataclass(frozen=True)
class Flat:
    word: str  # what the user calls the whole
    structure: Structure
    treedef: Any
    leaves: list[Any]  # as they were given
    avals: list[jax.ShapeDtypeStruct]
    ports: list[Port]

    @staticmethod
    def of(tree: Any, word: str, mend: str = _USUAL_MEND) -> Flat:
        names: list[str] = []
        described = structure.describe(tree, word, names)
        return Flat.named(tree, word, described, names, mend)

    @staticmethod
    def named(
        tree: Any, word: str, described: Structure, names: list[str], mend: str = _USUAL_MEND
    ) -> Flat:
        leaves, treedef = jax.tree.flatten(tree)
        names = structure.distinct(names)
        avals = [_abstract(name, leaf, mend) for name, leaf in zip(names, leaves, strict=True)]
        return Flat(word, described, treedef, leaves, avals, list(map(port_of, names, avals)))

    def with_shapes(self, shapes: Sequence[Sequence[Any]]) -> Flat:
        avals = list(map(spec_of, self.avals, shapes))
        ports = [port_of(port.name, aval) for port, aval in zip(self.ports, avals, strict=True)]
        return dataclasses.replace(self, avals=avals, ports=ports)

    @property
    def specs(self) -> list[jax.ShapeDtypeStruct]:
        """Of the arrays for `build`."""
        return [
            jax.ShapeDtypeStruct(port.shape, port.dtype, weak_type=aval.weak_type)
            for port, aval in zip(self.ports, self.avals, strict=True)
        ]

    def build(self, arrays: Sequence[Any]) -> Any:
        return self.treedef.unflatten(map(from_words, arrays, self.avals))

    def next_arrays(self, tree: Any, what: str) -> list[Any]:
        """The arrays of its next value, which must have its structure and types."""
        leaves, treedef = jax.tree.flatten(tree)
        if treedef != self.treedef:
            raise ExportError(
                f"the {self.word} goes in as {self.treedef}, and comes back as {treedef}"
            )
        pairs = zip(leaves, self.avals, strict=True)
        arrays = [to_words(cast(leaf, aval, what)) for leaf, aval in pairs]
        for port, array in zip(self.ports, arrays, strict=True):
            returned = port_of(port.name, jax.typeof(array))
            if returned != port:
                raise ExportError(
                    f'"{port.name}" goes in as {port.type}, and comes back as {returned.type}'
                )
        return arrays

    def values(self) -> list[NDArray[Any]] | None:
        """The leaves as arrays, or None if any was given only as a shape."""
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in self.leaves):
            return None
        try:
            pairs = zip(self.ports, self.leaves, strict=True)
            return [_ports.convert(port, leaf, "example") for port, leaf in pairs]
        except InputError as error:
            raise ExportError(str(error)) from None


NOTHING = Flat.of(None, "")
