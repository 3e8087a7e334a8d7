"""What a compiled module says about its buffers and its source."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from rota._errors import ExportError
from rota._manifest import Source
from rota._xla import polling, sources
from rota._xla.code.kernels import Kernels
from rota._xla.schema import enum_name

# Literal fields that hold numbers rather than bytes.
_NUMBER_FIELDS = {
    "preds": np.bool_, "s32s": np.int32, "s64s": np.int64, "u32s": np.uint32, "u64s": np.uint64,
    "f32s": np.float32, "f64s": np.float64, "c64s": np.float32, "c128s": np.float64,
}  # fmt: skip

# These give their first operand's buffer.
_PASS_THROUGH = {"bitcast", "while", "opt-barrier", "add-dependency", "domain"}
_MOST_FOLLOWED = 4

_FLOATS = {
    "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64,
    "C64": np.float32, "C128": np.float64,
}  # fmt: skip
_REARRANGING = {"bitcast", "broadcast", "convert", "copy", "reshape", "transpose"}
# The operands that an instruction does not pass on.
_ABSORBED = {
    "clamp": {"+inf", "-inf"},
    "compare": {"nan", "+inf", "-inf"},
    "maximum": {"-inf"},
    "minimum": {"+inf"},
}


class UnsupportedError(Exception):
    """Says what a thunk needs that Rota lacks."""


class Slice(NamedTuple):
    allocation: int
    offset: int
    size: int


class _Caller(NamedTuple):
    instruction: Any
    first_operand: int  # that the called computation takes


class Term(NamedTuple):
    """An instruction, with all that it is computed from. Only the elementary ones are complete."""

    opcode: str
    element: str  # XLA's name for it
    detail: object = None  # a parameter's number, a constant's bytes, or a comparison's direction
    operands: tuple[Term, ...] = ()


def backend_config(instruction: Any, module: Any) -> bytes:
    """Newer XLA may keep it in a table of the module's."""
    payload = getattr(instruction, "backend_config_payload", None)
    if instruction.backend_config or payload is None or not payload.ListFields():
        return bytes(instruction.backend_config)
    return bytes(payload.value or module.payloads[payload.id])


class Executable:
    def __init__(self, result: Any, kernels: Kernels) -> None:
        self.kernels = kernels
        self.thunks = result.thunk_sequence
        self.allocations = {a.index: a for a in result.buffer_assignment.buffer_allocations}
        self._module = result.hlo_module.hlo_module
        self._computations = {c.id: c for c in self._module.computations}
        self._by_name = {i.name: i for c in self._module.computations for i in c.instructions}
        self._by_id = {i.id: i for i in self._by_name.values()}
        self._stacks: dict[int, tuple[sources.Frame, ...]] = {}

        self._definitions = {b.id: b.defined_at for b in result.buffer_assignment.logical_buffers}
        self._slices = {}
        for allocation in self.allocations.values():
            for assigned in allocation.assigned:
                place = self._definitions[assigned.logical_buffer_id]
                key = (place.instruction_id, tuple(place.shape_index))
                self._slices[key] = Slice(allocation.index, assigned.offset, assigned.size)

    def instruction(self, name: str) -> Any:
        return self._by_name.get(name)

    def _sibling(self, instruction: Any, id_: int) -> Any:
        """Newer XLA keeps the computation in an id's high bits, and leaves them out of operands."""
        return self._by_id[instruction.id >> 32 << 32 | id_ & 0xFFFFFFFF]

    def _root(self, computation_id: int) -> Any:
        computation = self._computations[computation_id]
        return self._sibling(computation.instructions[0], computation.root_id)

    def _locate(
        self, instruction: Any, index: tuple[int, ...], callers: tuple[_Caller, ...] = ()
    ) -> Slice:
        """Follows a value back to the instruction that gave it its buffer."""
        while (instruction.id, index) not in self._slices:
            opcode, operand = instruction.opcode, 0
            if opcode in ("call", "conditional"):
                callers = (*callers, _Caller(instruction, int(opcode == "conditional")))
                instruction = self._root(instruction.called_computation_ids[0])
                continue
            if opcode == "parameter" and callers:
                operand = instruction.parameter_number + callers[-1].first_operand
                instruction, callers = callers[-1].instruction, callers[:-1]
            elif opcode == "tuple":
                operand, index = index[0], index[1:]
            elif opcode == "get-tuple-element":
                index = (instruction.tuple_index, *index)
            elif opcode not in _PASS_THROUGH:
                raise ExportError(f"cannot find where XLA puts the result of {instruction.name}")
            instruction = self._sibling(instruction, instruction.operand_ids[operand])
        return self._slices[instruction.id, index]

    def loop_interface(self, name: str) -> set[Slice] | None:
        """Where a loop, or a kernel that holds one, has its operands and results, if that is
        known. Whatever else it writes is dead outside it."""
        loop = self._by_name.get(name)
        if loop is None or loop.opcode not in ("while", "call"):
            return None
        ends = [loop, *(self._sibling(loop, id_) for id_ in loop.operand_ids)]
        try:
            return {self._locate(end, index) for end in ends for index in _indices(end.shape)}
        except (ExportError, IndexError):
            return None

    @functools.cached_property
    def _callers(self) -> dict[int, _Caller]:
        """By each instruction's id, what calls its computation."""
        return {
            inner.id: _Caller(each, (1 + index) * (each.opcode == "conditional"))
            for each in self._by_name.values()
            if each.opcode in ("call", "conditional", "while")
            for index, id_ in enumerate(each.called_computation_ids)
            for inner in self._computations[id_].instructions
        }

    def operands(self, instruction: Any) -> list[Any]:
        return [self._sibling(instruction, id_) for id_ in instruction.operand_ids]

    def called_root(self, instruction: Any) -> Any:
        return self._root(instruction.called_computation_ids[0])

    @functools.cached_property
    def kernel_count(self) -> int:
        return sum(each.opcode == "fusion" for each in self._by_name.values())

    def shapes_at(self, instructions: Sequence[Any]) -> dict[Slice, Any]:
        """The shapes of the arrays that they give, by their places, as far as those are known."""
        found = {}
        for instruction in instructions:
            callers: tuple[_Caller, ...] = ()
            while caller := self._callers.get((callers[0][0] if callers else instruction).id):
                callers = (caller, *callers)
            for index, shape in _arrays(instruction.shape):
                with contextlib.suppress(ExportError, IndexError):
                    found[self._locate(instruction, index, callers)] = shape
        return found

    def chain_in(self, fusion: Any) -> list[Any]:
        """Its instructions from the parameter on, if each has one operand. Or else none."""
        if fusion is None or fusion.opcode != "fusion" or len(fusion.operand_ids) != 1:
            return []
        chain = [self._root(fusion.called_computation_ids[0])]
        while len(chain[0].operand_ids) == 1:
            chain.insert(0, self._sibling(chain[0], chain[0].operand_ids[0]))
        return chain if chain[0].opcode == "parameter" else []

    def lone_pad_in(self, fusion: Any) -> tuple[Any, Any] | None:
        """The pad and its array, if it only pads its first operand with its second."""
        if fusion is None or fusion.opcode != "fusion" or len(fusion.operand_ids) != 2:
            return None
        root = self._root(fusion.called_computation_ids[0])
        operands = [self._sibling(root, each) for each in root.operand_ids]
        given = [(each.opcode, each.parameter_number) for each in operands]
        is_plain = given == [("parameter", 0), ("parameter", 1)]
        return (root, operands[0]) if root.opcode == "pad" and is_plain else None

    def scattered_rows(self, instruction: Any) -> int:
        """The turns that a kernel takes over a scatter's indices, or 0."""
        if instruction.opcode == "fusion":
            instruction = self._root(instruction.called_computation_ids[0])
        if instruction.opcode != "scatter":
            return 0
        indices = instruction.operand_ids[len(instruction.operand_ids) // 2]
        return math.prod(self._sibling(instruction, indices).shape.dimensions[:1])

    def token_count(self) -> int:
        parameters = self._module.host_program_shape.parameters
        return sum(enum_name(shape, "element_type") == "TOKEN" for shape in parameters)

    def results(self) -> list[tuple[Slice, Any]]:
        """Where each result is, and its shape, whose layout need not be row-major."""
        root = self._root(self._module.entry_computation_id)
        if enum_name(root.shape, "element_type") != "TUPLE":
            return [(self._locate(root, ()), root.shape)]
        shapes = enumerate(root.shape.tuple_shapes)
        return [(self._locate(root, (index,)), shape) for index, shape in shapes]

    def literal(self, allocation: Any) -> bytes:
        """The contents of a constant allocation."""
        for assigned in allocation.assigned:
            place = self._definitions[assigned.logical_buffer_id]
            instruction = self._by_id[place.instruction_id]
            if instruction.opcode == "constant":
                literal = instruction.literal
                for index in place.shape_index:
                    literal = literal.tuple_literals[index]
                return literal_bytes(literal, allocation.size)
        raise ExportError(f"cannot find the value of XLA's constant {allocation.index}")

    def formula(self, name: str) -> Term | None:
        """What the named computation returns, in terms of its parameters."""
        found = (c for c in self._computations.values() if c.name == name)
        return next((self._formula(computation, ()) for computation in found), None)

    def _formula(self, computation: Any, arguments: tuple[Term, ...]) -> Term:
        terms: dict[int, Term] = {}
        for instruction in computation.instructions:  # operands come before their users
            operands = tuple(
                terms[self._sibling(instruction, id_).id] for id_ in instruction.operand_ids
            )
            if instruction.opcode in ("fusion", "call"):
                called = self._computations[instruction.called_computation_ids[0]]
                terms[instruction.id] = self._formula(called, operands)
            elif instruction.opcode == "parameter" and arguments:
                terms[instruction.id] = arguments[instruction.parameter_number]
            else:
                terms[instruction.id] = _term(instruction, operands)
        return terms[self._root(computation.id).id]

    def has_varying_work(self) -> bool:
        """Whether a loop's length depends on data. XLA may have put the loop inside a kernel."""
        return any(i.opcode == "while" and self._turns(i) is None for i in self._by_name.values())

    def _turns(self, loop: Any) -> int | None:
        known = json.loads(backend_config(loop, self._module) or "{}").get("known_trip_count")
        return None if known is None else int(known.get("n", 0))

    def loops_in(
        self, instruction: Any, outer: tuple[int, ...] = ()
    ) -> Iterator[tuple[int, polling.FusedLoop]]:
        """The module's own loops within an instruction, by their numbers. XLA adds bounded ones."""
        number = instruction.frontend_attributes.map.get(polling.NUMBER)
        if instruction.opcode == "while" and number is not None:
            yield int(number), polling.FusedLoop(self._turns(instruction), outer)
            outer = (*outer, int(number))
        for id_ in instruction.called_computation_ids:
            for inner in self._computations[id_].instructions:
                yield from self.loops_in(inner, outer)

    def _frames(self, frame_id: int) -> tuple[sources.Frame, ...]:
        """A Python stack, innermost first."""
        if frame_id not in self._stacks:
            index, at = self._module.stack_frame_index, frame_id
            frames: list[sources.Frame] = []
            while 0 < at <= len(index.stack_frames) and len(frames) < len(index.stack_frames):
                frame = index.stack_frames[at - 1]
                location = index.file_locations[frame.file_location_id - 1]
                frames.append((index.file_names[location.file_name_id - 1], location.line))
                at = frame.parent_frame_id
            self._stacks[frame_id] = tuple(frames)
        return self._stacks[frame_id]

    def source(self, instruction: Any) -> Source | None:
        metadata = instruction.metadata
        frames = self._frames(metadata.stack_frame_id)
        if not frames and metadata.source_file:
            frames = ((metadata.source_file, metadata.source_line),)
        return sources.find(metadata.op_name, frames, instruction.opcode)

    def within(self, instruction: Any) -> Iterator[Any]:
        """What it calls, in order, and then itself. A reducer is left out: all reductions of a
        kind share one, whose source is the first's."""
        if instruction.opcode in ("call", "conditional", "fusion", "while"):
            for id_ in instruction.called_computation_ids:
                for inner in self._computations[id_].instructions:
                    yield from self.within(inner)
        yield instruction

    @functools.cached_property
    def _first_users(self) -> dict[int, Any]:
        later_first = reversed(self._by_name.values())
        return {operand.id: each for each in later_first for operand in self.operands(each)}

    def _neighbour(self, instruction: Any, is_forward: bool) -> Any:
        if is_forward:
            return self._first_users.get(instruction.id)
        return next(iter(self.operands(instruction)), None)

    def _own_sources(self, instruction: Any, is_whole: bool) -> list[Source]:
        inside = self.within(instruction) if is_whole else [instruction]
        return sources.merged_in(instruction.metadata.op_name) or sources.likeliest(
            (self.source(each), each.opcode) for each in inside
        )

    def sources_of(self, instruction: Any, is_whole: bool) -> list[Source]:
        """Of a step that `is_whole`, or else only runs others. What XLA has added, such as a copy,
        has the line of what it is for, or of what it is made from, or of the loop that it is in."""
        found = self._own_sources(instruction, is_whole)
        for is_forward in (True, False):
            neighbour = instruction
            for _ in range(_MOST_FOLLOWED):
                if found or (neighbour := self._neighbour(neighbour, is_forward)) is None:
                    break
                found = self._own_sources(neighbour, is_whole=False)[:1]
        if not found and (caller := self._callers.get(instruction.id)):
            return self.sources_of(caller.instruction, is_whole=False)
        return found

    def non_finite_constants(self, kernel: Any) -> set[str]:
        """Which of "nan" and "inf" the user wrote in it, and may so be among its results."""
        inside, written = list(self.within(kernel)), set()
        values = {each.id: _non_finite(each) for each in inside if each.opcode == "constant"}
        if not any(values.values()):
            return set()
        for each in inside:
            given = [values.get(operand.id, set()) for operand in self.operands(each)]
            if each.opcode in ("reduce", "reduce-window"):  # the rest are identities
                given = given[: len(given) // 2]
            if each.opcode in _REARRANGING:
                values[each.id] = set().union(*given)
            elif sources.primitive(each.metadata.op_name) not in sources.PARTIAL_FUNCTIONS:
                written |= set().union(*given) - _ABSORBED.get(each.opcode, set())
            if each.opcode in ("call", "fusion"):
                written |= values.get(self._root(each.called_computation_ids[0]).id, set())
        return {kind.lstrip("+-") for kind in written}


def _non_finite(constant: Any) -> set[str]:
    name = enum_name(constant.shape, "element_type")
    if name not in _FLOATS:
        return set()
    values = np.frombuffer(literal_bytes(constant.literal, 0), _FLOATS[name])
    tests = {"nan": values != values, "+inf": values == np.inf, "-inf": values == -np.inf}
    return {kind for kind, found in tests.items() if found.any()}


def _arrays(shape: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The parts of a shape that are not tuples, with their indices."""
    if enum_name(shape, "element_type") != "TUPLE":
        yield (), shape
    for first, part in enumerate(shape.tuple_shapes):
        yield from (((first, *rest), array) for rest, array in _arrays(part))


def _indices(shape: Any) -> Iterator[tuple[int, ...]]:
    """Of the shape and of all its parts."""
    yield ()
    for first, part in enumerate(shape.tuple_shapes):
        yield from ((first, *rest) for rest in _indices(part))


def literal_bytes(literal: Any, size: int) -> bytes:
    for field, value in literal.ListFields():
        if field.name in _NUMBER_FIELDS:
            return np.array(value, _NUMBER_FIELDS[field.name]).tobytes()
        if isinstance(value, bytes):
            is_packed = 0 < size < len(value)
            return _packed(value, int(field.name[1])) if is_packed else value
    return bytes(size)


def _packed(elements: bytes, bits: int) -> bytes:
    """A literal gives each short element a byte. Kernels expect them packed, the first lowest."""
    each = np.unpackbits(
        np.frombuffer(elements, np.uint8)[:, None], axis=1, count=bits, bitorder="little"
    )
    return np.packbits(each, bitorder="little").tobytes()


def _term(instruction: Any, operands: tuple[Term, ...]) -> Term:
    opcode, element = instruction.opcode, enum_name(instruction.shape, "element_type")
    if instruction.shape.dimensions or element == "TUPLE":
        return Term("aggregate", element)
    if opcode == "parameter":
        return Term(opcode, element, instruction.parameter_number)
    if opcode == "constant":
        return Term(opcode, element, literal_bytes(instruction.literal, 0))
    if opcode == "compare":
        order = instruction.comparison_type + getattr(instruction, "comparison_order", "")
        is_total = "TOTAL" in order and operands[0].element.startswith(("F", "BF"))
        opcode = "compare-total" if is_total else opcode
        return Term(opcode, element, instruction.comparison_direction, operands)
    return Term("bitcast" if opcode == "bitcast-convert" else opcode, element, None, operands)
