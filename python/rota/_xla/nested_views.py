"""Views in which an axis may be several loops, as when each scale is repeated over a block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rota._xla.views import Axis, View, merged

Loops = tuple[Axis, ...]  # the outermost first, and none for an axis of length 1


def _size(loops: Sequence[Axis]) -> int:
    return math.prod(loop.size for loop in loops)


def _loops(size: int, stride: int) -> Loops:
    return (Axis(size, (stride,)),) if size != 1 else ()


def _sliced(loops: Loops, size: int, start: int, step: int) -> tuple[Loops, int] | None:
    """The new loops, and how far the first element has moved."""
    if size == _size(loops):
        return loops, 0
    (stride,), rest = loops[0].strides, loops[1:]
    inner = _size(rest)
    outer, within = divmod(start, inner)
    if step == 1 and within == 0 and size % inner == 0:
        return (*_loops(size // inner, stride), *rest), outer * stride
    if step % inner == 0:
        kept, found = _loops(size, stride * step // inner), _sliced(rest, 1, within, 1)
    elif within + (size - 1) * step < inner:
        kept, found = (), _sliced(rest, size, within, step)
    else:
        return None
    return found and ((*kept, *found[0]), outer * stride + found[1])


class NestedView(NamedTuple):
    """It rearranges as a View does. None means that the elements would have to move."""

    axes: tuple[Loops, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Sequence[int]) -> NestedView:
        return NestedView(tuple(map(_loops, shape, View.dense(shape).strides)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(_size, self.axes))

    @property
    def loops(self) -> list[Axis]:
        return [loop for loops in self.axes for loop in loops]

    @property
    def distinct(self) -> int:
        """How many different elements it sees."""
        return _size([loop for loop in self.loops if loop.strides[0]])

    @property
    def repeats(self) -> tuple[int, ...]:
        """For each axis, how many neighbours are the same element."""
        return tuple(each[-1].size if each and not each[-1].strides[0] else 1 for each in self.axes)

    def plain(self) -> View | None:
        if any(len(loops) > 1 for loops in self.axes):
            return None
        strides = tuple(loops[0].strides[0] if loops else 0 for loops in self.axes)
        return View(self.shape, strides, self.offset)

    def transposed(self, order: Sequence[int]) -> NestedView:
        return NestedView(tuple(self.axes[axis] for axis in order), self.offset)

    def broadcast(self, shape: Sequence[int], axes: Sequence[int]) -> NestedView:
        own = dict(zip(axes, self.axes, strict=True))
        return NestedView(
            tuple(own.get(axis) or _loops(size, 0) for axis, size in enumerate(shape)), self.offset
        )

    def sliced(
        self, shape: Sequence[int], starts: Sequence[int], steps: Sequence[int]
    ) -> NestedView | None:
        found = list(filter(None, map(_sliced, self.axes, shape, starts, steps)))
        if 0 in shape or len(found) < len(shape):
            return None
        return NestedView(tuple(f[0] for f in found), self.offset + sum(f[1] for f in found))

    def reshaped(self, shape: Sequence[int]) -> NestedView | None:
        left, axes = merged(self.loops), []
        for size in shape:
            taken: list[Axis] = []
            while (wanted := size // _size(taken)) > 1:
                loop = left.pop(0)
                if wanted % loop.size == 0:
                    taken.append(loop)
                elif loop.size % wanted == 0:
                    rest = loop.size // wanted
                    taken.append(Axis(wanted, (loop.strides[0] * rest,)))
                    left.insert(0, Axis(rest, loop.strides))
                else:
                    return None
            axes.append(tuple(taken))
        return NestedView(tuple(axes), self.offset)

    def grouped(self, groups: Sequence[Sequence[int]]) -> NestedView:
        """With one axis for each group of axes."""
        runs = ([loop for axis in group for loop in self.axes[axis]] for group in groups)
        return NestedView(tuple(tuple(merged(run)) for run in runs), self.offset)

    def shrunk(self, repeats: Sequence[int]) -> NestedView:
        """Without its repetitions. Each of `repeats` must divide the view's own."""
        axes = (
            (*loops[:-1], *_loops(loops[-1].size // count, 0)) if count > 1 else loops
            for loops, count in zip(self.axes, repeats, strict=True)
        )
        return NestedView(tuple(axes), self.offset)

    def repeated(self, repeats: Sequence[int]) -> NestedView:
        pairs = zip(self.axes, repeats, strict=True)
        axes = (tuple(merged([*loops, *_loops(count, 0)])) for loops, count in pairs)
        return NestedView(tuple(axes), self.offset)

    def in_nibbles(self) -> NestedView:
        """From a view of bytes, one of their halves, with a new last axis."""
        doubled = (tuple(Axis(size, (2 * s,)) for size, (s,) in loops) for loops in self.axes)
        return NestedView((*doubled, _loops(2, 1)), 2 * self.offset)

    def pairs_up_along(self, axis: int) -> bool:
        """For a view of nibbles, whether it sees whole bytes, with that axis through each."""
        *outer, last = self.axes[axis] or (Axis(1, (0,)),)
        others = [*outer, *(loop for i, each in enumerate(self.axes) if i != axis for loop in each)]
        even = [self.offset, last.size, *(loop.strides[0] for loop in others)]
        return last.strides == (1,) and not any(number % 2 for number in even)

    def evened(self) -> NestedView:
        """For a view of nibbles, with the two of each byte as far apart as each is from the next
        pair. That is no view of the memory, but it has one stride where this has two."""

        def even(loops: Loops) -> Loops:
            if len(loops) < 2 or loops[-1] != Axis(2, (1,)):
                return loops
            size, (stride,) = loops[-2]
            return (*loops[:-2], Axis(2 * size, (stride // 2,)))

        return NestedView(tuple(map(even, self.axes)), self.offset)
