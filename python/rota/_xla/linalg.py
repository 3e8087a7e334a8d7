"""Steps for XLA's calls to LAPACK."""

from __future__ import annotations

import json
import re
from typing import Any

from rota import _native
from rota._errors import LoadError
from rota._load import load
from rota._manifest import Json
from rota._program import Program
from rota._targets import WASM, Target
from rota._xla.executable import UnsupportedError
from rota._xla.memory import Memory

_REAL_NAMES = {"ungqr": "orgqr", "unmqr": "ormqr", "heevd": "syevd", "hetrd": "sytrd"}

# The step's key for each of a call's arguments and then its results. JAX never reads a "-".
_KEYS = {
    "potrf": "a out info",
    "getrf": "a out pivots info",
    "trsm": "a b out",
    "geqrf": "a out tau",
    "geqp3": "a fixed out pivots tau",
    "orgqr": "a tau out",
    "ormqr": "a tau b out",
    "gesdd": "a - values u vt info",
    "gesvd": "a - values u vt info",
    "syevd": "a out values info",
    "geev": "a values imaginary left right info",
    "gees": "a out vectors values imaginary - info",
    "sytrd": "a out diagonal off_diagonal tau info",
    "gehrd": "a out tau info",
    "gtsv": "below diagonal above b - - - out info",
}

# The options that an attribute's value turns on. A value that is not listed is refused.
_OPTIONS: dict[str, dict[str, list[str]]] = {
    "uplo": {"L": ["lower"], "U": []},
    "side": {"L": [], "R": ["on_right"]},
    "trans_x": {"N": [], "T": ["transpose"], "C": ["adjoint"]},
    "diag": {"N": [], "U": ["unit_diagonal"]},
    "left": {"true": [], "false": ["on_right"]},
    "transpose": {"true": ["adjoint"], "false": []},
    "mode": {"A": ["full"], "S": [], "V": [], "N": []},
    "compute_left": {"V": [], "N": []},
    "compute_right": {"V": [], "N": []},
    "sort": {"N": []},
}

# The results that are not computed when an attribute is "N".
_SWITCHES = {
    ("gesdd", "mode"): ["u", "vt"],
    ("gesvd", "mode"): ["u", "vt"],
    ("syevd", "mode"): ["out"],
    ("gees", "mode"): ["vectors"],
    ("geev", "compute_left"): ["left"],
    ("geev", "compute_right"): ["right"],
}


def _attributes(text: str) -> dict[str, str]:
    """Reads `{uplo = 76 : ui8, left = true}`. A byte stands for one of LAPACK's letters."""
    return {
        name: chr(int(value)) if type_ == "ui8" else value
        for name, value, type_ in re.findall(r"(\w+) = ([^\s,}]+)(?: : (\w+))?", text)
    }


def load_without_openblas(entry: Json) -> Program:
    """The loader knows which routines and sizes Rota has itself, and for wasm refuses the rest."""
    manifest = {"cpu": {"arch": WASM, "features": []}, "entries": [entry]}
    try:
        return load(_native.assemble(json.dumps(manifest).encode(), []), threads=1)
    except LoadError as error:
        raise UnsupportedError(re.sub(r".*: ", "", str(error))) from None


def _refuse_unless_in_wasm(step: Json) -> None:
    operands = {key: each for key, each in step.items() if isinstance(each, dict)}
    scratch = [{"name": key, "type": each["type"]} for key, each in operands.items()]
    alone = step | {key: {**each, "buffer": key, "offset": 0} for key, each in operands.items()}
    load_without_openblas({"scratch": scratch, "steps": [alone]})


def read_call(name: str, attributes: str, columns: int) -> tuple[Json, list[str | None]]:
    """The step for a call to LAPACK, without its operands, and the key for each of the call's
    arguments and results. What the step leaves out has None."""
    match = re.fullmatch(r"lapack_([sdcz])(\w+)_ffi", name)
    if not match or (routine := _REAL_NAMES.get(match[2], match[2])) not in _KEYS:
        raise UnsupportedError(name)
    keys = [key for key in _KEYS[routine].split() if key != "imaginary" or match[1] in "sd"]
    known = _OPTIONS
    if routine == "gehrd":
        known = {"low": {"1": []}, "high": {str(columns): []}}
    step: Json = {"op": "lapack", "routine": routine}
    unused = ["-"]
    for attribute, value in _attributes(attributes).items():
        if value not in known.get(attribute, {}):
            raise UnsupportedError(f"{name} with {attribute} = {value}")
        step.update(dict.fromkeys(known[attribute][value], True))
        if value == "N":
            unused += _SWITCHES.get((routine, attribute), [])
    return step, [None if key in unused else key for key in keys]


def lapack_steps(thunk: Any, memory: Memory, target: Target) -> list[Json]:
    buffers = [*thunk.op_buffers.arguments_shapes, *thunk.op_buffers.results_shapes]
    columns = next((each.shape.dimensions[-1] for each in buffers if each.shape.dimensions), 0)
    step, keys = read_call(thunk.target_name, thunk.backend_config, columns)
    if len(buffers) != len(keys):
        raise UnsupportedError(f"{thunk.target_name} with {len(buffers)} operands")
    for key, buffer in zip(keys, buffers, strict=True):
        if key:
            step[key] = memory.shaped(buffer)
    if target.arch == WASM:
        _refuse_unless_in_wasm(step)
    return [step]
