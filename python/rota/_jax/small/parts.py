"""A fixed array as a view of the smallest one that it comes from."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from rota._jax import jaxprs
from rota._jax.draft import Draft
from rota._jax.small.ranges import Ranges, is_integer
from rota._xla.nested_views import NestedView
from rota._xla.views import merged


class _Cut(NamedTuple):
    """A view's elements, in the order in which they lie, as a slice of a reshaped array."""

    shape: list[int]
    starts: list[int]
    limits: list[int]


def _cut(view: NestedView, total: int) -> _Cut | None:
    moving = (loop for loop in view.loops if loop.strides[0])
    loops = merged(sorted(moving, key=lambda loop: -loop.strides[0]))
    spans, strides = [total, *(loop.strides[0] for loop in loops)], [*(s for _, (s,) in loops), 1]
    if any(span % stride for span, stride in zip(spans, strides, strict=True)):
        return None
    shape = [span // stride for span, stride in zip(spans, strides, strict=True)]
    starts = list(map(int, np.unravel_index(view.offset, shape)))
    limits = np.add(starts, [*(loop.size for loop in loops), 1]).tolist()
    return _Cut(shape, starts, limits) if np.less_equal(limits, shape).all() else None


def viewed(array: Any, view: NestedView, is_nibbles: bool) -> Any:
    """What the view sees of the array, by operations that only rearrange."""
    array = lax.bitcast_convert_type(array, jnp.int4) if is_nibbles else array
    if view == NestedView.dense(view.shape) and view.distinct == array.size:
        return lax.reshape(array, view.shape)
    cut, loops = _cut(view, array.size), view.loops
    assert cut is not None
    moving = [index for index, loop in enumerate(loops) if loop.strides[0]]
    order = sorted(moving, key=lambda index: -loops[index].strides[0])
    if view.distinct < array.size:
        array = lax.slice(lax.reshape(array, cut.shape), cut.starts, cut.limits)
    array = lax.reshape(array, [loops[index].size for index in order])
    array = lax.transpose(array, [order.index(index) for index in moving])
    array = lax.broadcast_in_dim(array, [loop.size for loop in loops], moving)
    return lax.reshape(array, view.shape)


class Part(NamedTuple):
    source: Any
    view: NestedView
    is_nibbles: bool = False  # the source is bytes, and the view is of their signed halves

    @staticmethod
    def whole(atom: Any) -> Part:
        return Part(atom, NestedView.dense(atom.aval.shape))

    @property
    def dtype(self) -> Any:
        return jnp.dtype(jnp.int4) if self.is_nibbles else self.source.aval.dtype

    def through(self, view: NestedView | None) -> Part | None:
        """With another view of the source, if `viewed` can take that."""
        total = self.source.aval.size * (2 if self.is_nibbles else 1)
        return self._replace(view=view) if view and _cut(view, total) else None

    def spread(self, shape: Sequence[int]) -> Part:
        """As an elementwise operation broadcasts it."""
        return self._replace(view=self.view.broadcast(shape, range(len(self.view.axes))))


def _compactly(
    *sources: Any, fn: Callable[..., Any], views: Sequence[tuple[NestedView, bool]], options: Any
) -> Any:
    arrays = (viewed(source, *view) for source, view in zip(sources, views, strict=True))
    return fn(*arrays, **dict(options))


def _bound(*arrays: Any, dtypes: Sequence[Any], primitive: Any, params: Any) -> Any:
    return jaxprs.bind(primitive, list(map(lax.convert_element_type, arrays, dtypes)), dict(params))


def _joined(*arrays: Any, axis: int) -> Any:
    dtypes = {array.dtype for array in arrays}
    common = np.int32 if all(map(is_integer, dtypes)) else np.float32
    return lax.concatenate([a if len(dtypes) == 1 else a.astype(common) for a in arrays], axis)


def is_late_rounded(draft: Draft, atom: Any) -> bool:
    """Whether it is from arithmetic in bf16, which jit does not round if it is widened at once."""
    eqn = draft.producer(atom)
    is_arithmetic = eqn is not None and eqn.primitive.name in ("add", "sub", "mul", "div")
    return is_arithmetic and bool(atom.aval.dtype == jnp.bfloat16)


def holds_floats_of(wide: Any, narrow: Any) -> bool:
    outer, inner = jnp.finfo(wide), jnp.finfo(narrow)
    return bool(outer.nmant >= inner.nmant and outer.nexp >= inner.nexp and outer.bits >= 16)


def is_real(dtype: Any) -> bool:
    return is_integer(dtype) or bool(jnp.issubdtype(dtype, jnp.floating))


class Parts:
    """The equations that this adds are in no list. A reader's rewrite finds those that it needs."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.ranges = Ranges(draft)
        self._known: dict[Any, Part] = {}

    def computed(self, fn: Callable[..., Any], parts: Sequence[Part], **options: Hashable) -> Any:
        """A new variable for what `fn` makes of the arrays that the parts see."""
        sources, views = [part.source for part in parts], tuple(part[1:] for part in parts)
        nowhere, given = source_info_util.new_source_info(), tuple(options.items())
        with self.draft.adding_to([]):
            return self.draft.emit(_compactly, sources, nowhere, fn=fn, views=views, options=given)

    def apply(self, fn: Callable[..., Any], *parts: Part, **options: Hashable) -> Part:
        """The same as a part, for an `fn` that can do without what is repeated in all of them."""
        repeats = list(map(math.gcd, *(part.view.repeats for part in parts)))
        shrunk = [part._replace(view=part.view.shrunk(repeats)) for part in parts]
        result = Part.whole(self.computed(fn, shrunk, **options))
        return result._replace(view=result.view.repeated(repeats))

    def concatenated(self, parts: Sequence[Part], axis: int) -> Part:
        first, shape = parts[0], list(parts[0].view.shape)
        are_one = all(part.source is first.source and part[1:] == first[1:] for part in parts)
        if are_one and first.view.repeats[axis] == shape[axis]:
            counts = [len(parts) if each == axis else 1 for each in range(len(shape))]
            return first._replace(view=first.view.repeated(counts))
        return self.apply(_joined, *parts, axis=axis)

    def folded(self, part: Part) -> Part:
        """Hoisting leaves what is light to XLA, which might compute it in each call."""
        draft, source = self.draft, part.source
        if draft.is_heavy(source) or not draft.is_constant(source) or not draft.producer(source):
            return part
        return part._replace(source=draft.add_constant(source.aval, draft.value(source)))

    def scalar(self, value: float, shape: Sequence[int]) -> Part:
        aval = jax.typeof(np.float32(value))
        return Part.whole(core.Literal(np.float32(value), aval)).spread(shape)

    def is_exact(self, conversion: Any) -> bool:
        """Whether it changes no value."""
        (operand,), after = conversion.invars, conversion.outvars[0].aval.dtype
        before = operand.aval.dtype
        if not (is_real(before) and is_real(after)) or is_late_rounded(self.draft, operand):
            return False
        if is_integer(before):
            return self.ranges.fits(operand, after)
        return not is_integer(after) and holds_floats_of(after, before)

    def of(self, atom: Any) -> Part:
        """Sees through rearrangements, and conversions that change no value."""
        if (eqn := self.draft.producer(atom)) is None or 0 in atom.aval.shape:
            return Part.whole(atom)
        if atom not in self._known:
            self._known[atom] = self._derived(eqn) or Part.whole(atom)
        return self._known[atom]

    def _derived(self, eqn: Any) -> Part | None:
        name, result = eqn.primitive.name, eqn.outvars[0].aval
        if name in jaxprs.REARRANGEMENTS:
            inner = self.of(eqn.invars[0])
            return inner.through(jaxprs.rearranged(eqn, inner.view))
        if name == "convert_element_type" and self.is_exact(eqn):
            return self.of(eqn.invars[0])
        if name == "bitcast_convert_type" and result.dtype == jnp.int4:
            inner, given = self.of(eqn.invars[0]), eqn.invars[0].aval.dtype
            is_bytes = inner.dtype == given and given in (np.int8, np.uint8)
            return Part(inner.source, inner.view.in_nibbles(), True) if is_bytes else None
        if name in jaxprs.JOINS and not is_integer(result.dtype):
            parts = [self.joinable(eqn, self.of(atom)) for atom in eqn.invars]
            is_narrower = all(part.dtype != result.dtype for part in parts)
            return self.concatenated(parts, jaxprs.joined_axis(eqn)) if is_narrower else None
        return self._elementwise(eqn) if name in jaxprs.ELEMENTWISE else None

    @staticmethod
    def joinable(eqn: Any, part: Part) -> Part:
        """An operand of a stack or a concatenation, with as many axes as the result."""
        axes, axis = part.view.axes, jaxprs.joined_axis(eqn)
        added = ((),) if eqn.primitive.name == "stack" else ()
        return part._replace(view=part.view._replace(axes=(*axes[:axis], *added, *axes[axis:])))

    def _elementwise(self, eqn: Any) -> Part | None:
        """Arithmetic on scales may come after they have been repeated."""
        parts = [self.of(atom).spread(eqn.outvars[0].aval.shape) for atom in eqn.invars]
        if max(map(math.gcd, *(part.view.repeats for part in parts)), default=1) == 1:
            return None
        dtypes, params = tuple(a.aval.dtype for a in eqn.invars), tuple(eqn.params.items())
        return self.apply(_bound, *parts, dtypes=dtypes, primitive=eqn.primitive, params=params)
