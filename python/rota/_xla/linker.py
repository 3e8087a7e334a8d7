"""Lays XLA's ELF objects out as one image: code, read-only data, and addresses to fill in."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from rota._errors import ExportError
from rota._manifest import DATA, FIRST_IMPORT, RELOCATION, TEXT, Image, Json
from rota._xla import alignment
from rota._xla.instructions import features_used

_SYMTAB, _RELA, _NOBITS = 2, 4, 8
_WRITE, _ALLOC, _EXECUTE = 1, 2, 4
_FUNCTION, _LOCAL = 2, 0
_ABSOLUTE_64, _RELATIVE_32, _CALL_32 = 1, 2, 4

# These may take a lock or enter the kernel, so `rota inspect` points them out.
_UNBOUNDED_IMPORTS = {"malloc", "free"}


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    info: int
    section: int  # 0 if it is defined elsewhere
    value: int
    size: int


class _Object:
    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        (start,) = struct.unpack_from("<Q", contents, 0x28)
        count, self._names = struct.unpack_from("<HH", contents, 0x3C)
        self.sections = [
            _Section(*struct.unpack_from("<IIQQQQIIQQ", contents, start + 64 * i))
            for i in range(count)
        ]
        self.symbols = [
            _Symbol(self._string(table.link, name), info, section, value, size)
            for table in self.sections
            if table.kind == _SYMTAB
            for name, info, _, section, value, size in struct.iter_unpack(
                "<IBBHQQ", self.bytes_of(table)
            )
        ]
        self.places: dict[int, tuple[int, int]] = {}  # section to its part of the image and offset

    def _string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self._contents[start : self._contents.index(0, start)].decode()

    def bytes_of(self, section: _Section) -> bytes:
        if section.kind == _NOBITS:
            return bytes(section.size)
        return self._contents[section.offset : section.offset + section.size]

    def loadable(self) -> Iterator[tuple[int, _Section]]:
        for index, section in enumerate(self.sections):
            name = self._string(self._names, section.name)
            if section.flags & _ALLOC and name != ".eh_frame":
                if section.flags & _WRITE and section.size and ".rel.ro" not in name:
                    raise ExportError(f"XLA's code has writable data in {name}")
                yield index, section

    def relocations(self) -> Iterator[tuple[int, int, int, _Symbol, int]]:
        """The part of the image, the offset there, the kind, the symbol and the addend."""
        for table in self.sections:
            if table.kind == _RELA and table.info in self.places:
                part, base = self.places[table.info]
                for offset, kind, symbol, addend in struct.iter_unpack(
                    "<QIIq", self.bytes_of(table)
                ):
                    yield part, base + offset, kind, self.symbols[symbol], addend

    def place_of(self, symbol: _Symbol) -> tuple[int, int]:
        part, base = self.places[symbol.section]
        return part, base + symbol.value


def exported_functions(contents: bytes) -> tuple[str, ...]:
    """The names that an object defines for others."""
    symbols = _Object(contents).symbols
    return tuple(each.name for each in symbols if each.section and each.info >> 4 != _LOCAL)


def link(files: Sequence[bytes], wanted: Collection[str]) -> Image:
    """`wanted` are the functions that steps name."""
    objects = [_Object(contents) for contents in files]
    parts = (bytearray(), bytearray())
    for unit in objects:
        for index, section in unit.loadable():
            part = TEXT if section.flags & _EXECUTE else DATA
            padding = b"\xcc" if part == TEXT else b"\0"
            parts[part].extend(
                padding * (-len(parts[part]) % max(section.alignment, 64 if part == TEXT else 1))
            )
            unit.places[index] = (part, len(parts[part]))
            parts[part].extend(unit.bytes_of(section))
    exported = {
        symbol.name: unit.place_of(symbol)
        for unit in objects
        for symbol in unit.symbols
        if symbol.section in unit.places and symbol.info >> 4 != _LOCAL
    }

    imports: list[str] = []
    relocations = bytearray()
    kernels: dict[str, Json] = {}
    functions: set[tuple[int, int]] = set()
    for unit in objects:
        for part, offset, kind, symbol, addend in unit.relocations():
            if symbol.section:
                target, base = unit.place_of(symbol)
            elif symbol.name in exported:
                target, base = exported[symbol.name]
            else:
                if symbol.name not in imports:
                    imports.append(symbol.name)
                target, base = FIRST_IMPORT + imports.index(symbol.name), 0
            if kind == _ABSOLUTE_64:
                relocations += RELOCATION.pack(part, target, offset, base + addend)
            elif kind in (_RELATIVE_32, _CALL_32) and target == part:
                struct.pack_into("<i", parts[part], offset, base + addend - offset)
            else:
                raise ExportError(f"XLA's code has a relocation of the unknown type {kind}")
        calls = sorted(
            _UNBOUNDED_IMPORTS & {symbol.name for symbol in unit.symbols if not symbol.section}
        )
        for symbol in unit.symbols:
            if symbol.info & 15 != _FUNCTION or not symbol.section or not symbol.size:
                continue
            functions.add((unit.place_of(symbol)[1], symbol.size))
            # Helpers are listed too, for perf's sake, but never in place of a kernel.
            if symbol.name not in kernels or symbol.info >> 4 != _LOCAL:
                kernels[symbol.name] = {"offset": unit.place_of(symbol)[1], "size": symbol.size}
                if calls:
                    kernels[symbol.name]["calls"] = ", ".join(calls)
    if missing := set(wanted) - set(kernels):
        raise ExportError(f"XLA emitted no code for {', '.join(sorted(missing))}")
    if wanted:
        alignment.relax(parts[TEXT], functions, {name: kernels[name] for name in wanted})
    text, data = map(bytes, parts)
    return Image(text, data, bytes(relocations), imports, kernels, features_used(text))
