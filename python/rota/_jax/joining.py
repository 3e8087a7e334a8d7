"""Makes one `step` of those that were traced for different sizes, since a batch's members take
each step together whatever their sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rota._errors import ExportError
from rota._jax import jaxprs, padding
from rota._jax.flat import spec_of
from rota._jax.lowering import fit
from rota._jax.padding import Piece
from rota._jax.tracing import Traced
from rota._ports import Port


def _corners(piece: Piece[Traced]) -> list[dict[str, int]]:
    return [{name: ends[end] for name, ends in piece.ranges.items()} for end in (0, 1)]


def _axis(pieces: Sequence[Piece[Traced]], index: int, axis: int, others: Sequence[Any]) -> Any:
    """An expression for the output's length at all sizes: a piece's own, or one of `others`."""
    own = [piece.traced.outputs[index].shape[axis] for piece in pieces]
    points = [(dim, at) for dim, piece in zip(own, pieces, strict=True) for at in _corners(piece)]
    for guess in (*own, *others):
        if all(len({*padding.substitute([dim, guess], at)}) == 1 for dim, at in points):
            return guess
    raise ExportError(
        f'the shape of "{pieces[0].traced.outputs[index].name}" follows no one formula of the '
        "sizes, as the output of an iterative entry must: give it a fixed shape, or an input's"
    )


def outputs(pieces: Sequence[Piece[Traced]], inputs: Sequence[Port]) -> list[Port]:
    """The ports that the joined step declares."""
    others = [dim for port in inputs for dim in port.shape]
    return [
        port._replace(shape=tuple(_axis(pieces, i, a, others) for a in range(len(port.shape))))
        for i, port in enumerate(pieces[0].traced.outputs)
    ]


def _branch(piece: Piece[Traced], results: Sequence[Port]) -> Callable[..., list[Any]]:
    padded = padding.pad(piece.traced.jaxpr, _corners(piece)[1])

    def run(*arrays: Any) -> list[Any]:
        made = jaxprs.run(padded, list(map(fit, arrays, (aval.shape for aval in padded.in_avals))))
        return list(map(fit, made, (port.shape for port in results)))

    return run


def _is_in(sizes: Any, piece: Piece[Traced]) -> Any:
    least, most = np.array([*piece.ranges.values()], np.int32).T
    return ((least <= sizes) & (sizes <= most)).all()


def join(
    pieces: Sequence[Piece[Traced]],
    member: list[Port],
    declared: Sequence[Port],
    bounds: Mapping[str, int],
) -> Traced:
    """A step with the shapes of the bounds, whose one input is the true sizes."""
    first = pieces[0].traced
    made = [port._replace(shape=padding.substitute(port.shape, bounds)) for port in declared]
    branches = [_branch(piece, [*first.state, *member, *made]) for piece in pieces]

    def step(*arrays: Any) -> Any:
        *others, sizes = arrays
        chosen = sum(index * _is_in(sizes, piece) for index, piece in enumerate(pieces))
        return jax.lax.switch(chosen, branches, sizes, *others)

    table = Port("sizes", np.dtype(np.int32), (len(bounds),))
    shapes = (port.shape for port in (*first.params, *first.state, *member))
    specs = [
        *map(spec_of, first.jaxpr.in_avals, shapes),
        jax.ShapeDtypeStruct(table.shape, np.int32),
    ]
    jaxpr = jax.make_jaxpr(step)(*specs)
    return Traced(jaxpr, first.params, first.state, member, [table], made, first.result)
