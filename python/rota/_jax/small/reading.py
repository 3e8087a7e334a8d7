"""What the rewrites of dots and of gathers share: the equations that read a stored weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from rota._jax import hoisting
from rota._jax.builder import Builder
from rota._jax.small.parts import Part, Parts, viewed
from rota._jax.small.scaling import Scaled, Scalings
from rota._jax.small.storage import Storage

_OPERATIONS = {"zeros": lax.sub, "scales": lax.mul, "offsets": lax.add}


def converted(array: Any, dtypes: Sequence[Any]) -> Any:
    for dtype in dtypes:
        array = lax.convert_element_type(array, dtype)
    return array


def scaled_in_f32(values: Any, *others: Any, keys: Sequence[str], dtypes: Sequence[Any]) -> Any:
    """In the form that the compiler is sure to find, and then converted to each of `dtypes`."""
    given = dict(zip(keys, others, strict=True))
    for key in filter(given.__contains__, _OPERATIONS):
        values = _OPERATIONS[key](*(converted(each, [np.float32]) for each in (values, given[key])))
    return converted(values, dtypes)


def _regrouped(array: Any, shape: Sequence[int], order: Sequence[int]) -> Any:
    """Undoes a transpose to `order`, and the merging of its last axes."""
    array = lax.reshape(array, [shape[axis] for axis in order])
    return lax.transpose(array, np.argsort(order).tolist())


class Matrix:
    """A weight with the axes that are summed as one last axis, in which blocks are outermost."""

    def __init__(self, scaled: Scaled, summed: Sequence[int]) -> None:
        views = [part.view for part in scaled.others.values()]

        def rank(axis: int) -> tuple[bool, int]:
            loops = scaled.values.view.axes[axis]
            is_even = all(view.repeats[axis] == view.shape[axis] for view in views)
            return is_even, -loops[0].strides[0] if loops else 0

        self.shape = scaled.values.view.shape
        free = [axis for axis in range(len(self.shape)) if axis not in summed]
        last = sorted(summed, key=rank)
        self.order = (*free, *last)
        found = scaled.seen(lambda view: view.grouped([*([axis] for axis in free), last]))
        assert found is not None
        self.scaled = found

    @property
    def depth(self) -> int:
        return self.scaled.values.view.shape[-1]


class Reader:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.parts = Parts(builder)
        self.scalings = Scalings(self.parts)
        self.storage = Storage(self.parts, self.scalings)
        self.sources: list[Any] = []  # the fixed variables that the new equations read

    def read(self, part: Part, source: Any) -> Any:
        """The array that the part sees. `source` is the reader's source info."""
        self.sources.append(part.source)
        kept = hoisting.kept(source)
        return self.builder.emit(viewed, [part.source], kept, view=part.view, coding=part.coding)

    def widened(self, matrix: Matrix, stored: Scaled, dtypes: Sequence[Any], source: Any) -> Any:
        """The weight in its own shape, from the stored form of its matrix."""
        arrays = [self.read(part, source) for part in (stored.values, *stored.others.values())]
        emit, kept = self.builder.emit, hoisting.kept(source)
        array = emit(scaled_in_f32, arrays, kept, keys=tuple(stored.others), dtypes=tuple(dtypes))
        return emit(_regrouped, [array], kept, shape=matrix.shape, order=matrix.order)
