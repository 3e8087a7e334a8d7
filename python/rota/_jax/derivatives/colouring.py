"""Computes some elements of a sparse matrix from few products.

Columns get one colour if no wanted element of one shares a row with a nonzero of another. The
product with the sum of their unit vectors, the colour's seed, then has those elements as they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from rota._jax.derivatives.linear import Indices, Linear, Pattern, joined
from rota._jax.seeds import seed

_COLOURS_AT_ONCE = 64  # more take turns, so that memory does not grow with their number
_REVERSE_COST = 2  # of a product with the transpose, which must keep the function's values


@dataclasses.dataclass(frozen=True)
class Terms:
    """Element `targets[i]` of the result gains `factors[i]` times element `sources[i]` of what
    `compute` makes of the context."""

    compute: Callable[[Sequence[Any]], Any]
    size: int  # of that
    targets: Indices
    sources: Indices
    factors: NDArray[Any]


def total(parts: Sequence[Terms], count: int, context: Sequence[Any], dtype: Any) -> Any:
    """Most elements have one term, so the first ones are gathered, and only the rest added."""
    parts = [part for part in parts if len(part.targets)]
    if not parts:
        return jnp.zeros(count, dtype)
    pool = joined([part.compute(context) for part in parts], dtype)
    starts = np.cumsum([0, *(part.size for part in parts)])
    sources = np.concatenate([p.sources + start for p, start in zip(parts, starts, strict=False)])
    targets = np.concatenate([part.targets for part in parts])
    factors = np.concatenate([part.factors for part in parts]).astype(dtype)

    def terms(which: Any) -> Any:
        values = pool.at[sources[which].astype(np.int32)].get(mode="promise_in_bounds")
        return values if (factors[which] == 1).all() else values * factors[which]

    reached, firsts = np.unique(targets, return_index=True)
    if len(reached) == count:
        result, rest = terms(firsts), np.setdiff1d(np.arange(len(targets)), firsts)
    else:
        result, rest = jnp.zeros(count, dtype), np.arange(len(targets))
    if not len(rest):
        return result
    return result.at[targets[rest].astype(np.int32)].add(terms(rest), mode="promise_in_bounds")


def _by_column(pattern: Pattern) -> list[Indices]:
    ordered = pattern.in_order()
    return np.split(ordered.rows, np.searchsorted(ordered.columns, np.arange(1, pattern.shape[1])))


def colour(full: Pattern, wanted: Pattern) -> Indices:
    """Each column's colour, or -1 if nothing is wanted of it. A row's colours are bits."""
    colours = np.full(full.shape[1], -1)
    present, claimed = np.zeros((2, full.shape[0]), object)
    rows, wanted_rows = _by_column(full), _by_column(wanted)
    for column in np.unique(wanted.columns):
        own, read = rows[column], wanted_rows[column]
        taken = np.bitwise_or.reduce(present[read]) | np.bitwise_or.reduce(claimed[own])
        free = np.array(~taken & (taken + 1), object)
        colours[column] = free.item().bit_length() - 1
        present[own] |= free
        claimed[read] |= free
    return colours


def products(product: Callable[[Any], Any], colours: Indices, dtype: Any) -> Any:
    """Those with each colour's seed, stacked."""
    each = np.arange(colours.max() + 1, dtype=np.int32)
    if len(each) <= _COLOURS_AT_ONCE:
        return jax.vmap(product)(seed(each[:, None] == colours, dtype))
    turns = -(-len(each) // _COLOURS_AT_ONCE)
    groups = np.resize(each, (turns, -(-len(each) // turns)))
    together = jax.vmap(lambda one: product((one == colours.astype(np.int32)).astype(dtype)))
    return jax.lax.collapse(jax.lax.map(together, groups), 0, 2)[: len(each)]


def _terms(linear: Linear, colours: Indices, wanted: Pattern, targets: Indices) -> Terms:
    def compute(context: Sequence[Any]) -> Any:
        return products(lambda vector: linear(context, vector), colours, linear.dtype)

    height = linear.shape[0]
    sources = colours[wanted.columns] * height + wanted.rows
    return Terms(compute, _count(colours) * height, targets, sources, np.ones(len(targets)))


def _count(colours: Indices) -> int:
    return int(colours.max(initial=-1)) + 1


def symmetric(linear: Linear, full: Pattern, wanted: Pattern) -> list[Terms]:
    """An element is read from the fuller of its two columns, so that a variable which meets all
    the others costs one colour."""
    counts = np.bincount(full.columns, minlength=full.shape[1])
    flips = counts[wanted.rows] > counts[wanted.columns]
    rows, columns = np.where(flips, [wanted.columns, wanted.rows], [wanted.rows, wanted.columns])
    read = Pattern(full.shape, rows, columns)
    return [_terms(linear, colour(full, read), read, np.arange(len(rows)))]


def general(linear: Linear, full: Pattern, wanted: Pattern) -> list[Terms]:
    """A row needs as many colours as it has nonzeros. So long rows, such as an objective's, come
    from the transpose."""
    lengths = np.bincount(wanted.rows, minlength=full.shape[0])[wanted.rows]

    def split(longest: int) -> tuple[int, Any, Indices, Indices]:
        is_long = lengths > longest
        forward = colour(full, wanted.take(~is_long))
        reverse = colour(full.transposed(), wanted.take(is_long).transposed())
        return _count(forward) + _REVERSE_COST * _count(reverse), is_long, forward, reverse

    # The last of each power of two: a row that is only a little longer is not worth a transpose.
    distinct = np.unique(np.append(lengths, 0))
    bounds = distinct[np.diff(np.frexp(distinct)[1], append=-1) != 0][::-1]
    plans = list(map(split, bounds))
    _, is_long, forward, reverse = min(plans, key=lambda plan: plan[0])
    transpose = linear.transposed() if is_long.any() else None
    if transpose is None:
        return [_terms(linear, plans[0][2], wanted, np.arange(len(lengths)))]
    return [
        _terms(linear, forward, wanted.take(~is_long), np.flatnonzero(~is_long)),
        _terms(transpose, reverse, wanted.take(is_long).transposed(), np.flatnonzero(is_long)),
    ]
