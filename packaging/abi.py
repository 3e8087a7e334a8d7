"""Compares a library's ABI with a baseline. Additions pass; removals and changes fail.

An ABI is written as one fact a line, in words that no compiler chooses, so a library keeps the
baseline's ABI if it has every one of the baseline's lines.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile

ROOT = Path(__file__).resolve().parents[1]
COMPILER = shlex.split(os.environ.get("CC", "cc"))
ENCODINGS = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}  # DW_ATE_*


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def kind_of(entry: DIE) -> str:
    return str(entry.tag).removeprefix("DW_TAG_").removesuffix("_type")


def name_of(entry: DIE) -> str:
    name = entry.attributes.get("DW_AT_name")
    return name.value.decode() if name else ""


def number(entry: DIE, attribute: str) -> int:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return int(found.value) if found else 0


def type_of(entry: DIE) -> str:
    if "DW_AT_type" not in entry.attributes:
        return "void"
    return spell(entry.get_DIE_from_attribute("DW_AT_type"))


def spell(entry: DIE) -> str:
    """A type, with each qualifier after what it qualifies. Only Rota's own names are kept."""
    kind, name = kind_of(entry), name_of(entry)
    if name.startswith("rota_") or name == "char":
        return name
    match kind:
        case "base":
            return f"{ENCODINGS[number(entry, 'encoding')]}{8 * number(entry, 'byte_size')}"
        case "typedef":
            return type_of(entry)
        case "pointer":
            return f"{type_of(entry)}*"
        case "const" | "volatile" | "restrict" | "atomic":
            return f"{type_of(entry)} {kind}"
        case "array":
            counts = [
                number(axis, "count") or number(axis, "upper_bound") + 1
                for axis in entry.iter_children()
            ]
            return f"{type_of(entry)}{counts}"
        case "subroutine":
            parameters = [
                type_of(each) if kind_of(each) == "formal_parameter" else "..."
                for each in entry.iter_children()
            ]
            return f"{type_of(entry)}({', '.join(parameters)})"
        case "structure" | "union":
            return name or f"{{{'; '.join(map(spell_member, entry.iter_children()))}}}"
    raise NotImplementedError(f"a type of the kind {kind}")


def spell_member(member: DIE) -> str:
    if "DW_AT_bit_size" in member.attributes:
        raise NotImplementedError(f"the bit field {name_of(member)}")
    return f"{name_of(member)} at {number(member, 'data_member_location')}: {type_of(member)}"


def facts_of_type(entry: DIE) -> Iterator[str]:
    kind, name = kind_of(entry), name_of(entry)
    if kind == "typedef" and type_of(entry) != name:
        yield f"type {name}: {type_of(entry)}"
    elif kind != "typedef" and "DW_AT_byte_size" in entry.attributes:
        yield f"type {name}: {kind} of {number(entry, 'byte_size')} bytes"
        for child in entry.iter_children():
            if kind_of(child) == "member":
                yield f"type {name}: {spell_member(child)}"
            elif kind_of(child) == "enumerator":
                yield f"type {name}: {name_of(child)} = {number(child, 'const_value')}"


def exported_symbols(library: Path) -> dict[str, str]:
    """The version of each."""
    rows = map(str.split, output_of("nm", "--dynamic", "--defined-only", library).splitlines())
    symbols = [symbol for _, section, symbol in rows if section != "A"]  # "A" is a version itself
    if strays := [each for each in symbols if not re.fullmatch(r"rota_\w+@@ROTA_[\d.]+", each)]:
        sys.exit(f"Exported with no rota_ prefix or no version: {' '.join(strays)}")
    return dict(symbol.split("@@") for symbol in symbols)


def facts(library: Path, headers: Path, scratch: Path) -> Iterator[str]:
    """The library gives the symbols, and the public headers alone give their types."""
    for soname in re.findall(r"SONAME +(\S+)", output_of("objdump", "-p", library)):
        yield f"soname {soname}"
    versions = exported_symbols(library)
    source, compiled = scratch / "public.c", scratch / "public.o"
    source.write_text(
        "".join(f'#include "{header.resolve()}"\n' for header in sorted(headers.glob("*.h")))
        + "".join(f"__typeof__({symbol}) *to_{symbol};\n" for symbol in versions)
    )
    macros = output_of(*COMPILER, "-dM", "-E", source)
    for name, value in sorted(re.findall(r'^#define (ROTA_\w+) ([^"\n]*\d[^"\n]*)$', macros, re.M)):
        yield f"constant {name} = {value}"

    output_of(*COMPILER, "-g", "-fno-eliminate-unused-debug-types", "-c", source, "-o", compiled)
    with compiled.open("rb") as stream:
        unit = next(ELFFile(stream).get_dwarf_info().iter_CUs())
        for entry in sorted(unit.get_top_DIE().iter_children(), key=name_of):
            name = name_of(entry)
            if name.startswith("rota_") and kind_of(entry) != "subprogram":
                yield from facts_of_type(entry)
            elif name.startswith("to_"):
                symbol = name.removeprefix("to_")
                yield f"symbol {symbol}@{versions[symbol]}: {type_of(entry).removesuffix('*')}"


def holds(fact: str, present: list[str]) -> bool:
    """A struct that begins with its own size may grow."""
    sized = re.fullmatch(r"(type \w+): structure of (\d+) bytes", fact)
    if not sized or f"{sized[1]}: size at 0: uint64" not in present:
        return fact in present
    sizes = re.findall(rf"^{sized[1]}: structure of (\d+) bytes$", "\n".join(present), re.M)
    return any(int(size) >= int(sized[2]) for size in sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=ROOT / "build/librota.so")
    parser.add_argument("--headers", type=Path, default=ROOT / "include/rota")
    parser.add_argument("--baseline", type=Path, default=ROOT / "packaging/abi.txt")
    parser.add_argument("--update", action="store_true", help="put the additions in the baseline")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        present = list(facts(arguments.library, arguments.headers, Path(scratch)))
    promised = arguments.baseline.read_text().splitlines()
    if broken := [fact for fact in promised if not holds(fact, present)]:
        sys.exit("\n  ".join(["Programs rely on these, which no longer hold:", *broken]))
    for fact in present:
        if fact not in promised:
            print(f"added: {fact}")
    if arguments.update:
        arguments.baseline.write_text("".join(f"{fact}\n" for fact in present))


if __name__ == "__main__":
    main()
