"""Writes a scheduled kernel as a module of LLVM IR."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rota._xla import polling
from rota._xla.scalar import elementary
from rota._xla.scalar.assembly import Body, Value, type_text
from rota._xla.scalar.operators import IN_LINE
from rota._xla.scalar.schedule import Part, Schedule, slot_size
from rota._xla.scalar.terms import BOOL, INDEX, Buffer, Store, Term, Type

_BYTE = np.dtype(np.uint8)
_ARGUMENTS_AT, _ARGUMENT_BYTES = 24, 16  # in a rota_kernel_frame, and of a rota_kernel_arg


def _load(body: Body, address: str, type_: Type, lanes: int, alignment: int) -> Value:
    stored = _BYTE if type_ == BOOL else type_
    text = f"load {type_text(stored, lanes)}, ptr {address}, align {alignment}"
    value = body.value(text, stored, lanes)
    return value.apply("ne", 0) if type_ == BOOL else value


def _store(address: str, value: Value, alignment: int) -> None:
    stored = value.convert(_BYTE) if value.type == BOOL else value
    value.body.lines.append(f"store {stored}, ptr {address}, align {alignment}")


class _Function:
    """A part. It takes a pointer for each of `buffers`."""

    def __init__(self, part: Part, schedule: Schedule, declarations: dict[str, str]) -> None:
        self.body = Body(declarations)
        self.buffers: dict[Buffer, str] = {}
        self._scratch, self._slots, self._groups = schedule.scratch, schedule.slots, schedule.groups
        self._values: dict[Term, Value] = {}
        self._own = {item for item in part if isinstance(item, Term)}
        self._uses = collections.Counter(each for item in part for each in item.operands)
        for item in part:
            if isinstance(item, Store):
                value, *index = map(self._value, item.operands)
                address = self._address(item.buffer, item.offset, index)
                _store(address, value, item.buffer.type.itemsize)
            elif (value := self._value(item)) and item in self._slots:
                _store(self._address(self._scratch, self._slots[item]), value, slot_size(item))

    def _address(self, buffer: Buffer, offset: int, index: Sequence[Value] = ()) -> str:
        address = self.buffers.setdefault(buffer, f"%p{len(self.buffers)}")
        element = f"i{8 * buffer.type.itemsize}"
        for step in [*index, *[f"i64 {offset}"] * bool(offset)]:
            address = self.body.assign(f"getelementptr inbounds {element}, ptr {address}, {step}")
        return address

    def _value(self, term: Term) -> Value:
        if (value := self._values.get(term)) is None:
            value = self._values[term] = self._make(term)
        return value

    def _is_left(self, term: Term) -> bool:
        """By an earlier part."""
        return term in self._slots and term not in self._own

    def _may_fuse(self, term: Term) -> bool:
        is_product = term.op == "mul" and term.type.kind == "f"
        return is_product and term not in self._slots and self._uses[term] == 1

    def _fused(self, term: Term) -> Value:
        """Of two products, the one that is ready later should be the one that waits for no sum."""
        a, b = term.operands
        late, early = (b, a) if b.depth > a.depth else (a, b)
        (x, y), addend = map(self._value, late.operands), self._value(early)
        if term.op == "sub":
            y, addend = (y.apply("neg"), addend) if late is b else (y, addend.apply("neg"))
        return x.apply("fmuladd", y, addend)

    def _compute_together(self, group: Sequence[Term]) -> None:
        starts: dict[Sequence[Term], int] = {}
        width = 0
        for term in group:
            if term.operands not in starts:
                starts[term.operands], width = width, width + term.lanes
        columns = zip(*(map(self._value, operands) for operands in starts), strict=True)
        names = list(dict.fromkeys(term.op for term in group))
        results = elementary.compute(names, *map(self.body.join, columns))
        for term in group:
            self._values[term] = results[term.op].part(starts[term.operands], term.lanes)

    def _make(self, term: Term) -> Value:
        body, op = self.body, term.op
        if term.value is not None:
            return body.constant([term.value] * term.lanes, term.type)
        if self._is_left(term):
            address = self._address(self._scratch, self._slots[term])
            return _load(body, address, term.type, term.lanes, slot_size(term))
        if op == "extract" and self._is_left(vector := term.operands[0]):
            place = self._slots[vector] + term.detail * term.type.itemsize
            return _load(body, self._address(self._scratch, place), term.type, 1, 1)
        if op in IN_LINE:
            self._compute_together([each for each in self._groups[term] if each in self._own])
            return self._values[term]
        if op == "build":
            known = body.constant([each.value for each in term.operands], term.type)
            others: Any = [None if e.value is not None else self._value(e) for e in term.operands]
            return body.build(others, known)
        operands = list(map(self._value, term.operands))
        match op:
            case "load":
                address = self._address(term.detail[0], term.detail[1], operands)
                return _load(body, address, term.type, term.lanes, term.type.itemsize)
            case "splat":
                return operands[0].splat(term.lanes)
            case "extract":
                return operands[0].lane(term.detail)
            case "select":
                return Value.select(*operands)
            case "convert":
                return operands[0].convert(term.type)
            case "bitcast":
                return operands[0].cast("bitcast", term.type)
        if op in ("add", "sub") and all(map(self._may_fuse, term.operands)):
            return self._fused(term)
        return operands[0].apply(op, *operands[1:])


class Kernel:
    """Call `try_first`, `run`, `copy` and `repeat` in order, and then `text`."""

    def __init__(self, name: str, schedule: Schedule) -> None:
        self.name, self.schedule = name, schedule
        self.buffers: dict[Buffer, str] = {}  # that it uses, in order
        self.stages: list[int] = []  # that it runs; the last two are the loop's, if it has one
        self.goes_on: Buffer | None = None  # of that loop
        self.copies: list[tuple[Buffer | None, Buffer]] = []
        self._declarations: dict[str, str] = {}
        self._functions: list[str] = []
        self._is_rare = False
        self._body = Body(self._declarations)

    def _pointer(self, buffer: Buffer) -> str:
        return self.buffers.setdefault(buffer, f"%b{len(self.buffers)}")

    def run(self, stage: int) -> None:
        self.stages.append(stage)
        self._call(self.schedule, stage)

    def try_first(self, shortcut: Schedule, holds: Buffer) -> None:
        """The kernel ends if the shortcut's one stage stores true."""
        self._call(shortcut, 0)
        body, self._is_rare = self._body, True
        answer = _load(body, self._pointer(holds), BOOL, 1, 1)
        body.lines.append(f"br {answer}, label %held, label %full")
        body.begin("held")
        body.lines.append("ret ptr null")
        body.begin("full")

    def _call(self, schedule: Schedule, stage: int) -> None:
        parts = schedule.stages[stage]
        for part in parts:
            function = _Function(part, schedule, self._declarations)
            name = f"{self.name}_part_{len(self._functions)}"
            parameters = ", ".join(f"ptr noalias {each}" for each in function.buffers.values())
            inlining = "alwaysinline" if len(parts) == 1 and not self._is_rare else "noinline"
            head = f"define internal void @{name}({parameters}) nounwind {inlining} {{"
            self._functions.append("\n".join([head, *function.body.lines, "ret void", "}"]))
            arguments = ", ".join(f"ptr {self._pointer(each)}" for each in function.buffers)
            self._body.lines.append(f"call void @{name}({arguments})")

    def copy(self, source: Buffer | None, target: Buffer) -> None:
        """None is zeros."""
        self.copies.append((source, target))
        name, given = ("memcpy.p0.p0", "ptr") if source else ("memset.p0", "i8")
        self._declarations[name] = f"declare void @llvm.{name}.i32(ptr, {given}, i32, i1)"
        arguments = f"ptr {self._pointer(target)}, {given} {self._pointer(source) if source else 0}"
        size = target.size * target.type.itemsize
        self._body.lines.append(f"call void @llvm.{name}.i32({arguments}, i32 {size}, i1 false)")

    def _poll(self, turns: Value, period: int) -> None:
        body, double = self._body, np.dtype(np.float64)
        is_due = turns.apply("and", period - 1).apply("eq", 0)
        weights = f'!prof !{{!"branch_weights", i32 1, i32 {period}}}'
        body.lines.append(f"br {is_due}, label %poll, label %again, {weights}")
        body.begin("poll")
        self._declarations["poll"] = f"declare double @{polling.IMPORT}(double, double) nounwind"
        nan = body.constant([np.nan], double)
        answer = body.value(f"call double @{polling.IMPORT}({nan}, {nan})", double)
        body.lines.append(f"br {answer.apply('eq', 0)}, label %end, label %again")

    def repeat(self, test: int, goes_on: Buffer, turn: int, period: int | None) -> None:
        """Runs the stage `turn` for as long as `test` stores true. It asks the runtime whether to
        stop after each `period` of turns, which is a power of two."""
        body, self.goes_on = self._body, goes_on
        body.lines.append("br label %test")
        body.begin("test")
        turns = body.value("phi i64 [1, %start], [%turns, %again]", INDEX)
        self.run(test)
        answer = _load(body, self._pointer(goes_on), BOOL, 1, 1)
        body.lines.append(f"br {answer}, label %turn, label %end")
        body.begin("turn")
        self.run(turn)
        if period:
            self._poll(turns, period)
        else:
            body.lines.append("br label %again")
        body.begin("again")
        body.lines += [f"%turns = add {turns}, 1", "br label %test"]
        body.begin("end")

    def text(self, places: Mapping[Buffer, int]) -> str:
        """`places` are among the kernel's arguments. The other buffers go on the stack."""
        lines = [
            f"define ptr @{self.name}(ptr %frame) nounwind {{",
            "start:",
            f"%at = getelementptr i8, ptr %frame, i64 {_ARGUMENTS_AT}",
            "%arguments = load ptr, ptr %at",
        ]
        for buffer, name in self.buffers.items():
            if buffer in places:
                offset = _ARGUMENT_BYTES * places[buffer]
                lines.append(f"{name}.at = getelementptr i8, ptr %arguments, i64 {offset}")
                lines.append(f"{name} = load ptr, ptr {name}.at")
            else:
                lines.append(
                    f"{name} = alloca [{buffer.size * buffer.type.itemsize} x i8], align 64"
                )
        lines += [*self._body.lines[1:], "ret ptr null", "}"]
        return "\n".join([*lines, *self._functions, *self._declarations.values(), ""])
