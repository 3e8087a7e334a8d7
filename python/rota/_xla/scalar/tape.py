"""Writes the tape of a kernel: its terms lane by lane, which the checking mode replays.

docs/file-format.md describes a tape's bytes, and src/program/tape.c reads them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rota._manifest import Json, Source
from rota._xla import sources
from rota._xla.scalar.operators import IN_LINE, LIBM
from rota._xla.scalar.schedule import Schedule
from rota._xla.scalar.terms import Buffer, Store, Term, Type

MOST_TAPE_TERMS = 32768
MOST_TAPE_LOCALS = 1 << 20  # bytes

_OPCODES = (
    *("type", "source", "repeat", "leave_unless", "store"),
    *("constant", "failure", "load", "call", "select", "convert", "bitcast", "neg", "abs"),
    *("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"),
    *("eq", "ne", "lt", "le"),
)
_CODES = {name: code for code, name in enumerate(_OPCODES)}
_CALLED = LIBM | IN_LINE | {"ceil", "copysign", "floor", "round", "roundeven", "sqrt"}
OPERATORS_ON_TAPE = frozenset({*_OPCODES[_CODES["select"] :], *_CALLED})
_AGAIN, _TIMES = 0x80, 0x70  # bits of a byte that repeats the last instruction
_KINDS = {"b": 0, "u": 0, "i": 16, "f": 32}

Lane = tuple[Term, int]


class _UnfitError(Exception):
    """The kernel is too long for a tape, or has an operator that tapes lack."""


def is_not_finite(term: Term) -> bool:
    return term.value is not None and not math.isfinite(term.value)


def failing_terms(found: Mapping[Term, Source]) -> set[Term]:
    """Those for which a constant that is not finite is how their operation fails."""
    return {term for term, source in found.items() if sources.is_partial(source)}


class Script(NamedTuple):
    """What a kernel does."""

    schedule: Schedule
    stages: Sequence[int]  # one; or what comes before a loop, its test and its turn
    goes_on: Buffer | None  # which that test stores
    copies: Sequence[tuple[Buffer | None, Buffer]]  # before and after the loop; None is zeros
    buffers: Iterable[Buffer]

    def items(self, stages: Iterable[int]) -> list[Term | Store]:
        return [item for stage in stages for part in self.schedule.stages[stage] for item in part]


class _Code:
    def __init__(self) -> None:
        self.bytes, self.count = bytearray(), 0
        self._settings = {"type": _KINDS["f"] + 8, "source": 0}
        self._last: tuple[Any, ...] = ()  # what must be the same in a repeat
        self._rising: Sequence[int] = ()  # and what may rise
        self._is_again = False  # the last byte is a repeat

    def _add_again(self, rising: Sequence[int]) -> bool:
        steps = [new - old for new, old in zip(rising, self._rising, strict=True)]
        if not {*steps} <= {0, 1}:
            return False
        byte = _AGAIN | sum(step << bit for bit, step in enumerate(steps))
        if self._is_again and self.bytes[-1] & ~_TIMES == byte and ~self.bytes[-1] & _TIMES:
            self.bytes[-1] += _TIMES & -_TIMES
        else:
            self.bytes.append(byte)
        return True

    def add(self, opcode: str, numbers: Sequence[int] = (), places: Sequence[int] = ()) -> None:
        """Place 0 is no term."""
        same, rising = (opcode, *numbers[:1]), [*[*places, 0, 0, 0][:3], *[*numbers[1:], 0][:1]]
        self._is_again = same == self._last and self._add_again(rising)
        self._last, self._rising = same, rising
        if self._is_again:
            return
        self.bytes.append(_CODES[opcode])
        for number in (*numbers, *(place and self.count + 1 - place for place in places)):
            while number > 127:
                self.bytes.append(number & 127 | 128)
                number >>= 7
            self.bytes.append(number)

    def set(self, setting: str, number: int) -> None:
        if self._settings[setting] != number:
            self._settings[setting] = number
            self.add(setting, [number])

    def set_type(self, type_: Type) -> None:
        self.set("type", _KINDS[type_.kind] + type_.itemsize)

    def add_term(self, opcode: str, type_: Type, numbers: Sequence[int], *places: int) -> int:
        """Returns its place."""
        self.set_type(type_)
        self.add(opcode, numbers, places)
        self.count += 1
        if self.count > MOST_TAPE_TERMS:
            raise _UnfitError
        return self.count


class _Writer:
    """Buffers that a loop both loads and stores are among the tape's locals. A term that an earlier
    kernel computed is loaded from the scratch operand."""

    def __init__(
        self,
        script: Script,
        read: Sequence[Buffer],
        written: Sequence[Buffer],
        rows: Mapping[Term, int],
        failing: set[Term],
    ) -> None:
        self.code, self.locals = _Code(), 0
        self.functions: dict[str, int] = {}
        self._script, self._rows, self._failing = script, rows, failing
        self._own = {item for item in script.items(script.stages) if isinstance(item, Term)}
        self._places: dict[Lane, int] = {}
        # By buffer: its operand, and where it begins in that.
        self._loaded = {buffer: (index, 0) for index, buffer in enumerate(read)}
        self._stored = {buffer: (index, 0) for index, buffer in enumerate(written, len(read))}
        self._local = len(read) + len(written)

    def _is_left(self, term: Term) -> bool:
        return term not in self._own and term in self._script.schedule.slots

    def _lane(self, term: Term, lane: int) -> Lane:
        """Sees through what only moves lanes."""
        while term.op in ("splat", "build", "extract") and not self._is_left(term):
            operand = term.operands[lane if term.op == "build" else 0]
            term, lane = operand, term.detail if term.op == "extract" else 0
        return term, lane

    def _operands(self, term: Term, lane: int) -> list[Lane]:
        if self._is_left(term):
            return []
        return [self._lane(each, 0 if term.op == "load" else lane) for each in term.operands]

    def _needed(self, roots: Iterable[Lane]) -> dict[Lane, list[Lane]]:
        """Each with its operands."""
        found: dict[Lane, list[Lane]] = {}
        pending = list(roots)
        while pending:
            if (lane := pending.pop()) not in found and lane not in self._places:
                found[lane] = self._operands(*lane)
                pending += found[lane]
            if len(found) > MOST_TAPE_TERMS:
                raise _UnfitError
        return found

    def _make_local(self, buffer: Buffer) -> None:
        self._loaded[buffer] = self._stored[buffer] = self._local, self.locals
        self.locals += -(-buffer.size * buffer.type.itemsize // 8) * 8
        if self.locals > MOST_TAPE_LOCALS:
            raise _UnfitError

    def _load(self, buffer: Buffer, type_: Type, offset: int, index: int = 0) -> int:
        operand, start = self._loaded[buffer]
        return self.code.add_term("load", type_, [operand, start // type_.itemsize + offset], index)

    def _store(self, buffer: Buffer, type_: Type, offset: int, value: int, index: int = 0) -> None:
        operand, start = self._stored[buffer]
        self.code.set_type(type_)
        offset += start // type_.itemsize
        self.code.add("store", [operand, offset], [index, value])

    def _constant(self, opcode: str, term: Term) -> int:
        bits = int.from_bytes(term.value.tobytes(), "little")
        return self.code.add_term(opcode, term.type, [bits])

    def _place(self, key: Lane) -> int:
        """A constant or a plain load comes just before its first use, so distances stay short."""
        if key not in self._places:
            term, lane = key
            if term.value is not None:
                self._places[key] = self._constant("constant", term)
            elif self._is_left(term):
                schedule = self._script.schedule
                offset = schedule.slots[term] // term.type.itemsize + lane
                self._places[key] = self._load(schedule.scratch, term.type, offset)
            else:
                self._places[key] = self._load(term.detail[0], term.type, term.detail[1] + lane)
        return self._places[key]

    def _term(self, term: Term, lane: int, operands: Sequence[Lane]) -> int:
        if term in self._rows:
            self.code.set("source", self._rows[term])
        places = [
            self._constant("failure", each[0])
            if term in self._failing and is_not_finite(each[0])
            else self._place(each)
            for each in operands
        ]
        if term.op == "load":
            return self._load(term.detail[0], term.type, term.detail[1] + lane, *places)
        if term.op not in OPERATORS_ON_TAPE:
            raise _UnfitError
        if term.op not in _CALLED:
            return self.code.add_term(term.op, term.type, (), *places)
        function = self.functions.setdefault(term.op, len(self.functions))
        return self.code.add_term("call", term.type, [function], *[*places, 0][:2])

    def _compute(self, roots: Sequence[Lane]) -> list[int]:
        """In the order of the source, as far as that is kept. Returns their places."""
        needed = self._needed(roots)
        computed = sorted((k for k in needed if needed[k]), key=lambda k: (k[0].number, k[1]))
        for _, group in itertools.groupby(computed, lambda key: key[0]):
            lanes = list(group)
            # Its loads and constants come first, so that its lanes are repeats of each other.
            for operands in zip(*(needed[key] for key in lanes), strict=True):
                for operand in operands:
                    self._place(operand)
            for key in lanes:
                self._places[key] = self._term(*key, needed[key])
        return list(map(self._place, roots))

    def _run(self, stores: Sequence[Store], handed: Sequence[Term] = ()) -> None:
        """The stores see memory as it was before any of them."""
        lanes = [(store, lane) for store in stores for lane in range(store.operands[0].lanes)]
        kept = [(term, lane) for term in handed for lane in range(term.lanes)]
        roots = [self._lane(store.operands[0], lane) for store, lane in lanes]
        roots += [self._lane(*each) for each in kept]
        indices = [self._lane(each, 0) for store in stores for each in store.operands[1:]]
        places = iter(self._compute([*roots, *indices]))
        for store, lane in lanes:
            value, *index = store.operands
            added = (self._places[self._lane(each, 0)] for each in index)
            self._store(store.buffer, value.type, store.offset + lane, next(places), *added)
        schedule = self._script.schedule
        for term, lane in kept:
            offset = schedule.slots[term] // term.type.itemsize + lane
            self._store(schedule.scratch, term.type, offset, next(places))

    def _stores(self, stage: int) -> list[Store]:
        return [item for item in self._script.items([stage]) if isinstance(item, Store)]

    def _handed_on(self, stage: int) -> list[Term]:
        """The floats that are in the scratch operand afterwards, if a later kernel may read it."""
        stages, slots = self._script.schedule.stages, self._script.schedule.slots
        terms = (item for item in self._script.items([stage]) if isinstance(item, Term))
        last = {slots[term]: term for term in terms if term in slots and stage + 1 < len(stages)}
        return [term for term in last.values() if term.type.kind == "f"]

    def _loop(self, first: int, test: int, turn: int) -> None:
        stores = [store for stage in (first, test, turn) for store in self._stores(stage)]
        roots = [
            self._lane(t, n) for store in stores for t in store.operands for n in range(t.lanes)
        ]
        loaded = {term.detail[0] for term, _ in self._needed(roots) if term.op == "load"}
        for buffer in self._script.buffers:
            if buffer not in self._loaded and (buffer in loaded or buffer not in self._stored):
                self._make_local(buffer)
        for source, target in self._script.copies:
            if source and target in loaded:
                for offset in range(target.size):
                    self._store(
                        target, target.type, offset, self._load(source, source.type, offset)
                    )
        self._run(self._stores(first))
        self._places.clear()  # each turn loads again
        self.code.add("repeat")
        (goes_on,) = self._stores(test)
        self.code.add("leave_unless", (), self._compute([self._lane(goes_on.operands[0], 0)]))
        self._run(self._stores(turn))

    def write(self) -> None:
        if self._script.goes_on:
            self._loop(*self._script.stages)
        else:
            (stage,) = self._script.stages
            self._run(self._stores(stage), self._handed_on(stage))


def write(
    script: Script,
    read: Sequence[Buffer],
    written: Sequence[Buffer],
    found: Mapping[Term, Source],
    listed: Iterable[Source],
) -> Json | None:
    """`read` and `written` are the step's operands, and `listed` its sources."""
    rows = {source: row for row, source in enumerate(listed)}
    by_term = {term: rows[source] for term, source in found.items()}
    writer = _Writer(script, read, written, by_term, failing_terms(found))
    try:
        writer.write()
    except _UnfitError:
        return None
    tape = {"code": bytes(writer.code.bytes), "functions": list(writer.functions)}
    return tape | ({"locals": writer.locals} if writer.locals else {})
