"""Finds the line of the user's code behind an operation, before XLA compiles it and after."""

from __future__ import annotations

import functools
import json
import os
import re
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

import rota
from rota._manifest import Source
from rota._xla import graph

Frame = tuple[str, int]  # a file and a line

MOST_STEP_LINES = 8
LIKELIEST = 4  # what `likelihood` gives a partial function

_ROTA = os.path.dirname(rota.__file__) + os.sep
_PYTHON = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_PACKAGES = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")

# What JAX and Rota add to an operation's name, around the user's scopes.
_CALLED = re.compile(r"\bp?jit\([^()]*\)|rota\.[\w.]+\[[^\]]*\]")
_TRANSFORMED = re.compile(r"\b(?:jvp|transpose|vmap)\(([^()]*)\)")
_CONTROL = re.compile(r"\b(?:while/(?:body_pred|body|cond)|cond/branch_\d+_fun)\b")
# jnp.take of one index selects its NaN by itself, where otherwise a gather does.
_FILL = re.compile(r"jit\((?:_take|take_along_axis)\)+/select_n$")
_WRAPPER = re.compile(r"\w+_call(_jaxpr)?|checkpoint|remat\w*|shard_map|.*->.*|")

# XLA keeps one stack for an instruction, so a step of several lines has them in its name.
_MERGED = re.compile(r"rota\.sources\[(\w*)\]")

# These can make a NaN or an infinity of ordinary numbers, though a gather seldom does. The names
# are JAX's and XLA's.
PARTIAL_FUNCTIONS = {
    "acos", "acosh", "asin", "atanh", "cholesky", "cosh", "digamma", "divide", "eig", "eigh",
    "erf_inv", "exp2", "exponential", "exponential_minus_one", "gather", "igamma", "igammac",
    "lgamma", "log", "log_plus_one", "lu", "polygamma", "power", "regularized_incomplete_beta",
    "remainder", "rsqrt", "schur", "sinh", "sqrt", "svd", "triangular_solve", "zeta",
}  # fmt: skip
_COSTLY = {
    "atan2", "cbrt", "convolution", "cosine", "dot", "dot_general", "erf", "logistic", "reduce",
    "reduce_window", "scatter", "sine", "sort", "tan", "tanh",
}  # fmt: skip
_ARITHMETIC = {"add", "convert", "multiply", "subtract"}
_PLUMBING = {
    "bitcast", "broadcast", "broadcast_in_dim", "call", "constant", "copy", "fusion",
    "get_tuple_element", "iota", "parameter", "reshape", "slice", "transpose", "tuple", "while",
}  # fmt: skip


@functools.cache
def _short_name(path: str) -> str:
    """From its top package down, so that it is the same wherever the source lies."""
    if installed := _PACKAGES.match(path):
        return path[installed.end() :].replace("\\", "/")
    file = Path(path.replace("\\", "/"))
    names = [file.name]
    for parent in file.parents if file.is_absolute() else ():
        if not parent.name or not os.path.exists(parent / "__init__.py"):
            break
        names.insert(0, parent.name)
    return "/".join(names)


def storable(text: str) -> str:
    """A manifest's strings are UTF-8, and have no NUL."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _scope(name: str) -> str:
    name, count = _CONTROL.sub("", _CALLED.sub("", name)), 1
    while count:
        name, count = _TRANSFORMED.subn(r"\1", name)
    parts = [part for part in name.split("/") if not _WRAPPER.fullmatch(part)]
    # A gradient names the scope of the forward pass again.
    return "/".join(part for index, part in enumerate(parts) if [part] != parts[index - 1 : index])


def primitive(name: str) -> str:
    """The end of an operation's name, if that is one of JAX's primitives."""
    if _FILL.search(name := name.partition(";")[0].removesuffix(":")):
        return "gather"
    last = name.rpartition("/")[2]
    return last if last.isidentifier() and not _WRAPPER.fullmatch(last) else ""


@functools.lru_cache(maxsize=1 << 16)
def find(name: str, frames: tuple[Frame, ...], opcode: str) -> Source | None:
    """`name` has the scopes and the primitive, and `frames` the Python stack, innermost first."""
    # Beyond Rota's outermost frame lies the code that called export.
    ours = [index for index, (file, _) in enumerate(frames) if file.startswith(_ROTA)]
    inside = [f for f in frames[: max(ours, default=len(frames))] if not f[0].startswith(_ROTA)]
    inside = [f for f in inside if _PACKAGES.match(f[0]) or not f[0].startswith(_PYTHON)]
    if not inside:
        return None
    own = next((frame for frame in inside if not _PACKAGES.match(frame[0])), inside[0])
    library, library_line = inside[0] if inside[0] != own else ("", 0)
    scopes = name.partition(";")[0].rpartition("/")[0]
    return Source(
        storable(_short_name(own[0])),
        own[1],
        storable(_scope(scopes)),
        (primitive(name) or opcode) + " under autodiff" * ("jvp(" in scopes),
        storable(_short_name(library)),
        library_line,
    )


def _unescaped(text: str) -> str:
    """MLIR prints a byte that is not plain ASCII in hexadecimal."""
    as_bytes = re.sub(
        rb"\\([0-9A-F]{2}|\\)",
        lambda match: b"\\" if match[1] == b"\\" else bytes.fromhex(match[1].decode()),
        text.encode(),
    )
    return os.fsdecode(as_bytes)


@functools.lru_cache(maxsize=1 << 12)
def _frames(location: str) -> tuple[Frame, ...]:
    found = re.findall(r'"([^"]*)":(\d+)', location)
    return tuple((_unescaped(file) if "\\" in file else file, int(line)) for file, line in found)


def _opcode(operation: Any) -> str:
    """Division by a constant is as safe and as cheap as XLA makes it."""
    opcode = str(operation.name).rpartition(".")[2]
    return "multiply" if opcode == "divide" and graph.literal(operation.operands[1]) else opcode


def at(locations: Sequence[Any], opcode: str) -> Source | None:
    """`locations` are those of the calls that lead to an operation, and then its own."""
    name = "/".join(graph.split_location(each)[0] for each in locations)
    frames = (frame for each in reversed(locations) for frame in _frames(str(each)))
    return find(name, tuple(frames), opcode)


def is_partial(source: Source) -> bool:
    """Whether a NaN among its own constants is how it fails, as in a factorization."""
    return source.operation.split()[0] in PARTIAL_FUNCTIONS


def likelihood(source: Source, opcode: str) -> int:
    """How likely an operation is to be the one that takes a step's time or makes its NaN."""
    opcode = opcode.replace("-", "_")
    if opcode in _PLUMBING:
        return 0
    if ({opcode, source.operation.split()[0]} & PARTIAL_FUNCTIONS) - {"gather"}:
        return LIKELIEST
    return 3 if opcode in _COSTLY else 2 if opcode in _ARITHMETIC else 1


def likeliest(operations: Iterable[tuple[Source | None, str]]) -> list[Source]:
    """One source for each line, the likeliest first. The operations come in order, with opcodes."""
    known = [(likelihood(source, opcode), source) for source, opcode in operations if source]
    known = [pair for pair in known if pair[0] > 0] or known
    lines: dict[Frame, Source] = {}
    for _, source in sorted(known, key=lambda pair: -pair[0]):
        lines.setdefault((source.file, source.line), source)
    return list(lines.values())[:MOST_STEP_LINES]


def location_with(name: str, found: Sequence[Source]) -> Any:
    return ir.Location.name(f"rota.sources[{json.dumps(found).encode().hex()}]/{name}")


def merged_location(name: str, operations: Iterable[Any]) -> Any:
    """For one step that does the work of all those operations."""
    found = ((at([each.location], _opcode(each)), _opcode(each)) for each in operations)
    return location_with(name, likeliest(found))


def merged_in(name: str) -> list[Source]:
    """What `location_with` put in the name, if anything."""
    match = _MERGED.search(name)
    return [Source(*each) for each in json.loads(bytes.fromhex(match[1]))] if match else []
