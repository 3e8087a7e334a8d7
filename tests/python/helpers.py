import json
import math
import os
import re
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import numpy as np

from rota import _native

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
COMMAND = ROOT / os.environ.get("ROTA_TEST_COMMAND", "build/rota")

# XLA's kernels give the same bits, given the options that the exporter uses.
SAME_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
XLA_ALONE = {"cpu": "native", "straight_line": False}


def normal(*shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return (
        np.asarray(values * 50 if np.dtype(dtype).kind in "iu" else values)
        .astype(np.int64 if np.dtype(dtype).kind in "iu" else dtype)
        .astype(dtype)
    )


def assert_same(actual, expected, tolerance=0.0):
    """The same structure, shapes and types. Values may differ by `tolerance` times the largest."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, np.ndarray)
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        wide = complex if ours.dtype.kind == "c" else float
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


def command(*arguments, status=0, prefix=(), **options):
    """Runs `rota`, and returns what it printed: its output on success, else its errors."""
    result = subprocess.run(
        [*prefix, COMMAND, *map(str, arguments)], capture_output=True, timeout=120, **options
    )
    assert result.returncode == status, result.stderr.decode()
    return (result.stderr if status else result.stdout).decode()


def python(source, *arguments):
    """Runs a script in a fresh interpreter, and returns its output."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def split_file(path):
    """The manifest and the data section, read as docs/file-format.md says."""
    contents = Path(path).read_bytes()
    (size,) = struct.unpack_from("<Q", contents, 48)
    return json.loads(contents[64 : 64 + size]), contents[-(-(64 + size) // 64) * 64 :]


def join_file(manifest, data):
    return _native.assemble(json.dumps(manifest).encode(), [data])


def steps_of(path):
    """Every step of the first entry, nested ones included."""

    def walk(value):
        if isinstance(value, dict) and "op" in value:
            yield value
        for item in (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        ):
            yield from walk(item)

    return list(walk(split_file(path)[0]["entries"][0]))


def ops_of(path):
    return [step["op"] for step in steps_of(path)]


def bytes_stored(path):
    """By each of XLA's kernels. JAX 0.9 gives only bytes for an operand's type."""
    types = [step["outputs"][0]["type"] for step in steps_of(path) if step["op"] == "kernel"]
    parts = [re.fullmatch(r"[a-z]+(\d*)(.*)", each).groups() for each in types]
    return [int(bits or 8) // 8 * math.prod(json.loads(shape)) for bits, shape in parts]


def build(directory, source, description, status=0):
    """Builds C kernels. Returns the program's path, or with a `status` the errors."""
    directory.mkdir(exist_ok=True)
    (directory / "kernels.c").write_text("#include <rota/kernel.h>\n" + textwrap.dedent(source))
    (directory / "program.json").write_text(json.dumps(description))
    output = command("build", directory, "-o", directory / "out.rota", status=status)
    return output if status else directory / "out.rota"
