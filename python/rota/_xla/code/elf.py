"""Lays ELF objects out as one image: code, read-only data, and addresses to fill in."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from rota._errors import ExportError
from rota._image import DATA, FIRST_IMPORT, RELOCATION, TEXT, Image, Json

# These may take a lock or enter the kernel, so `rota inspect` points them out.
_UNBOUNDED_IMPORTS = {"malloc", "free"}

_LINE = 64


class Section(NamedTuple):
    contents: bytes
    alignment: int
    is_code: bool


class Symbol(NamedTuple):
    name: str
    section: int | None  # None if it is defined elsewhere
    value: int
    size: int
    is_function: bool
    is_exported: bool


class Place(NamedTuple):
    part: int  # TEXT, DATA, or FIRST_IMPORT and on
    offset: int


class Object:
    def __init__(self, contents: bytes) -> None:
        self.sections: dict[int, Section] = {}  # that are loaded
        self.symbols: list[Symbol] = []
        self._relocations: list[RelocationSection] = []
        for index, section in enumerate(ELFFile(io.BytesIO(contents)).iter_sections()):
            flags = section["sh_flags"]
            if isinstance(section, SymbolTableSection):
                self.symbols = list(_symbols(section))
            elif isinstance(section, RelocationSection):
                self._relocations.append(section)
            elif flags & SH_FLAGS.SHF_ALLOC and section.name != ".eh_frame":
                is_written = flags & SH_FLAGS.SHF_WRITE and ".rel.ro" not in section.name
                if is_written and section.data_size:
                    raise ExportError(f"XLA's code has writable data in {section.name}")
                self.sections[index] = Section(
                    section.data(), section["sh_addralign"], bool(flags & SH_FLAGS.SHF_EXECINSTR)
                )

    def relocations(self) -> Iterator[tuple[int, int, int, Symbol, int]]:
        """The section, the offset there, the kind, the symbol and the addend."""
        for table in self._relocations:
            for each in table.iter_relocations() if table["sh_info"] in self.sections else ():
                kind, symbol = each["r_info_type"], self.symbols[each["r_info_sym"]]
                yield table["sh_info"], each["r_offset"], kind, symbol, each["r_addend"]

    def functions(self) -> Iterator[tuple[Symbol, bytes]]:
        for symbol in self.symbols:
            if symbol.is_function and symbol.size and symbol.section in self.sections:
                code = self.sections[symbol.section].contents
                yield symbol, code[symbol.value : symbol.value + symbol.size]


def _symbols(table: SymbolTableSection) -> Iterator[Symbol]:
    for symbol in table.iter_symbols():
        section = symbol["st_shndx"] if isinstance(symbol["st_shndx"], int) else None
        is_exported = section is not None and symbol["st_info"]["bind"] != "STB_LOCAL"
        is_function = symbol["st_info"]["type"] == "STT_FUNC"
        yield Symbol(
            symbol.name, section, symbol["st_value"], symbol["st_size"], is_function, is_exported
        )


class Layout:
    """An image while it is linked."""

    def __init__(self) -> None:
        self.parts = bytearray(), bytearray()
        self.relocations = bytearray()
        self._stubs: dict[Place, Place] = {}

    def add(self, part: int, contents: bytes, alignment: int) -> Place:
        padding = b"\xcc" if part == TEXT else b"\0"
        self.parts[part].extend(padding * (-len(self.parts[part]) % max(alignment, 1)))
        self.parts[part].extend(contents)
        return Place(part, len(self.parts[part]) - len(contents))

    def stub(self, imported: Place, jump: bytes) -> Place:
        """Code through which a near call reaches an import. `jump` goes by the address after it."""
        if imported not in self._stubs:
            stub = self._stubs[imported] = self.add(TEXT, jump + bytes(8), 16)
            self.store_address(Place(TEXT, stub.offset + len(jump)), imported)
        return self._stubs[imported]

    def store_address(self, at: Place, of: Place) -> None:
        """When the program is loaded."""
        self.relocations += RELOCATION.pack(at.part, of.part, at.offset, of.offset)


class Architecture(NamedTuple):
    # Applies a relocation of some kind at the first place, which refers to the second. Returns
    # whether it could.
    relocate: Callable[[Layout, int, Place, Place], bool]
    data_part: int  # TEXT if code finds its data by the distance
    alignment: int  # as in Image
    # Marks the kernels that take operands at any address, given each function's offset and size.
    relax: Callable[[bytearray, Collection[tuple[int, int]], dict[str, Json]], None]
    features: Callable[[bytes], list[str]]  # that some instructions use


def link(objects: Sequence[Object], wanted: Collection[str], arch: Architecture) -> Image:
    """`wanted` are the functions that steps name."""
    layout = Layout()
    starts = {
        (unit, index): layout.add(TEXT, section.contents, max(section.alignment, _LINE))
        if section.is_code
        else layout.add(arch.data_part, section.contents, section.alignment)
        for unit in objects
        for index, section in unit.sections.items()
    }

    def place(unit: Object, section: int | None, offset: int) -> Place:
        assert section is not None
        return Place(starts[unit, section].part, starts[unit, section].offset + offset)

    exported = {
        symbol.name: place(unit, symbol.section, symbol.value)
        for unit in objects
        for symbol in unit.symbols
        if symbol.is_exported and symbol.section in unit.sections
    }
    imports: dict[str, Place] = {}
    kernels: dict[str, Json] = {}
    spans: set[tuple[int, int]] = set()
    for unit in objects:
        for section, offset, kind, symbol, addend in unit.relocations():
            if symbol.section is not None:
                part, base = place(unit, symbol.section, symbol.value)
            else:
                part, base = exported.get(symbol.name) or imports.setdefault(
                    symbol.name, Place(FIRST_IMPORT + len(imports), 0)
                )
            at = place(unit, section, offset)
            if not arch.relocate(layout, kind, at, Place(part, base + addend)):
                raise ExportError(f"XLA's code has a relocation of the unknown type {kind}")
        calls = sorted(_UNBOUNDED_IMPORTS & {s.name for s in unit.symbols if s.section is None})
        for symbol, _ in unit.functions():
            spans.add((offset := place(unit, symbol.section, symbol.value).offset, symbol.size))
            # Helpers are listed too, for perf's sake, but never in place of a kernel.
            if symbol.name not in kernels or symbol.is_exported:
                kernels[symbol.name] = {"offset": offset, "size": symbol.size}
                if calls:
                    kernels[symbol.name]["calls"] = ", ".join(calls)
    if wanted:
        arch.relax(layout.parts[TEXT], spans, {name: kernels[name] for name in wanted})
    text, data = bytes(layout.parts[TEXT]), bytes(layout.parts[DATA])
    features = arch.features(b"".join(text[offset : offset + size] for offset, size in spans))
    return Image(
        text, data, bytes(layout.relocations), list(imports), kernels, features, arch.alignment
    )
