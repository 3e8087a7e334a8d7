"""Reads and links code for x86-64. It is imported only for that, since Arm has no iced-x86."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable
from typing import Any

from elftools.elf.enums import ENUM_RELOC_TYPE_x64
from iced_x86 import (
    CpuidFeature,
    Decoder,
    InstructionInfoFactory,
    MemorySizeExt,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from rota._errors import ExportError
from rota._image import DATA, FIRST_IMPORT, TEXT
from rota._manifest import Code
from rota._ports import ALIGNMENT
from rota._targets import Target
from rota._xla.code import elf, x86_alignment
from rota._xla.code.kernels import Function, Kernels

_ABSOLUTE = ENUM_RELOC_TYPE_x64["R_X86_64_64"]
_RELATIVE = {ENUM_RELOC_TYPE_x64[f"R_X86_64_{name}"] for name in ("PC32", "PLT32")}

_JUMP_TO_NEXT = bytes.fromhex("ff2502000000cccc")  # jmp [rip + 2]

_NAMES = {value: name for name, value in vars(CpuidFeature).items() if name.isupper()}

# Every x86-64 CPU has these, or runs them as no-ops.
_BASELINE = {
    "X64",
    "CMOV",
    "CX8",
    "FPU",
    "FPU287",
    "FPU387",
    "MMX",
    "SSE",
    "SSE2",
    "MULTIBYTENOP",
    "PAUSE",
    "CET_IBT",
    "PREFETCHW",
}

# Where the runtime's name is not just the decoder's in lower case, less underscores.
_RENAMED = {
    "SSE4_1": "sse4.1",
    "SSE4_2": "sse4.2",
    "BMI1": "bmi",
    "PCLMULQDQ": "pclmul",
    "CMPXCHG16B": "cx16",
}


def stored_sizes(text: bytes) -> list[int]:
    """The bytes of each store that does not go by the stack pointer."""
    factory = InstructionInfoFactory()
    return [
        MemorySizeExt.size(each.memory_size)
        for each in Decoder(64, text)
        if each.op0_kind == OpKind.MEMORY
        and each.memory_base != Register.RSP
        and factory.info(each).op0_access in (OpAccess.WRITE, OpAccess.COND_WRITE)
    ]


def returns_answer(code: bytes) -> bool:
    """Whether a comparator takes one argument. The older kind reads its third, in rdx, before it
    sets that register, and stores its answer through its first, in rdi."""
    factory = InstructionInfoFactory()
    for instruction in Decoder(64, code):
        info = factory.info(instruction)
        if any(m.base == Register.RDI and m.access == OpAccess.WRITE for m in info.used_memory()):
            return False
        accesses = {
            used.access
            for used in info.used_registers()
            if RegisterExt.full_register(used.register) == Register.RDX
        }
        if accesses:
            return OpAccess.READ not in accesses
    return True


def features_used(text: bytes) -> list[str]:
    """XLA's own list is of everything that the host has. `text` holds instructions only."""
    samples = {instruction.code: instruction for instruction in Decoder(64, text)}
    if any(instruction.is_invalid for instruction in samples.values()):
        raise ExportError('XLA emitted instructions that are not known: pass cpu="x86-64-v3"')
    names = {
        _NAMES[feature]
        for instruction in samples.values()
        for feature in instruction.cpuid_features()
    }
    return sorted(
        _RENAMED.get(name, name.lower().replace("_", ""))
        for name in names - _BASELINE
        if not name.startswith("INTEL")
    )


def _relocate(layout: elf.Layout, kind: int, at: elf.Place, to: elf.Place) -> bool:
    if kind in _RELATIVE and to.part >= FIRST_IMPORT:  # the offset is the addend
        to = elf.Place(TEXT, layout.stub(to._replace(offset=0), _JUMP_TO_NEXT).offset + to.offset)
    if kind == _ABSOLUTE:
        layout.store_address(at, to)
    elif kind in _RELATIVE and at.part == to.part:
        struct.pack_into("<i", layout.parts[at.part], at.offset, to.offset - at.offset)
    else:
        return False
    return True


# What llvmlite compiles finds its data by the distance, and XLA's own code by the address.
ARCHITECTURE = elf.Architecture(_relocate, TEXT, ALIGNMENT, x86_alignment.relax, features_used)
_XLAS = ARCHITECTURE._replace(data_part=DATA)


class Objects(Kernels):
    """XLA's own machine code."""

    def _read(self, given: bytes) -> tuple[Any, dict[str, Function]]:
        unit = elf.Object(given)
        return unit, {s.name: Function(unit, code, s.is_exported) for s, code in unit.functions()}

    def _link(self, wanted: Collection[str], target: Target) -> Code:
        return elf.link(list(self._units), wanted, _XLAS)

    def returns_answer(self, name: str) -> bool:
        return returns_answer(self._code(name))

    def stored_sizes(self, name: str) -> list[int]:
        return stored_sizes(self._code(name))

    def features(self, names: Iterable[str] | None = None) -> set[str]:
        units = self._units if names is None else {self.functions[name].unit for name in names}
        codes = (function.code for unit in units for function in self._units[unit].values())
        return set(features_used(b"".join(codes)))
