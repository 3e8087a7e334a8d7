"""Reads and writes at indices. Those that only a call knows become loads, stores or selects."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota._xla.scalar.terms import INDEX, Buffer
from rota._xla.scalar.trace import Array, Trace, UnfitError, join
from rota._xla.views import View

# For one operation: the places that an index may choose between, and the selects in all.
_MOST_CHOICES, _MOST_SELECTS = 16, 2048
_MOST_ROUNDS = 256  # of writes to one place
_MOST_LOADED = 1 << 15  # elements of an array that is read whole


class Write(NamedTuple):
    starts: Sequence[Array]  # for each axis, and within the bounds
    part: Array


@dataclasses.dataclass(eq=False)
class Stored:
    """An array in memory, and what is still to be written over it."""

    trace: Trace
    buffer: Buffer
    view: View
    is_writable: bool = False  # a loop carries it
    writes: tuple[Write, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def offsets(self) -> NDArray[Any]:
        return _offsets(self.shape, self.view.strides)

    @functools.cached_property
    def whole(self) -> Array:
        if self.buffer.size > _MOST_LOADED:
            raise UnfitError
        array = self.trace.load(self.buffer, self.offsets)
        for starts, part in self.writes:
            array = _write(array, _Windows(starts, part.shape), part, None)
        return array

    def places(self, write: Write) -> tuple[NDArray[Any], Array]:
        """The offsets that it writes, and what is added to them."""
        windows = _Windows(write.starts, write.part.shape)
        return windows.offsets(self.view.strides), windows.base(self.view.strides)


def whole(item: Array | Stored) -> Array:
    return item.whole if isinstance(item, Stored) else item


def _offsets(shape: Sequence[int], strides: Sequence[int]) -> NDArray[Any]:
    ranges = np.indices(shape, sparse=True)
    terms = (each * stride for each, stride in zip(ranges, strides, strict=True))
    return np.asarray(sum(terms, np.zeros(shape, np.int64)))


class _Windows(NamedTuple):
    """Equal windows of an array. They are taken as one array of the shape `[*batch, *sizes]`."""

    starts: Sequence[Array]  # for each axis, of the shape `batch`, and within the bounds
    sizes: Sequence[int]
    is_inside: Array | None = None  # whether each was within them to begin with

    def offsets(self, strides: Sequence[int]) -> NDArray[Any]:
        return np.broadcast_to(_offsets(self.sizes, strides), (*self.starts[0].shape, *self.sizes))

    def spread(self, each: Array) -> Array:
        """From one value for each window, to one that broadcasts over its elements."""
        return each[(..., *[None] * len(self.sizes))]

    def base(self, strides: Sequence[int]) -> Array:
        terms = (start * stride for start, stride in zip(self.starts, strides, strict=True))
        return self.spread(functools.reduce(Array.__add__, terms))

    def bases(self, shape: Sequence[int]) -> list[NDArray[Any]]:
        """All that `base` may be in a dense array, each for all the windows at once."""
        strides, choices = View.dense(shape).strides, []
        for start, size, length, stride in zip(
            self.starts, self.sizes, shape, strides, strict=True
        ):
            known = self.spread(start).values
            each = range(length - size + 1) if known is None else [known]
            choices.append([value * stride for value in each])
        count = math.prod(map(len, choices))
        if count > _MOST_CHOICES or (
            count > 1 and count * self.offsets(strides).size > _MOST_SELECTS
        ):
            raise UnfitError
        return [np.asarray(sum(each)) for each in itertools.product(*choices)]


def _clamped(start: Array, last: int) -> Array:
    if last == 0:
        return start.trace.constant(np.zeros(start.shape), INDEX)
    return start.clamp(0, min(last, np.iinfo(start.type).max)).convert(INDEX)


def _within(starts: Sequence[Array], sizes: Sequence[int], shape: Sequence[int]) -> list[Array]:
    return [_clamped(a, n - size) for a, size, n in zip(starts, sizes, shape, strict=True)]


def _read(source: Array | Stored, windows: _Windows) -> Array:
    if isinstance(source, Stored) and not source.writes:
        offsets, base = windows.offsets(source.view.strides), windows.base(source.view.strides)
        if (known := base.values) is not None:
            return source.trace.load(source.buffer, offsets + known)
        return source.trace.load(source.buffer, offsets, base)
    flat = whole(source).moved(np.ravel)
    strides = View.dense(source.shape).strides
    offsets, (first, *others) = windows.offsets(strides), windows.bases(source.shape)
    result, base = flat[offsets + first], windows.base(strides) if others else flat
    for each in others:
        result = base.apply("eq", each).select(flat[offsets + each], result)
    return result


Combine = Callable[[Array, Array], Array]


def _rounds(places: NDArray[Any]) -> list[NDArray[Any]]:
    """Groups their indices so that no place comes twice in a group, keeping the order."""
    order = np.argsort(places, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    if ranks.max(initial=0) >= _MOST_ROUNDS:
        raise UnfitError
    return [np.flatnonzero(ranks == rank) for rank in range(ranks.max(initial=-1) + 1)]


def _write(target: Array, windows: _Windows, parts: Array, combine: Combine | None) -> Array:
    """Windows that overlap are written in order."""
    strides, flat = View.dense(target.shape).strides, target.moved(np.ravel)
    offsets, bases = windows.offsets(strides), windows.bases(target.shape)
    hits = [target.trace.constant(True, np.dtype(bool))] * len(bases)
    if len(bases) > 1:
        base = windows.base(strides)
        hits = [base.apply("eq", each) for each in bases]
    if windows.is_inside:
        hits = [hit & windows.spread(windows.is_inside) for hit in hits]
    axis = windows.starts[0].elements.ndim  # each window tries all its places before the next does
    places = np.stack([offsets + each for each in bases], axis).ravel()
    hit = join(np.stack, [each.moved(np.broadcast_to, offsets.shape) for each in hits], axis)
    hit, new = hit.moved(np.ravel), join(np.stack, [parts] * len(bases), axis).moved(np.ravel)
    for chosen in _rounds(places):
        old = flat[places[chosen]]
        combined = combine(old, new[chosen]) if combine else new[chosen]
        flat = flat.replaced(places[chosen], hit[chosen].select(combined, old))
    return flat.moved(np.reshape, target.shape)


def dynamic_slice(source: Array | Stored, starts: Sequence[Array], sizes: Sequence[int]) -> Array:
    return _read(source, _Windows(_within(starts, sizes, source.shape), sizes))


def dynamic_update_slice(
    target: Array | Stored, part: Array, starts: Sequence[Array]
) -> Array | Stored:
    starts = _within(starts, part.shape, target.shape)
    if isinstance(target, Stored) and target.is_writable:
        return dataclasses.replace(target, writes=(*target.writes, Write(starts, part)))
    return _write(whole(target), _Windows(starts, part.shape), part, None)


class Axes(NamedTuple):
    """A gather's or a scatter's dimension numbers. The windows' array is its result or update."""

    window: Sequence[int]  # of the windows' array
    dropped: Sequence[int]  # of the operand, which the windows' array lacks
    indexed: Sequence[int]  # of the operand, for each entry of an index vector
    operand_batch: Sequence[int]
    indices_batch: Sequence[int]
    vector: int  # of the indices

    def starts(self, indices: Array, rank: int) -> list[Array]:
        is_explicit = self.vector < len(indices.shape)
        vectors = indices.moved(np.moveaxis, self.vector, -1) if is_explicit else indices[..., None]
        batch = vectors.shape[:-1]
        starts = [indices.trace.constant(np.zeros(batch), INDEX)] * rank
        for entry, axis in enumerate(self.indexed):
            starts[axis] = vectors[..., entry]
        for axis, theirs in zip(self.operand_batch, self.indices_batch, strict=True):
            starts[axis] = indices.trace.constant(
                np.indices(batch)[theirs - (theirs > self.vector)], INDEX
            )
        return starts

    def kept(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in (*self.dropped, *self.operand_batch)]

    @property
    def trailing(self) -> range:
        return range(-len(self.window), 0)


def gather(source: Array | Stored, indices: Array, axes: Axes, sizes: Sequence[int]) -> Array:
    starts = _within(axes.starts(indices, len(sizes)), sizes, source.shape)
    shape = (*starts[0].shape, *(sizes[axis] for axis in axes.kept(len(sizes))))
    windows = _read(source, _Windows(starts, sizes)).moved(np.reshape, shape)
    return windows.moved(np.moveaxis, axes.trailing, axes.window)


def scatter(target: Array, indices: Array, updates: Array, axes: Axes, combine: Combine) -> Array:
    """A window that is not wholly inside the target is left out."""
    rank = len(target.shape)
    lengths = dict(zip(axes.kept(rank), (updates.shape[a] for a in axes.window), strict=True))
    sizes = [lengths.get(axis, 1) for axis in range(rank)]
    given = axes.starts(indices, rank)
    starts = _within(given, sizes, target.shape)
    same = (a.apply("eq", b.convert(INDEX)) for a, b in zip(starts, given, strict=True))
    windows = _Windows(starts, sizes, functools.reduce(Array.__and__, same))
    parts = updates.moved(np.moveaxis, axes.window, axes.trailing)
    return _write(target, windows, parts.moved(np.reshape, (*starts[0].shape, *sizes)), combine)
