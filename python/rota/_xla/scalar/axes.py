"""Chooses the axes whose elements go in the lanes of vectors.

Axes that arithmetic lines up make a family, such as the directions of a Jacobian, or the rows of
a batch. A family is vectorised whole or not at all, since then few lanes have to move.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota._xla.scalar import vectorizer
from rota._xla.scalar.operators import OPERATORS
from rota._xla.scalar.sets import Sets
from rota._xla.scalar.terms import Store
from rota._xla.scalar.trace import Elements, Node
from rota._xla.scalar.vectorizer import Packing, Vectorizer
from rota._xla.views import View

Axis = tuple[Node, int]

_LEAST_SHARE = 0.01  # of all the work, for a family to be tried
_LEAST_OVERHEAD = 1.25  # of moves and of lanes that are left empty
_MOST_SHARE_LEFT = 0.85  # or else LLVM does better with the scalars
_MOST_RIVALS = 3  # of the families that share most of their nodes
_MOST_TRIED_ELEMENTS, _MOST_TRIALS = 1 << 21, 24  # in all


class Work(NamedTuple):
    is_new: NDArray[np.bool_]  # each element that takes an instruction, in its operands' shape
    cost: float


def _work(builder: Vectorizer) -> dict[Node, Work]:
    found = {}
    for node, wanted in builder.needed({}):
        if node.op == "load":
            continue
        numbers = [term.number for term in builder.trace.terms_of(node.elements)]
        is_new = wanted & (np.reshape(numbers, node.shape) >= node.first_term)
        if node.is_reduction:
            is_new = is_new[..., None] & ~builder.is_constant[node.operands[0]]
        found[node] = Work(np.asarray(is_new), OPERATORS[node.op].cost * int(is_new.sum()))
    return found


def _sources(nodes: Sequence[Node], owners: Elements, operand: Elements, at: int) -> Iterator[Axis]:
    """The axes of other nodes that an operand's axis runs along from end to end."""
    length = operand.shape[at]
    first, second, last = (np.ravel(operand.take(index, at)) for index in (0, 1, -1))
    steps = second - first
    is_even = (steps > 0) & (last - first == steps * (length - 1))
    for owner, step in set(
        zip(owners[first[is_even]].tolist(), steps[is_even].tolist(), strict=True)
    ):
        view = View.dense(nodes[owner].shape)
        for axis, pair in enumerate(zip(view.shape, view.strides, strict=True)):
            if pair == (length, step):
                yield nodes[owner], axis


def _families(nodes: Sequence[Node], work: Mapping[Node, Work]) -> list[dict[Node, int]]:
    """A node that has two axes in a family takes the last."""
    owners = np.repeat(np.arange(len(nodes)), [node.size for node in nodes])
    sets = Sets()
    axes = [(n, at) for n in work for at, length in enumerate(n.operands[0].shape) if length > 1]
    for node, at in axes:
        for operand in node.operands:
            for source in _sources(nodes, owners, operand, at):
                if source[0] in work:
                    sets.join((node, at), source)
    families: dict[Any, dict[Node, int]] = {}
    for node, at in axes:
        families.setdefault(sets.leader((node, at)), {})[node] = at
    return list(families.values())


def _starts(is_new: NDArray[np.bool_], most: int) -> list[int]:
    """Cuts the columns into runs of at most that many, such that few runs of any row have work."""
    best: list[tuple[float, int]] = [(0, 0)]  # for each end, the cost, and the last run's start
    columns = np.ascontiguousarray(is_new.T)
    for end in range(1, len(columns) + 1):
        busy, choices = np.zeros(len(is_new), bool), []
        for start in range(end - 1, max(end - most, 0) - 1, -1):
            busy |= columns[start]
            width = end - start
            penalty = 1.04 if width & (width - 1) else 1  # it is loaded and stored in pieces
            choices.append((best[start][0] + penalty * (np.count_nonzero(busy) + 1), -start))
        total, start = min(choices)
        best.append((total, -start))
    starts = [len(columns)]
    while starts[-1]:
        starts.append(best[starts[-1]][1])
    return starts[:0:-1]


def _packed(
    family: Mapping[Node, int], work: Mapping[Node, Work], room: int
) -> dict[Node, Packing]:
    by_size: dict[int, float] = {}
    for node in family:
        size = node.type.itemsize if node.type.itemsize > 1 else 8
        by_size[size] = by_size.get(size, 0) + work[node].cost
    rows: list[Any] = [np.moveaxis(work[node].is_new, at, -1) for node, at in family.items()]
    is_new = np.concatenate([each.reshape(-1, each.shape[-1]) for each in rows])
    starts = _starts(is_new[is_new.any(1)], room // max(by_size, key=by_size.__getitem__))
    return {node: Packing(at, starts) for node, at in family.items()}


class Choice(NamedTuple):
    cost: float
    stores: list[list[Store]]  # of each output
    packings: dict[Node, Packing]


def vectorize(
    builder: Vectorizer, most: float, cost: Callable[[Sequence[Store]], float] = vectorizer.cost
) -> list[list[Store]] | None:
    """The stores of each output, unless they would cost more than `most`. It tries the families
    with the most work first, and keeps those that lower the cost."""

    def attempt(packings: dict[Node, Packing]) -> Choice:
        stores = builder.stores(packings)
        return Choice(cost([*itertools.chain(*stores)]), stores, packings)

    def weight(family: Any) -> float:
        return math.fsum(work[node].cost for node in family)

    work = _work(builder)
    in_vectors = sum(each.cost * max(node.type.itemsize, 4) for node, each in work.items())
    if _LEAST_OVERHEAD * in_vectors / builder.vector_bytes > most:
        return None
    best = scalar = attempt({})
    families, least = _families(builder.trace.nodes, work), _LEAST_SHARE * weight(work)
    trials = min(_MOST_TRIALS, max(_MOST_RIVALS, _MOST_TRIED_ELEMENTS // builder.trace.size))
    while trials > 0:
        left = ({n: at for n, at in each.items() if n not in best.packings} for each in families)
        families = sorted((each for each in left if weight(each) > least), key=weight, reverse=True)
        if not families:
            break
        first, before = families[0], best
        rivals = [each for each in families if weight(each.keys() & first) > weight(first) / 2]
        for family in rivals[:_MOST_RIVALS]:
            choice = attempt(before.packings | _packed(family, work, builder.vector_bytes))
            best, trials = min(best, choice, key=lambda each: each.cost), trials - 1
            if choice.cost >= before.cost:
                families = [each for each in families if each is not family]
    best = best if best.cost < _MOST_SHARE_LEFT * scalar.cost else scalar
    return best.stores if best.cost <= most else None
