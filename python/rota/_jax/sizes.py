"""Reads `shapes=` and `sizes=`, and checks the examples against them."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from rota import _ports
from rota._errors import ExportError
from rota._jax.arguments import Arguments
from rota._jax.flat import Flat
from rota._jax.options import is_count
from rota._jax.padding import names_in, substitute

# The loader's limits.
MOST_NAMES = 8
LARGEST_SIZE = 2**31 - 1
# In the manifest this word counts requests.
_ROWS = "rows"

Shape = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Sizes:
    """With no names, every shape is fixed."""

    shapes: list[Shape]  # of each input, with symbolic dimensions
    bounds: dict[str, int]
    listed: dict[str, list[int]]  # for the names that were given a tuple
    example: dict[str, int]

    def inputs_at(self, inputs: Flat, dims: Mapping[str, Any]) -> Flat:
        if not self.bounds:
            return inputs
        return inputs.with_shapes([substitute(shape, dims) for shape in self.shapes])


def read_sizes(sizes: Any) -> tuple[dict[str, int], dict[str, list[int]]]:
    """The bounds, and the sizes that are listed."""
    if not isinstance(sizes, Mapping):
        raise ExportError(f'sizes= must be a dict such as {{"n": 256}}, not {sizes!r:.60}')
    if len(sizes) > MOST_NAMES:
        raise ExportError(f"{len(sizes)} named sizes is past the limit of {MOST_NAMES}")
    bounds, listed = {}, {}
    for name, given in sizes.items():
        values = list(given) if isinstance(given, Iterable) else [given]
        if not values or not all(is_count(value, LARGEST_SIZE) for value in values):
            raise ExportError(
                f'sizes= must give "{name}" its largest value or a tuple of sizes, each from 1 to '
                f"2^31 - 1, not {given!r:.60}"
            )
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ExportError(f'{name!r:.60} cannot name a size: use ASCII letters, such as "n"')
        bounds[name] = int(max(values))
        if isinstance(given, Iterable):
            listed[name] = sorted(set(map(int, values)))
    return bounds, listed


def _specs_by_name(shapes: Any, arguments: Arguments) -> Mapping[str, Any]:
    names = arguments.as_written
    dynamic = [name for name in names if name not in arguments.static]
    if isinstance(shapes, str):
        return dict.fromkeys(dynamic, shapes)
    if isinstance(shapes, Mapping) and shapes.keys() <= {*names}:
        return shapes
    if isinstance(shapes, list | tuple):
        for taken in (names, dynamic, arguments.positional):
            if len(taken) == len(shapes):
                return dict(zip(taken, shapes, strict=True))
    raise ExportError(
        f"shapes= must have a spec or None for each argument ({', '.join(names) or 'none'}), "
        f"not {shapes!r:.60}"
    )


def _symbolic_shapes(shapes: Any, arguments: Arguments) -> list[Shape]:
    specs, inputs = _specs_by_name(shapes, arguments), arguments.inputs
    scope = jax.export.SymbolicScope()
    found = []
    for name, example in zip(arguments.names, inputs.treedef.unflatten(inputs.avals), strict=True):
        spec = specs.get(name)
        if name in arguments.static and spec is not None:
            raise ExportError(f'"{name}" is static, so its spec must be None, not {spec!r:.60}')
        try:
            found += jax.tree.leaves(jax.export.symbolic_args_specs(example, spec, scope=scope))
        except (ValueError, TypeError, IndexError, KeyError) as error:
            shown = jax.tree.map(lambda aval: aval.shape, example)
            raise ExportError(
                f'the spec {spec!r:.80} does not suit "{name}", whose example has the shape '
                f"{shown!s:.80}: {error}"
            ) from None
    return [spec.shape for spec in found]


def _check_names(used: Sequence[str], bounds: Mapping[str, int]) -> None:
    for name in used:
        if name not in bounds:
            raise ExportError(
                f'shapes= has "{name}", so sizes= must give its largest value, '
                f'as in sizes={{"{name}": 256}}'
            )
    for name in bounds:
        if name not in used:
            raise ExportError(f'sizes= has "{name}", which no spec in shapes= has')


def _solve(dim: Any, length: int, name: str, found: Mapping[str, int]) -> int | None:
    """The least size at which the axis is that long, or None if it does not rise with the size."""

    def at(size: int) -> int:
        return int(substitute([dim], {**found, name: size})[0])

    if not at(1) < at(2) < at(3) < at(LARGEST_SIZE):
        return None
    return 1 + bisect.bisect_left(range(1, LARGEST_SIZE), length, key=at)


def _example_sizes(shapes: Sequence[Shape], inputs: Flat, names: Iterable[str]) -> dict[str, int]:
    """Found one at a time, as the runtime finds those of a call."""
    axes = [
        axis
        for shape, aval in zip(shapes, inputs.avals, strict=True)
        for axis in zip(shape, aval.shape, strict=False)
    ]
    found: dict[str, int] = {}
    for dim, length in axes * MOST_NAMES:
        unknown = [name for name in names_in([dim]) if name not in found]
        if len(unknown) == 1 and (size := _solve(dim, length, unknown[0], found)):
            found[unknown[0]] = size
    for name in names:
        if name not in found:
            raise ExportError(
                f'"{name}" does not follow from the shapes of a call: some axis must rise with it '
                f'and have no other unknown size, as "{name}" and "2*{name} + 1" do'
            )
    return {name: found[name] for name in names}


def _check_examples(sizes: Sizes, inputs: Flat) -> None:
    for shape, aval, port in zip(sizes.shapes, inputs.avals, inputs.ports, strict=True):
        expected = substitute(shape, sizes.example)
        if expected != aval.shape:
            values = ", ".join(f"{name} = {sizes.example[name]}" for name in names_in(shape))
            which = f", which is {_ports.type_text(port.dtype, expected)} with {values}"
            raise ExportError(
                f'the example "{port.name}" is {_ports.type_text(port.dtype, aval.shape)}, and '
                f"shapes= says {_ports.type_text(port.dtype, shape)}{which if values else ''}"
            )
    for name, size in sizes.example.items():
        if size > sizes.bounds[name]:
            raise ExportError(
                f"the examples have {name} = {size}, which is past its bound of "
                f"{sizes.bounds[name]}: raise it in sizes=, or give smaller examples"
            )


def _without_rows(sizes: Sizes) -> Sizes:
    other = _ROWS
    while other in sizes.bounds:
        other = f"n_{other}"
    names = {name: other if name == _ROWS else name for name in sizes.bounds}
    dims = dict(zip(names, jax.export.symbolic_shape(", ".join(names.values())), strict=True))
    return Sizes(
        [substitute(shape, dims) for shape in sizes.shapes],
        {names[name]: bound for name, bound in sizes.bounds.items()},
        {names[name]: listed for name, listed in sizes.listed.items()},
        {names[name]: size for name, size in sizes.example.items()},
    )


def read(shapes: Any, sizes: Any, arguments: Arguments) -> Sizes:
    inputs = arguments.inputs
    bounds, listed = read_sizes({} if sizes is None else sizes)
    if shapes is None:
        if bounds:
            raise ExportError('sizes= goes with shapes=, which names the axes, as in ["n, _"]')
        return Sizes([aval.shape for aval in inputs.avals], {}, {}, {})
    symbolic = _symbolic_shapes(shapes, arguments)
    _check_names(names_in(dim for shape in symbolic for dim in shape), bounds)
    result = Sizes(symbolic, bounds, listed, _example_sizes(symbolic, inputs, bounds))
    _check_examples(result, inputs)
    return _without_rows(result) if _ROWS in bounds else result
