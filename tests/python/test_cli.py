"""rota run, inspect and bench."""

import io
import json
import os
import re
import zipfile

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, build, command, normal
from rota._ports import ELEMENTS, numpy_dtype, stored_bits

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
N = np.int32([5, -6])
EXPECTED = {"out.x": (X * 2).tolist(), "out.n": [6, -5]}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "f.rota"
    rota.export(lambda x, n: {"x": x * 2, "n": n + 1}, X, N, path=path)
    return path


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", X)
    np.save("b.npy", N)


def run(*arguments, **options):
    return json.loads(command("run", *arguments, **options))


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("types", ["<f4 <i4", ">f4 >i4", "<f8 <i8", ">f8 >i8"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_and_width(program, tmp_path, order, types, version):
    for name, array, dtype in zip("ab", (X, N), types.split(), strict=True):
        (tmp_path / f"{name}.npy").write_bytes(npy(array.astype(dtype, order), version))
    assert run(program, "a.npy", "b.npy") == EXPECTED


def test_whole_numbers_past_int64(export):
    with jax.enable_x64():
        path = export(lambda u, i, f: [u, i, f], np.uint64(0), np.int64(0), np.float32(0))
    for u in (2**63 + 1, 2**64 - 1):
        assert list(run(path, u, -(2**63), -(10**20)).values()) == [u, -(2**63), -1e20]
    for numbers in [(2**64, 0, 0), (0, 2**63, 0), (0, -(2**63) - 1, 0), (0, 0, 10**39)]:
        assert "range" in command("run", path, *numbers, status=4)
    assert "range" in command("run", path, 0, 0, 10**400, status=4)


def test_a_fault_after_bare_nans_is_placed_in_the_text_as_typed(program):
    text = '{"x":[NaN,NaN,-Infinity],"n":[1,?]}'
    assert f"line 1, column {text.index('?') + 1}:" in command("run", program, text, status=4)


def test_any_byte_but_zero_is_true_as_in_numpy(export):
    mask = np.uint8([255, 0, 1, 2]).view(bool)
    np.save("mask.npy", mask)
    path = export(lambda mask: jnp.cumsum(mask), np.ones(4, bool))
    assert run(path, "mask.npy") == {"out": np.cumsum(mask).tolist()} == {"out": [1, 1, 2, 3]}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_by_name_or_in_order(program, save):
    save("named.npz", n=N.astype(">i8"), x=np.asfortranarray(X))
    save("ordered.npz", X, N)
    save("one.npz", anything=N)
    assert run(program, "named.npz") == run(program, "ordered.npz") == EXPECTED
    assert run(program, "n=one.npz", "a.npy") == EXPECTED


def test_json_in_files_arguments_and_pipes(program, tmp_path):
    whole = json.dumps({"n": N.tolist(), "x": X.tolist()}, indent=1)
    (tmp_path / "windows.json").write_bytes(whole.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "list.json").write_text(json.dumps(X.tolist()))
    assert run(program, "windows.json") == run(program, whole) == EXPECTED
    assert run(program, "list.json", "[5.0, -6]") == run(program, "n=[5,-6]", "a.npy") == EXPECTED
    assert (
        run(program, "-", input=whole.encode())
        == run(program, "-", "b.npy", input=npy(X))
        == EXPECTED
    )


def test_files_named_after_inputs_go_by_name(program):
    os.rename("a.npy", "x.npy")
    os.rename("b.npy", "n.npy")
    assert run(program, "n.npy", "x.npy") == EXPECTED


def test_pytrees_scalars_and_special_numbers(export):
    path = export(
        lambda p, s: (p["w"][0] * s, p["w"][1], p["on"]), {"w": [np.zeros(3), 0j], "on": True}, 1.0
    )
    tree = '{"w": [[NaN, "Infinity", 0.1], [1, -2]], "on": false}'
    expected = {"out.0": ["NaN", "-Infinity", -0.1], "out.1": [1, -2], "out.2": False}
    assert run(path, f"p={tree}", "-1") == run(path, f'{{"p": {tree}, "s": -1}}') == expected


@pytest.mark.parametrize(
    "dtype",
    [
        bool,
        np.int8,
        np.uint16,
        np.int64,
        np.uint64,
        np.float16,
        ml_dtypes.bfloat16,
        np.float32,
        np.float64,
        np.complex64,
    ],
)
def test_outputs_are_exact_in_files_and_in_print(export, dtype):
    x = normal(2, 3, 4, dtype=dtype)
    with jax.enable_x64():
        path = export(lambda x: x[::-1], x)
    np.save(
        "x.npy",
        np.asfortranarray(x)
        if dtype is ml_dtypes.bfloat16
        else x.astype(x.dtype.newbyteorder(), "F"),
    )
    assert command("run", path, "x.npy", "-o", "new/dir") == ""
    assert_same(np.load("new/dir/out.npy").view(dtype), x[::-1])
    printed = run(path, "x.npy")["out"]
    assert_same(
        np.array(printed, np.float32).view(dtype)[..., 0]
        if dtype is np.complex64
        else np.array(printed, dtype),
        x[::-1],
    )


def test_an_outputs_name_stays_a_name(export, tmp_path):
    path = export(lambda: {"/../../up": 1.0, "\x1b[2J": np.zeros((0, 2))})
    command("run", path, "-o", "out")
    assert sorted(os.listdir("out")) == ["out.\x1b[2J.npy", "out.%2F..%2F..%2Fup.npy"]
    assert np.load("out/out.\x1b[2J.npy").shape == (0, 2)
    assert "\x1b" not in command("inspect", path) + command("run", path)


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def zipped(name, contents, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr(name, contents)
    return stream.getvalue()


@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_npz_in_the_form_for_large_arrays(program, tmp_path, monkeypatch, savez):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    savez(tmp_path / "large.npz", x=X, n=N)
    assert run(program, "large.npz") == EXPECTED


@pytest.mark.long
def test_npz_with_an_array_over_2_gib(export, tmp_path):
    x = np.zeros(2**29 + 2**20, np.float32)
    x[-1] = 7
    path = export(lambda x: x[-2:], jax.ShapeDtypeStruct(x.shape, x.dtype))
    np.savez(tmp_path / "large.npz", x=x)
    assert run(path, tmp_path / "large.npz") == {"out": [0, 7]}


BAD_INPUTS = {
    'input "n": expected i32[2], got i32[3]': npy(np.int32([1, 2, 3])),
    "expected i32[2], got f32[2]": npy(np.float32([1, 2])),
    "element 1: 2147483648 is out of range for i32": npy([0, 2**31]),
    "element 0: 0.5 is not a whole number": npy([0.5, 1]),
    "truncated: i32[2] is 8 bytes, and the file holds 7": npy(N)[:-1],
    "the .npy header is cut short": npy(N)[:30],
    "more than one array": npy(N) * 2,
    "pickled objects": npy([None, 1]),
    "holds text": npy(["1", "2"]),
    "past the limit": npy(N).replace(b"(2,), }" + b" " * 18, b"(9999999999999999999,), }"),
    'no input is named "m" (inputs: x, n)': npz(m=N),
    'input "x" is given twice': npz(x=X),
    "archive has no index": npz(n=N)[:-30],
    "cannot be unpacked": npz(n=N)[:70] + b"\xff\xff" + npz(n=N)[72:],
    "far more than any input": npz(n=np.zeros(70_000_000, np.uint8)),
    "it is empty": b"",
    "is not compressed as NumPy does it": zipped("n.npy", npy(N), zipfile.ZIP_LZMA),
    "expected .npy, .npz or JSON: not valid JSON": b"1,2\r\n3,4\r\n",
    "bad: expected .npy, .npz or JSON": b"PK,price\n1,2\n",
    'or JSON, but "sheet.xml" in this archive': zipped("sheet.xml", b"<a/>"),
    '"n.npy" cannot be unpacked': zipped("n.npy", npy(N)).replace(npy(N), npy(N + 1)),
    "line 2, column": b"[1,\n2,]",
    "JSON in UTF-8": "[1, 2]".encode("utf-16"),
    "expected i32[2], got shape [1,2]": b"[[1, 2]]",
    "at [1]: expected a number, got null": b"[1, null]",
    "duplicate": b'{"n": [1, 2], "n": [3, 4]}',
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_a_bad_input_is_named(program, tmp_path, message):
    (tmp_path / "bad").write_bytes(BAD_INPUTS[message])
    errors = command("run", program, "a.npy", "bad", status=4)
    assert errors.startswith("rota: bad: ")
    assert message in errors


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run P a.npy", 4, 'input "n" (i32[2]) is missing'),
        ("run P a.npy b.npy b.npy", 4, "too many inputs"),
        ("run P a.npy c.npy", 4, "c.npy: cannot open: No such file"),
        ("run P [[1e39,0,0],[0,0,0]] b.npy", 4, "out of range for f32"),
        ("run P [[1,2,3],[4,5]] b.npy", 4, "at [1]: expected a list of 3, got one of 2"),
        ("run P a.npy b.npy -o a.npy/d", 1, "Not a directory"),
        ("run a.npy", 3, "not a Rota program"),
        ("inspect absent.rota", 3, "absent.rota: cannot open"),
        ("run P --entry other", 2, 'no entry is named "other"'),
        ("run P --threads 1.5", 2, "whole number"),
        ("run P --colour", 2, "unknown option --colour"),
        ("run P -o", 2, "needs a value"),
        ("run", 2, "PROGRAM is missing"),
        ("build .", 2, "-o PROGRAM is missing"),
        ("inspect P P", 2, "unexpected argument"),
        ("walk", 2, 'unknown command "walk"'),
        ("", 2, "Usage: rota"),
    ],
)
def test_exit_codes(program, arguments, status, message):
    assert message in command(
        *(program if word == "P" else word for word in arguments.split()), status=status
    )


def test_help_and_version():
    assert command("--version") == f"rota {rota.__version__}\n"
    for name in ("run", "inspect", "bench", "build"):
        assert f"  {name} " in command("--help")
        assert command(name, "--help").startswith(f"Usage: rota {name} ")


def test_a_timeout_fails_the_run(export):
    path = export(lambda x: lax.while_loop(lambda y: y > 0, lambda y: y + 1, x), 1.0)
    assert "deadline" in command("run", path, "1", "--timeout", "0.01", status=1)


@pytest.fixture
def looping(export):
    weight = normal(32, 32)
    return export(
        lambda s, x: (s + 1, lax.fori_loop(0, 7, lambda _, y: jnp.tanh(y @ weight), x)),
        normal(4, 32),
        state=0,
    )


def test_inspect(looping):
    text = command("inspect", looping)
    for line in (
        "format version 1",
        "state: i32[]",
        "x: f32[4,32]",
        "out: f32[4,32]",
        "while",
        "f32[4,32], f32[32,32] -> f32[4,32]",
        "No step allocates",
    ):
        assert line in text
    assert json.loads(command("inspect", looping, "--json"))["entries"][0]["name"] == "main"


def test_bench(looping):
    found = json.loads(command("bench", looping, "--calls", 200, "--seconds", 0.05, "--json"))
    assert found["calls"] == 200
    assert 0 < found["median_ns"] <= found["p99_ns"] <= found["worst_ns"]
    assert [step["runs"] for step in found["steps"] if step["op"] == "matmul"] == [7]
    text = command("bench", looping, "--seconds", 0.05)
    assert all(word in text for word in ("median", "p99", "worst", "matmul", "inputs of zeros"))


@pytest.mark.parametrize(
    "name", [name for name in sorted(ELEMENTS) if re.match("f8|f4|[iu][24]$", name)]
)
def test_short_types_mean_what_they_do_in_ml_dtypes(tmp_path, name):
    dtype = numpy_dtype(name)
    codes = np.arange(2 ** stored_bits(dtype), dtype=np.uint8).view(dtype)
    port = {"type": f"{name}[{len(codes)}]"}
    path = build(
        tmp_path / "echo",
        "",
        {
            "sources": [],
            "inputs": [{"name": "x", **port}],
            "outputs": [{"name": "y", **port}],
            "steps": [{"op": "copy", "from": "x", "to": "y"}],
        },
    )
    np.save("x.npy", codes)
    with np.errstate(invalid="ignore"):
        values = codes.astype(float)
    np.testing.assert_array_equal(np.array(run(path, "x.npy")["y"], np.float32), values)
    between = values if name[0] != "f" else np.where(np.abs(values) > 1e-30, values * 0.93, values)
    np.save("x.npy", between)
    command("run", path, "x.npy", "-o", ".")
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(
            np.load("y.npy").view(dtype).astype(float), between.astype(dtype).astype(float)
        )
    np.save("x.npy", np.full(len(codes), 1e39))
    assert "out of range" in command("run", path, "x.npy", status=4)
