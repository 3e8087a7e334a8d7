"""Writes the instructions of an LLVM function as text."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from rota._xla.scalar.operators import COMPARISONS, LIBM
from rota._xla.scalar.terms import BOOL, Type

# For floats, signed integers and unsigned ones. Those with a dot are intrinsics.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "shr": ("", "ashr", "lshr"),
    "max": (".maximum", ".smax", ".umax"),
    "min": (".minimum", ".smin", ".umin"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "neg": ("fneg", "", ""),
    "abs": (".fabs", "", ""),
    "fmuladd": (".fmuladd", "", ""),
    **{name: ("", name, name) for name in ("and", "or", "xor", "shl")},
    **{n: (f".{n}", "", "") for n in ("ceil", "copysign", "floor", "round", "roundeven", "sqrt")},
}


def type_text(type_: Type, lanes: int = 1) -> str:
    if type_.kind == "f":
        element = "double" if type_.itemsize == 8 else "float"
    else:
        element = "i1" if type_ == BOOL else f"i{8 * type_.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _suffix(type_: Type, lanes: int) -> str:
    element = f"f{8 * type_.itemsize}" if type_.kind == "f" else type_text(type_)
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(value: Any, type_: Type) -> str:
    if type_.kind == "f":  # an f32 is given as the double that equals it
        return f"0x{struct.pack('>d', type_.type(value)).hex()}"
    return str(bool(value)).lower() if type_ == BOOL else str(int(value))


class Body:
    """`declarations` are shared by the functions of a module."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.lines = ["start:"]
        self.label = "start"
        self.declarations = declarations

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, type_: Type, lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), type_, lanes)

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def constant(self, values: Sequence[Any], type_: Type) -> Value:
        """None is a lane that may hold anything."""
        texts = ["poison" if each is None else _literal(each, type_) for each in values]
        listed = ", ".join(f"{type_text(type_)} {each}" for each in texts)
        return Value(self, texts[0] if len(texts) == 1 else f"<{listed}>", type_, len(texts))

    def call(self, name: str, type_: Type, lanes: int, *arguments: Value) -> Value:
        result, types = type_text(type_, lanes), ", ".join(each.type_text for each in arguments)
        self.declarations[name] = f"declare {result} @{name}({types}) nounwind memory(none)"
        return self.value(f"call {result} @{name}({', '.join(map(str, arguments))})", type_, lanes)

    def build(self, lanes: Sequence[Value], onto: Value | None = None) -> Value:
        """`onto` has the lanes that are None."""
        type_ = onto.type if onto else lanes[0].type
        vector = onto or Value(self, "poison", type_, len(lanes))
        for at, lane in enumerate(lanes):
            if lane:
                vector = self.value(f"insertelement {vector}, {lane}, i32 {at}", type_, len(lanes))
        return vector

    def join(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        return self.build([value.lane(lane) for value in values for lane in range(value.lanes)])


@dataclasses.dataclass(slots=True)
class Value:
    """Its methods write instructions, and take Python's numbers."""

    body: Body
    name: str
    type: Type
    lanes: int

    @property
    def type_text(self) -> str:
        return type_text(self.type, self.lanes)

    def __str__(self) -> str:
        return f"{self.type_text} {self.name}"

    def like(self, other: Any) -> Value:
        if isinstance(other, Value):
            return other
        return self.body.constant([other] * self.lanes, self.type)

    def lane(self, index: int) -> Value:
        if self.lanes == 1:
            return self
        return self.body.value(f"extractelement {self}, i32 {index}", self.type)

    def part(self, start: int, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        return self.body.join([self.lane(start + lane) for lane in range(lanes)])

    def splat(self, lanes: int) -> Value:
        one = self.body.build([self], self.body.constant([None] * lanes, self.type))
        one.lanes = lanes
        shuffle = f"shufflevector {one}, {one.type_text} poison, <{lanes} x i32> zeroinitializer"
        return self.body.value(shuffle, self.type, lanes)

    def libm(self, name: str, *others: Value) -> Value:
        name += "f" * (self.type.itemsize == 4)
        lanes = ([each.lane(lane) for each in (self, *others)] for lane in range(self.lanes))
        return self.body.join([self.body.call(name, self.type, 1, *each) for each in lanes])

    def apply(self, op: str, *given: Any) -> Value:
        others = list(map(self.like, given))
        if op in LIBM:
            return self.libm(op, *others)
        instruction = _INSTRUCTIONS[op][{"f": 0, "i": 1}.get(self.type.kind, 2)]
        if not instruction:
            negated = self.like(0) - self
            return negated if op == "neg" else self.apply("max", negated)
        if instruction[0] == ".":
            name = f"llvm{instruction}.{_suffix(self.type, self.lanes)}"
            return self.body.call(name, self.type, self.lanes, self, *others)
        text = ", ".join([f"{instruction} {self}", *(each.name for each in others)])
        return self.body.value(text, BOOL if op in COMPARISONS else self.type, self.lanes)

    def select(self, a: Value, b: Any) -> Value:
        return self.body.value(f"select {self}, {a}, {a.like(b)}", a.type, a.lanes)

    def cast(self, how: str, type_: Type) -> Value:
        return self.body.value(f"{how} {self} to {type_text(type_, self.lanes)}", type_, self.lanes)

    def bits(self) -> Value:
        return self.cast("bitcast", np.dtype(f"u{self.type.itemsize}"))

    def convert(self, type_: Type) -> Value:
        source, grows = self.type, type_.itemsize > self.type.itemsize or self.type == BOOL
        if source.kind == type_.kind == "f":
            return self if source == type_ else self.cast("fpext" if grows else "fptrunc", type_)
        if type_.kind == "f":
            return self.cast("sitofp" if source.kind == "i" else "uitofp", type_)
        if source.kind == "f":
            suffixes = ".".join(_suffix(each, self.lanes) for each in (type_, source))
            name = f"llvm.fpto{'s' if type_.kind == 'i' else 'u'}i.sat.{suffixes}"
            return self.body.call(name, type_, self.lanes, self)
        if grows:
            return self.cast("sext" if source.kind == "i" else "zext", type_)
        return self.cast("trunc" if type_.itemsize < source.itemsize else "bitcast", type_)

    def __add__(self, other: Any) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("div", other)
