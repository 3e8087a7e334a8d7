""".safetensors and .npz, through `rota params`, against NumPy and the safetensors package."""

import io
import json
import struct
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from helpers import build, command, normal
from limits import limit
from rota._ports import ELEMENTS, numpy_dtype, stored_bits

SAFETENSORS_TYPES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in "iu" for bits in (8, 16, 32, 64)},
    **{name: name.upper() for name in ("f16", "bf16", "f32", "f64", "c64")},
    "f8e4m3fn": "F8_E4M3",
    "f8e4m3fnuz": "F8_E4M3FNUZ",
    "f8e5m2": "F8_E5M2",
    "f8e5m2fnuz": "F8_E5M2FNUZ",
    "f8e8m0fnu": "F8_E8M0",
}
W = normal(2, 3)
FACTS = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def holder(types):
    """A program that has only these parameters, of zeros."""
    params = [{"name": name, "type": type} for name, type in types.items()]
    return build(Path("holder"), "", {"sources": [], "params": params, "steps": []})


def params_after(program, *values):
    return json.loads(command("params", program, *values, "--json"))


def any_bits(name, *shape):
    dtype = numpy_dtype(name)
    most = 2 if name == "bool" else min(2 ** stored_bits(dtype), 256)
    codes = np.random.default_rng(len(name)).integers(most, size=np.prod(shape) * dtype.itemsize)
    return codes.astype(np.uint8).view(dtype).reshape(shape)


def by_hand(header, data=b"", pad=0):
    text = (header if isinstance(header, bytes) else json.dumps(header).encode()) + b" " * pad
    return struct.pack("<Q", len(text)) + text + data


def npz(save=np.savez, **arrays):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_every_type_of_safetensors_comes_back_as_it_was():
    arrays = {name: any_bits(name, 3, 5) for name in SAFETENSORS_TYPES}
    program = holder({name: f"{name}[3,5]" for name in arrays})
    safetensors.numpy.save_file(arrays, "in.safetensors", metadata={"format": "np", "é": "\n"})
    command("params", program, "in.safetensors", "-o", program)
    command("params", program, "-o", "out.safetensors")
    contents = Path("out.safetensors").read_bytes()
    assert {
        name: (facts["dtype"], facts["shape"], bytes(facts["data"]))
        for name, facts in safetensors.deserialize(contents)
    } == {name: (SAFETENSORS_TYPES[name], [3, 5], arrays[name].tobytes()) for name in arrays}
    (length,) = struct.unpack_from("<Q", contents)
    for name, facts in json.loads(contents[8 : 8 + length]).items():
        assert (8 + length + facts["data_offsets"][0]) % arrays[name].itemsize == 0


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_every_type_comes_back_from_npz(save, order):
    arrays = {name: any_bits(name, 3, 2, 700) for name in ELEMENTS}
    program = holder({name: f"{name}[3,2,700]" for name in arrays})
    save("in.npz", **{name: np.asarray(array, order=order) for name, array in arrays.items()})
    command("params", program, "in.npz", "-o", program)
    command("params", program, "-o", "out.npz")
    assert zipfile.ZipFile("out.npz").testzip() is None
    with np.load("out.npz") as found:
        assert list(found) == list(arrays)
        for name, array in arrays.items():
            assert (found[name].shape, found[name].tobytes()) == (array.shape, array.tobytes())
            assert found[name].dtype == array.dtype or found[name].dtype.kind == "V"


def test_big_endian_and_wide_types_in_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    z = normal(4, dtype=np.complex64)
    program = holder({"a": "f32[2,3]", "b": "f32[2,3]", "n": "i32[]", "z": "c64[4]"})
    np.savez("in.npz", a=W.astype(">f4", "F"), b=W.astype(">f8"), n=-7, z=z.astype(">c16"))
    command("params", program, "in.npz", "-o", "out.safetensors")
    found = safetensors.numpy.load_file("out.safetensors")
    np.testing.assert_equal(found, {"a": W, "b": W, "n": -7, "z": z})
    assert (found["n"].shape, found["n"].dtype) == ((), np.int32)


def test_f4_has_two_elements_to_a_byte():
    program = holder({"q": "f4e2m1fn[2,2]"})
    contents = by_hand({"q": {"dtype": "F4", "shape": [2, 2], "data_offsets": [0, 2]}}, b"\x21\xf7")
    Path("in").write_bytes(contents)
    values = np.uint8([[1, 2], [7, 15]]).view(ml_dtypes.float4_e2m1fn)
    assert params_after(program, "in") == {"q": values.astype(float).tolist()}
    command("params", program, "in", "-o", "out.safetensors")
    written = Path("out.safetensors").read_bytes()
    assert safetensors.deserialize(written) == safetensors.deserialize(contents)


@pytest.mark.parametrize("pad", range(4))
def test_data_need_not_be_aligned_or_in_order(pad):
    header = {
        "w": {"dtype": "F64", "shape": [2, 3], "data_offsets": [1, 49]},
        "none": {"dtype": "F32", "shape": [0, 2], "data_offsets": [1, 1]},
        "__metadata__": None,
        "on": {"dtype": "BOOL", "shape": [], "data_offsets": [0, 1]},
    }
    Path("in").write_bytes(by_hand(header, b"\xff" + W.astype(float).tobytes(), pad))
    program = holder({"on": "bool[]", "none": "f32[0,2]", "w": "f32[2,3]"})
    command("params", program, "in", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), {"on": True, "none": np.ones((0, 2)), "w": W})
    assert np.load("out.npz")["on"].tobytes() == b"\1"


@pytest.mark.parametrize("type", ["c128[1]", "i4[2]", "f4e2m1fn[3]"])
def test_what_safetensors_cannot_hold_is_refused(type):
    errors = command("params", holder({"x": type}), "-o", "out.safetensors", status=1)
    assert f'cannot hold "x" ({type}): use .npz' in errors
    assert not Path("out.safetensors").exists()


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("dense.w", "params.dense.w"),
        ("dense.w", "params/dense/w"),
        ("params.Dense_0.kernel", "Dense_0/kernel"),
        ("params.Dense_0.kernel", "params/params/Dense_0/kernel"),
        ("mlp/~/linear.w", "mlp/~/linear/w"),
        ("linear.kernel.value", "linear/kernel"),
        ('gewicht "ü"\\', 'gewicht "ü"\\'),
    ],
)
def test_names_as_frameworks_write_them(name, spelling):
    program = holder({"other": "f32[]", name: "f32[]"})
    safetensors.numpy.save_file({spelling: np.array(3, np.float32)}, "in.safetensors")
    np.savez("in.npz", **{spelling: 3.0})
    expected = {"other": 0, name: 3}
    assert params_after(program, "in.safetensors") == params_after(program, "in.npz") == expected
    for path, load in {"out.safetensors": safetensors.numpy.load_file, "out.npz": np.load}.items():
        command("params", program, "in.npz", "-o", path)
        assert dict(load(path)) == expected


def test_an_exact_name_comes_first():
    values = {"a.b": 1, "a/b": 2, "params.a.b": 3}
    np.savez("in.npz", **values)
    assert params_after(holder(dict.fromkeys(values, "i32[]")), "in.npz") == values


def test_an_archive_may_list_directories():
    Path("in").write_bytes(zipped(**{"a/": b"", "a/b.npy": npy(2.5)}))
    assert params_after(holder({"a.b": "f32[]"}), "in") == {"a.b": 2.5}


def with_facts(**changes):
    return by_hand({"w": FACTS | changes}, W.tobytes())


GOOD = with_facts()
SCALAR = {"dtype": "F32", "shape": []}
REFUSALS = {
    "it is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "expected .safetensors, .npz, .npy or JSON": b"\x80\x04\x95pickled",
    "safetensors.torch.save_file": zipped(**{"model/data.pkl": b"."}),
    "the .safetensors header is cut short": GOOD[:30],
    "truncated: the header lists 24 bytes of tensors, and the file holds 23": GOOD[:-1],
    "damaged: the header lists 24 bytes of tensors, and the file holds 25": GOOD + b"\0",
    "the .safetensors header: not valid JSON": by_hand(b'{"w": '),
    "header is not a JSON object": by_hand(b" [1]"),
    "duplicate key": by_hand(b'{"w": {}, "w": {}}'),
    "nested past the limit": by_hand(b'{"__metadata__":' + b"[" * 99 + b"]" * 99 + b"}"),
    'tensor "w": damaged: it has no "dtype"': by_hand({"w": 1}),
    'no element type for "F6_E2M3"': with_facts(dtype="F6_E2M3"),
    '"shape" is not a list': with_facts(shape=[-2, -3]),
    "up to 32 sizes": with_facts(shape=[1] * 33),
    "past the limit of 1 TiB": with_facts(shape=[2**62, 2**62, 0]),
    "not a beginning and an end": with_facts(data_offsets=[24, 0]),
    "give it 20 bytes, which is not the size of f32[2,3]": with_facts(data_offsets=[0, 20]),
    "not the size of f4e2m1fn[49]": with_facts(dtype="F4", shape=[49]),
    '"w" follows a gap': with_facts(data_offsets=[4, 28]),
    '"k" overlaps another': by_hand({"w": FACTS, "k": SCALAR | {"data_offsets": [20, 24]}}),
    "it holds no tensors": by_hand({"__metadata__": {}}),
    'parameter "w": expected f32[2,3], got f32[3,2]': with_facts(shape=[3, 2]),
    'parameter "w": expected f32[2,3], got i32[2,3]': with_facts(dtype="I32"),
    "got bf16[2,3]": npz(w=W.astype(ml_dtypes.bfloat16)),
    "got raw bytes of shape [2,3]": npz(w=W.astype(ml_dtypes.float8_e4m3fn)),
    'no parameter is named "v" (parameters: w, k)': npz(k=1.0, v=W),
    'parameter "w" is given twice': npz(w=W, **{"params/w": W}),
    "an array has no name (parameters: w, k)": npz(arr_0=W),
    "element 0: 1e+39 is out of range for f32": npz(k=1e39),
    "w.npy: it holds pickled objects": npz(w={"a": 1}),
    "archive has no index": npz(w=W)[:-9],
    '"w.npy" cannot be unpacked': npz(w=W).replace(W.tobytes(), bytes(24)),
    "w.npy: more than one array": zipped(**{"w.npy": npy(W) + bytes(1 << 20)}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_wrong_file_is_named_and_changes_nothing(message):
    program = holder({"w": "f32[2,3]", "k": "f32[]"})
    before = program.read_bytes()
    Path("bad").write_bytes(REFUSALS[message])
    errors = command("params", program, "bad", "-o", program, status=4)
    assert errors.startswith("rota: bad: ") and message in errors
    assert program.read_bytes() == before


def test_damage_late_in_a_large_array_is_found():
    w = normal(100, 100)
    Path("bad").write_bytes(npz(w=w).replace(w[-1].tobytes(), bytes(400)))
    errors = command("params", holder({"w": "f32[100,100]"}), "bad", "--json", status=4)
    assert "cannot be unpacked" in errors


def test_an_array_that_fits_nothing_is_not_unpacked():
    """Its archive says that it has 4 GiB, and ends long before that."""
    header = io.BytesIO()
    facts = {"descr": "<f4", "fortran_order": False, "shape": (2**30 - 64,)}
    np.lib.format.write_array_header_1_0(header, facts)
    start = header.getvalue() + bytes(1 << 16)
    claimed = struct.pack("<I", len(header.getvalue()) + 2**32 - 256)
    Path("bad").write_bytes(
        zipped(**{"w.npy": start}).replace(struct.pack("<I", len(start)), claimed)
    )
    errors = command("params", holder({"w": "f32[2,3]"}), "bad", "--json", status=4)
    assert f"expected f32[2,3], got f32[{2**30 - 64}]" in errors


def test_the_limit_of_a_header():
    program = holder({"w": "f32[2,3]"})
    room = limit("MAX_SAFETENSORS_HEADER") - len(json.dumps({"w": FACTS}))
    Path("in").write_bytes(by_hand({"w": FACTS}, W.tobytes(), room))
    np.testing.assert_equal(np.float32(params_after(program, "in")["w"]), W)
    Path("in").write_bytes(by_hand({"w": FACTS}, W.tobytes(), room + 1))
    assert "limit of 16 MiB" in command("params", program, "in", "--json", status=4)


@pytest.mark.long
@pytest.mark.parametrize("extension", ["safetensors", "npz"])
def test_a_file_of_over_2_gib(extension):
    big = np.zeros(2**29 + 2**20, np.float32)
    big[[0, -1]] = 5, 7
    program, path = holder({"big": f"f32[{big.size}]", "last": "u8[]"}), f"w.{extension}"
    arrays = {"big": big, "last": np.array(9, np.uint8)}
    np.savez(path, **arrays) if extension == "npz" else safetensors.numpy.save_file(arrays, path)
    command("params", program, path, "-o", program)
    command("params", program, "-o", path)
    found = np.load(path) if extension == "npz" else safetensors.numpy.load_file(path)
    assert np.array_equal(found["big"], big) and found["last"] == 9
