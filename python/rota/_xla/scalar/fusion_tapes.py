"""Gives a tape to one of XLA's fusions that spans several lines. Each turn of the tape computes one
element of the result, so its length does not depend on the shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rota import _ports
from rota._manifest import Json, Source
from rota._xla import sources
from rota._xla.executable import Executable, literal_bytes
from rota._xla.memory import element_of
from rota._xla.scalar import elementwise, tape
from rota._xla.scalar.schedule import Stage, schedule
from rota._xla.scalar.terms import BOOL, INDEX, Buffer, Store, Term, Type, reachable
from rota._xla.scalar.trace import Array, Trace, UnfitError

# In a module with more kernels, a fusion gets one only if it has two lines that are both likely.
MOST_KERNELS_ALL_TAPED = 64
MOST_FUSION_VALUES = 256  # an instruction counts once for each index that it is computed at

Index = Sequence[Array]


def _type(shape: Any) -> Type:
    name = element_of(shape) or ""
    if name not in ("bool", "f32", "f64") and name[:1] not in ("i", "u"):
        raise UnfitError
    return _ports.numpy_dtype(name)


def _in_memory(shape: Any) -> list[int]:
    return list(shape.layout.minor_to_major)


def _row_major(shape: Any) -> list[int]:
    return list(reversed(range(len(shape.dimensions))))


class _Fusion:
    def __init__(self, executable: Executable, fusion: Any) -> None:
        self._executable, self.trace = executable, Trace()
        given = executable.operands(fusion)
        self.inputs = [Buffer(np.dtype(np.uint8), 0) for _ in given]
        self._values: dict[tuple[Any, ...], Array] = {}
        self._zero = self.trace.constant(0, INDEX)

    def term(self, array: Array) -> Term:
        return self.trace.terms_of(array.elements)[0]

    def _flat(self, index: Index, shape: Any, minor_to_major: Sequence[int]) -> Array:
        flat = self._zero
        for axis in reversed(minor_to_major):
            flat = flat * shape.dimensions[axis] + index[axis]
        return flat

    def index_of(self, flat: Array, shape: Any, minor_to_major: Sequence[int]) -> Index:
        index = {}
        for axis in minor_to_major:
            length = shape.dimensions[axis]
            is_last = axis == minor_to_major[-1]
            index[axis] = flat if is_last else flat.apply("rem", length)
            flat = flat.apply("div", length)
        return [index[axis] if n > 1 else self._zero for axis, n in enumerate(shape.dimensions)]

    def value(self, instruction: Any, index: Index) -> Array:
        key = (instruction.id, *map(self.term, index))
        if key not in self._values:
            if len(self._values) > MOST_FUSION_VALUES or 0 in instruction.shape.dimensions:
                raise UnfitError
            self._values[key] = self._zero  # counts it
            name, operands = (
                instruction.opcode.replace("-", "_"),
                self._executable.operands(instruction),
            )
            if move := getattr(self, f"_at_{name}", None):
                self._values[key] = move(instruction, index, *operands)
            elif name in (*elementwise.RULES, "bitcast_convert", "compare", "convert"):
                given = [self.value(o, index if o.shape.dimensions else ()) for o in operands]
                self._values[key] = self._apply(instruction, name, given)
            else:
                raise UnfitError
        return self._values[key]

    def _apply(self, instruction: Any, name: str, given: Sequence[Array]) -> Array:
        self.trace.graph.site = (self._executable.source(instruction),)
        type_ = _type(instruction.shape)
        if name == "compare":
            order = instruction.comparison_type + getattr(instruction, "comparison_order", "")
            return elementwise.compare(instruction.comparison_direction, "TOTAL" in order, *given)
        if name == "convert":
            return given[0].convert(type_)
        if name == "bitcast_convert" and type_.itemsize == given[0].type.itemsize:
            return given[0].apply("bitcast", type_=type_)
        if name not in elementwise.RULES:
            raise UnfitError
        return elementwise.RULES[name](*given)

    def _at_parameter(self, parameter: Any, index: Index) -> Array:
        shape, buffer = parameter.shape, self.inputs[parameter.parameter_number]
        buffer.type = _type(shape)
        flat = self._flat(index, shape, _in_memory(shape))
        return self.trace.load(buffer, np.zeros((), int), flat)

    def _at_constant(self, constant: Any, _: Index) -> Array:
        if math.prod(constant.shape.dimensions) != 1:
            raise UnfitError
        type_ = _type(constant.shape)
        (value,) = np.frombuffer(literal_bytes(constant.literal, 0), type_)
        return self.trace.constant(value, type_)

    def _at_iota(self, iota: Any, index: Index) -> Array:
        return index[int(iota.dimensions[0])].convert(_type(iota.shape))

    def _at_copy(self, _: Any, index: Index, array: Any) -> Array:
        return self.value(array, index)

    def _at_broadcast(self, broadcast: Any, index: Index, array: Any) -> Array:
        pairs = zip(broadcast.dimensions, array.shape.dimensions, strict=True)
        return self.value(array, [index[axis] if n > 1 else self._zero for axis, n in pairs])

    def _at_transpose(self, transpose: Any, index: Index, array: Any) -> Array:
        return self.value(array, [index[axis] for axis in np.argsort(transpose.dimensions)])

    def _at_reshape(self, reshape: Any, index: Index, array: Any) -> Array:
        order = _in_memory if reshape.opcode == "bitcast" else _row_major
        if _type(array.shape) != _type(reshape.shape):
            raise UnfitError
        flat = self._flat(index, reshape.shape, order(reshape.shape))
        return self.value(array, self.index_of(flat, array.shape, order(array.shape)))

    _at_bitcast = _at_reshape

    def _at_slice(self, cut: Any, index: Index, array: Any) -> Array:
        pairs = zip(index, cut.slice_dimensions, strict=True)
        return self.value(array, [at * axis.stride + axis.start for at, axis in pairs])

    def _at_dynamic_slice(self, cut: Any, index: Index, array: Any, *starts: Any) -> Array:
        spare = np.subtract(array.shape.dimensions, cut.shape.dimensions)
        firsts = (
            self.value(s, ()).convert(INDEX).clamp(0, n) for s, n in zip(starts, spare, strict=True)
        )
        return self.value(array, [at + first for at, first in zip(index, firsts, strict=True)])

    def _at_reverse(self, reverse: Any, index: Index, array: Any) -> Array:
        lengths = enumerate(array.shape.dimensions)
        flipped = (
            index[a] * -1 + (n - 1) if a in reverse.dimensions else index[a] for a, n in lengths
        )
        return self.value(array, list(flipped))

    def _at_concatenate(self, joined: Any, index: Index, *arrays: Any) -> Array:
        (axis,), start, result = joined.dimensions, 0, None
        for array in arrays:
            length = array.shape.dimensions[axis]
            at = (index[axis] - start).clamp(0, length - 1)
            part = self.value(array, [*index[:axis], at, *index[axis + 1 :]])
            result = part if result is None else index[axis].apply("lt", start).select(result, part)
            start += length
        assert result
        return result

    def _at_pad(self, pad: Any, index: Index, array: Any, filler: Any) -> Array:
        inner, is_inside = [], self.trace.constant(True, BOOL)
        for at, edges, n in zip(
            index, pad.padding_config.dimensions, array.shape.dimensions, strict=True
        ):
            step, shifted = edges.interior_padding + 1, at - edges.edge_padding_low
            inner.append(shifted.apply("div", step).clamp(0, n - 1))
            is_inside = is_inside & (inner[-1] * step).apply("eq", shifted)
        return is_inside.select(self.value(array, inner), self.value(filler, ()))

    def _at_reduce(self, reduce: Any, index: Index, array: Any, *others: Any) -> Array:
        """Only a short one fits."""
        reducer, shape = self._executable.called_root(reduce), array.shape.dimensions
        is_plain = all(each.opcode == "parameter" for each in self._executable.operands(reducer))
        lengths = [shape[axis] for axis in reduce.dimensions]
        if len(others) != 1 or not is_plain or math.prod(lengths) > MOST_FUSION_VALUES:
            raise UnfitError
        parts = [self.value(others[0], ())]
        for steps in np.ndindex(*lengths):
            kept, own = iter(index), dict(zip(reduce.dimensions, steps, strict=True))
            at = [
                self._zero + own[axis] if axis in own else next(kept) for axis in range(len(shape))
            ]
            parts.append(self.value(array, at))
        return functools.reduce(lambda *pair: self._apply(reduce, reducer.opcode, pair), parts)


def _script(executable: Executable, fusion: Any) -> tuple[tape.Script, list[Buffer], Buffer]:
    """With its inputs and its output."""
    made, shape = _Fusion(executable, fusion), fusion.shape
    out = Buffer(_type(shape), math.prod(shape.dimensions))
    counter, goes_on = Buffer(INDEX, 1), Buffer(BOOL, 1)
    turn = made.trace.load(counter, np.zeros((), int))
    index = made.index_of(turn, shape, _in_memory(shape))
    element = made.value(executable.called_root(fusion), index)
    test = [Store(goes_on, 0, (made.term(turn.apply("lt", out.size)),))]
    stores = [
        Store(out, 0, (made.term(element), made.term(turn))),
        Store(counter, 0, (made.term(turn + 1),)),
    ]
    planned = schedule([Stage([]), Stage(test), Stage(stores)], 0, [counter])
    return tape.Script(planned, [0, 1, 2], goes_on, [], [counter]), made.inputs, out


def _is_in_doubt(executable: Executable, fusion: Any, step: Json, lines: Sequence[Source]) -> bool:
    """Whether the step's lines alone may not show what made a NaN."""
    if executable.kernel_count <= MOST_KERNELS_ALL_TAPED:
        return len(lines) > 1 or "inf_constant" in step or "nan_constant" in step
    inside = ((executable.source(each), each.opcode) for each in executable.within(fusion))
    likely = {
        str(s) for s, opcode in inside if s and sources.likelihood(s, opcode) == sources.LIKELIEST
    }
    return len(likely) > 1


def describe(executable: Executable, fusion: Any, step: Json, lines: Sequence[Source]) -> Json:
    """More keys for its step, or none. `lines` are that step's sources so far."""
    is_fit = fusion.opcode == "fusion" and element_of(fusion.shape) in ("f32", "f64")
    if not (is_fit and lines and len(step["inputs"]) == len(fusion.operand_ids)):
        return {}
    if not _is_in_doubt(executable, fusion, step, lines):
        return {}
    try:
        with np.errstate(all="ignore"):
            script, inputs, out = _script(executable, fusion)
    except UnfitError:
        return {}
    stores = [each for each in script.items(script.stages) if isinstance(each, Store)]
    terms = sorted(reachable(stores), key=lambda term: term.number)
    found = {
        t: t.site[0]
        for t in terms
        if t.type.kind == "f" and t.operands and t.op != "load" and t.site and t.site[0]
    }
    listed = list(dict.fromkeys([*lines, *found.values()]))
    written = tape.write(script, inputs, [out], found, listed)
    return {"source": listed, "tape": written} if written else {}
