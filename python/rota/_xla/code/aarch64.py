"""Links code for 64-bit Arm.

Its code finds data by the distance in pages of 4 KiB, and a loader's pages may be larger. So the
data lies in the text, where the distance is known.
"""

from __future__ import annotations

import struct
from collections.abc import Collection

from elftools.elf.enums import ENUM_RELOC_TYPE_AARCH64

from rota._errors import ExportError
from rota._image import FIRST_IMPORT, TEXT, Json
from rota._xla.code import elf
from rota._xla.code.elf import Layout, Place

_KINDS = {kind: name.removeprefix("R_AARCH64_") for name, kind in ENUM_RELOC_TYPE_AARCH64.items()}
_KINDS[299] = "LDST128_ABS_LO12_NC"  # which pyelftools lacks

_PAGE = 4096
_WORD = struct.Struct("<I")
_BRANCH = 0x14000000
_JUMP_TO_NEXT_WORDS = struct.pack("<II", 0x58000050, 0xD61F0200)  # ldr x16, .+8; br x16

# The offset within a page, in units of what the instruction loads.
_UNITS = {"ADD_ABS_LO12_NC": 1} | {f"LDST{8 * n}_ABS_LO12_NC": n for n in (1, 2, 4, 8, 16)}


def _set_bits(text: bytearray, at: int, bits: int) -> None:
    _WORD.pack_into(text, at, _WORD.unpack_from(text, at)[0] | bits)


def _branch(text: bytearray, at: int, to: int) -> None:
    if not -(2**27) <= to - at < 2**27:
        raise ExportError("the code of one function is past the limit of 128 MiB for aarch64")
    _set_bits(text, at, (to - at) // 4 % 2**26)


def _aim_at_page(layout: Layout, at: int, to: int) -> None:
    """A Cortex-A53 can get an ADRP wrong in the last two words of a page (its erratum 843419),
    unless a branch follows it. So one that is there moves out of line."""
    text = layout.parts[TEXT]
    if at % _PAGE >= _PAGE - 8:
        moved = layout.add(TEXT, bytes(text[at : at + 4]) + _WORD.pack(_BRANCH), 4).offset
        _WORD.pack_into(text, at, _BRANCH)
        _branch(text, at, moved)
        _branch(text, moved + 4, at + 4)
        at = moved
    pages = (to // _PAGE - at // _PAGE) % 2**21
    _set_bits(text, at, (pages & 3) << 29 | pages >> 2 << 5)


def _relocate(layout: Layout, number: int, at: Place, to: Place) -> bool:
    kind, text = _KINDS.get(number), layout.parts[TEXT]
    if kind == "ABS64":
        layout.store_address(at, to)
    elif kind in ("CALL26", "JUMP26"):
        near = layout.stub(to, _JUMP_TO_NEXT_WORDS) if to.part >= FIRST_IMPORT else to
        _branch(text, at.offset, near.offset)
    elif to.part != TEXT:
        return False
    elif kind == "ADR_PREL_PG_HI21":
        _aim_at_page(layout, at.offset, to.offset)
    elif kind in _UNITS:
        _set_bits(text, at.offset, to.offset % _PAGE // _UNITS[kind] << 10)
    elif kind == "PREL32":
        struct.pack_into("<i", text, at.offset, to.offset - at.offset)
    else:
        return False
    return True


def _relax(_text: bytearray, _spans: Collection[tuple[int, int]], kernels: dict[str, Json]) -> None:
    """Its vectors come from any address, and LLVM was promised nothing that it could add by."""
    for kernel in kernels.values():
        kernel["unaligned"] = True


ARCHITECTURE = elf.Architecture(_relocate, TEXT, _PAGE, _relax, lambda _: ["neon"])
