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
from rota._jax.builder import Builder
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


class Coding(NamedTuple):
    """How bytes are read: XORed with `flip`, and then as `dtype`, which may be of four bits."""

    dtype: Any
    flip: int = 0


INT4, UINT4 = Coding(jnp.dtype(jnp.int4)), Coding(jnp.dtype(jnp.uint4))
# An unsigned number less half its range has the same bits but for the highest.
EXCESS_8, EXCESS_128 = Coding(INT4.dtype, 0x88), Coding(jnp.dtype(np.int8), 0x80)
_NIBBLES = {INT4: np.r_[0:8, -8:0], UINT4: np.r_[0:16], EXCESS_8: np.r_[-8:8]}


def _decoded(array: Any, coding: Coding) -> Any:
    if coding.flip:
        array = lax.bitwise_xor(array, np.array(coding.flip, np.uint8).view(array.dtype))
    return lax.bitcast_convert_type(array, coding.dtype)


def viewed(array: Any, view: NestedView, coding: Coding | None) -> Any:
    """What the view sees of the array, by operations that only rearrange."""
    array = _decoded(array, coding) if coding else array
    if view == NestedView.dense(view.shape) and view.distinct == array.size:
        return array if array.shape == view.shape else lax.reshape(array, view.shape)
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
    coding: Coding | None = None  # the view is of what that makes of the source

    @staticmethod
    def whole(atom: Any) -> Part:
        return Part(atom, NestedView.dense(atom.aval.shape))

    @property
    def dtype(self) -> Any:
        return (self.coding or self.source.aval).dtype

    @property
    def is_nibbles(self) -> bool:
        return self.coding in _NIBBLES

    def through(self, view: NestedView | None) -> Part | None:
        """With another view of the source, if `viewed` can take that."""
        total = self.source.aval.size * (2 if self.is_nibbles else 1)
        return self._replace(view=view) if view and _cut(view, total) else None

    def spread(self, shape: Sequence[int]) -> Part:
        """As an elementwise operation broadcasts it."""
        return self._replace(view=self.view.broadcast(shape, range(len(self.view.axes))))


def _compactly(
    *sources: Any,
    fn: Callable[..., Any],
    views: Sequence[tuple[NestedView, Coding | None]],
    options: Any,
) -> Any:
    arrays = (viewed(source, *view) for source, view in zip(sources, views, strict=True))
    return fn(*arrays, **dict(options))


def _bound(*arrays: Any, dtypes: Sequence[Any], primitive: Any, params: Any) -> Any:
    return jaxprs.bind(primitive, list(map(lax.convert_element_type, arrays, dtypes)), dict(params))


def _joined(*arrays: Any, axis: int) -> Any:
    dtypes = {array.dtype for array in arrays}
    common = np.int32 if all(map(is_integer, dtypes)) else np.float32
    return lax.concatenate([a if len(dtypes) == 1 else a.astype(common) for a in arrays], axis)


def is_late_rounded(builder: Builder, atom: Any) -> bool:
    """Whether it is from arithmetic in bf16, which jit does not round if it is widened at once."""
    eqn = builder.producer(atom)
    is_arithmetic = eqn is not None and eqn.primitive.name in ("add", "sub", "mul", "div")
    return is_arithmetic and bool(atom.aval.dtype == jnp.bfloat16)


def holds_floats_of(wide: Any, narrow: Any) -> bool:
    outer, inner = jnp.finfo(wide), jnp.finfo(narrow)
    return bool(outer.nmant >= inner.nmant and outer.nexp >= inner.nexp and outer.bits >= 16)


def is_real(dtype: Any) -> bool:
    return is_integer(dtype) or bool(jnp.issubdtype(dtype, jnp.floating))


class Parts:
    """The equations that this adds are in no list. A reader's rewrite finds those that it needs."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.ranges = Ranges(builder)
        self._known: dict[Any, Part] = {}

    def computed(self, fn: Callable[..., Any], parts: Sequence[Part], **options: Hashable) -> Any:
        """A new variable for what `fn` makes of the arrays that the parts see."""
        sources, views = [part.source for part in parts], tuple(part[1:] for part in parts)
        nowhere, given = source_info_util.new_source_info(), tuple(options.items())
        with self.builder.adding_to([]):
            return self.builder.emit(
                _compactly, sources, nowhere, fn=fn, views=views, options=given
            )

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

    def scalar(self, value: float, shape: Sequence[int]) -> Part:
        aval = jax.typeof(np.float32(value))
        return Part.whole(core.Literal(np.float32(value), aval)).spread(shape)

    def is_exact(self, conversion: Any) -> bool:
        """Whether it changes no value."""
        (operand,), after = conversion.invars, conversion.outvars[0].aval.dtype
        before = operand.aval.dtype
        if not (is_real(before) and is_real(after)) or is_late_rounded(self.builder, operand):
            return False
        if is_integer(before):
            return self.ranges.fits(operand, after)
        return not is_integer(after) and holds_floats_of(after, before)

    def of(self, atom: Any) -> Part:
        """Sees through rearrangements, and conversions that change no value."""
        if (eqn := self.builder.origin(atom)) is None or 0 in atom.aval.shape:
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
        if name == "bitcast_convert_type" and Coding(result.dtype) in _NIBBLES:
            inner, given = self.of(eqn.invars[0]), eqn.invars[0].aval.dtype
            is_bytes = inner.dtype == given and given in (np.int8, np.uint8)
            coding = Coding(result.dtype)
            return Part(inner.source, inner.view.in_nibbles(), coding) if is_bytes else None
        if name in jaxprs.JOINS:
            parts = [self.joinable(eqn, self.of(atom)) for atom in eqn.invars]
            if found := self._nibbles(parts, axis := jaxprs.joined_axis(eqn)):
                return found
            is_narrower = all(part.dtype != result.dtype for part in parts)
            is_wanted = is_narrower and not is_integer(result.dtype)
            return self.concatenated(parts, axis) if is_wanted else None
        return self._elementwise(eqn) if name in jaxprs.ELEMENTWISE else None

    def _nibbles(self, parts: Sequence[Part], axis: int) -> Part | None:
        """Finds the low and high halves of the same bytes, however they are shifted and masked."""
        view = parts[0].view
        if len(parts) != 2 or view.axes[axis] or any(part[1:] != (view, None) for part in parts):
            return None
        low, high = (self.ranges.as_function_of_bytes(part.source) for part in parts)
        if not low or not high or low.root is not high.root:
            return None
        order = list(range(len(view.axes)))
        order[axis] = len(order)
        for coding, values in _NIBBLES.items():
            wanted = (np.tile(values, 16), np.repeat(values, 16))
            if all(map(np.array_equal, (low.values, high.values), wanted)):
                return Part(low.root, view.in_nibbles().transposed(order), coding)
        return None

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
