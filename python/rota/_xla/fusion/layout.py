"""Orders and merges a fusion's axes, so that its vectors run along memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rota._xla.fusion.operations import Domain
from rota._xla.views import Axis, View, merged

MOST_AXES = 8
# An operand with no more than this share of the elements is cheap to convert or to transpose.
SMALL_SHARE = 1 / 8
_BLOCK = {"f32": 64, "f64": 32}

# In the time that a block of a simple fusion takes: to begin a line, and to gather a block.
_LINE_COST, _GATHER_COST = 1.5, 6.0

# XLA does not cut up rows this short, and its kernels begin one faster.
_LONGEST_SHORT_ROW = 32
_LEAST_PLAIN_TERMS = 16


class Layout(NamedTuple):
    """Vectors run along the last axis. One of the last two is reduced."""

    axes: list[Axis]
    reduced: list[int]
    is_worthwhile: bool

    def view(self, index: int, offset: int) -> View:
        """That of the operand at `index`, with a size of 1 where it repeats."""
        strides = tuple(axis.strides[index] for axis in self.axes)
        shape = (axis.size if axis.strides[index] else 1 for axis in self.axes)
        return View(tuple(shape), strides, offset)


def distinct(view: View) -> int:
    return math.prod(size for size, stride in zip(view.shape, view.strides, strict=True) if stride)


def _gathered(vectors: Axis, sizes: Sequence[float]) -> float:
    """The operands that would be read an element at a time. Small ones can be transposed first.
    One whose elements lie far apart counts as several, since each brings a cache line."""
    pairs = zip(vectors.strides, sizes, strict=True)
    return sum(
        max(min(stride, 16) / 4, 1) for stride, size in pairs if stride > 1 and size > SMALL_SHARE
    )


def _cost(vectors: Axis, sizes: Sequence[float], block: int) -> float:
    """Of each element, if vectors run along that axis."""
    blocks = math.ceil(vectors.size / block)
    return (blocks + _LINE_COST) / vectors.size + _gathered(vectors, sizes) * _GATHER_COST / block


def copies_to_widen(domain: Domain, views: Sequence[View], lengths: Sequence[int]) -> list[int]:
    """The last two axes may be kept, and too short apart. They can merge if each operand that has
    only the last, such as a mean of each column, is repeated this often. `lengths` are those of the
    operands' memory."""
    rank = len(domain.shape)
    if domain.kept[-2:] != [rank - 2, rank - 1] or domain.shape[-1] >= _BLOCK["f32"]:
        return [1] * len(views)
    (copies, width), only_last = domain.shape[-2:], (*[0] * (rank - 1), 1)
    is_small = copies * width <= SMALL_SHARE * domain.elements
    return [
        copies if is_small and (view.strides, length) == (only_last, width) else 1
        for view, length in zip(views, lengths, strict=True)
    ]


def repeated(view: View, domain: Domain) -> View:
    """The view of such an operand's copies."""
    return view._replace(strides=(*view.strides[:-2], domain.shape[-1], 1))


def arrange(domain: Domain, views: Sequence[View], is_plain_sum: bool) -> Layout:
    """The views are over the domain. The largest one's memory gives the order. A plain sum is one
    for which the runtime has a loop that suits short lines."""
    leader = max(views, key=distinct)

    def in_order(axes: Sequence[int]) -> list[Axis]:
        ordered = sorted(axes, key=lambda axis: -(leader.strides[axis] or math.inf))
        found = [Axis(domain.shape[a], tuple(view.strides[a] for view in views)) for a in ordered]
        return merged(found) or [Axis(1, (0,) * len(views))]

    sizes = [distinct(view) / domain.elements for view in views]
    all_rows, all_terms = in_order(domain.kept), in_order(domain.axes)
    # Of equals, the first: that is the innermost in memory.
    choices = [(all_terms, at) for at in reversed(range(len(all_terms)))]
    choices += [(all_rows, at) for at in reversed(range(len(all_rows)))]
    chosen, at = min(choices, key=lambda c: _cost(c[0][c[1]], sizes, _BLOCK[domain.element]))
    last = all_terms[-1]
    if is_plain := is_plain_sum and last.size >= _LEAST_PLAIN_TERMS and max(last.strides) == 1:
        chosen, at = all_terms, -1
    chosen.append(chosen.pop(at))
    (*outer_rows, rows), (*outer_terms, terms) = all_rows, all_terms
    outer = [*outer_rows, *outer_terms]
    reduced = list(range(len(outer_rows), len(outer)))
    is_long = domain.terms > _LONGEST_SHORT_ROW
    if chosen is all_terms:
        return Layout([*outer, rows, terms], [*reduced, len(outer) + 1], is_long or is_plain)
    # Short rows gain only if many of them lie side by side.
    are_many = rows.size > _LONGEST_SHORT_ROW and max(rows.strides) == 1
    return Layout([*outer, terms, rows], [*reduced, len(outer)], is_long or are_many)
