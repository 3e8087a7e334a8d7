"""Tensors as JSON, in the server and in the commands, against Python's json and NumPy."""

import itertools
import json
import random
from decimal import Decimal, localcontext
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from helpers import command, normal

TYPES = {
    "bool": np.bool_,
    **{
        f"{kind}{8 * size}": np.dtype(f"{kind}{size}").type
        for kind in "iu"
        for size in (1, 2, 4, 8)
    },
    "i2": ml_dtypes.int2,
    "i4": ml_dtypes.int4,
    "u2": ml_dtypes.uint2,
    "u4": ml_dtypes.uint4,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f4e2m1fn": ml_dtypes.float4_e2m1fn,
    **{
        f"f8{form}": getattr(ml_dtypes, f"float8_{form}")
        for form in [
            "e3m4",
            "e4m3",
            "e4m3fn",
            "e4m3fnuz",
            "e4m3b11fnuz",
            "e5m2",
            "e5m2fnuz",
            "e8m0fnu",
        ]
    },
}


def echo(directory, types):
    """A program whose output NAME_ is its input NAME."""
    description = {
        "inputs": [{"name": name, "type": type} for name, type in types.items()],
        "outputs": [{"name": name + "_", "id": name + "_", "type": t} for name, t in types.items()],
        "steps": [{"op": "copy", "from": name, "to": name + "_"} for name in types],
    }
    (directory / "program.json").write_text(json.dumps(description))
    command("build", directory, "-o", directory / "echo.rota")
    return directory / "echo.rota"


def any_values(name, count):
    """Seeded bits of all sorts, as Python's numbers. The first are the extremes."""
    dtype = np.dtype(TYPES[name])
    rng = np.random.default_rng([*name.encode()])
    if name == "bool":
        return (rng.random(count) < 0.5).tolist()
    if name[0] in "iu":
        limits = ml_dtypes.iinfo(dtype)
        drawn = rng.integers(limits.min, limits.max, count - 2, np.dtype(name[0] + "8"), True)
        shifts = rng.integers(0, limits.bits, count - 2).astype(drawn.dtype)
        return [int(limits.min), int(limits.max), *(drawn >> shifts).tolist()]
    raw = rng.integers(0, 16 if name == "f4e2m1fn" else 256, count * dtype.itemsize, np.uint8)
    with np.errstate(invalid="ignore"):
        if name[0] == "c":
            return raw.view(f"f{dtype.itemsize // 2}").astype(float).reshape(-1, 2).tolist()
        return raw.view(dtype).astype(float).tolist()


def as_bits(name, values):
    if name[0] not in "fc" and name != "bf16":
        return values
    wide = np.array(values, object).astype(float)
    wide[np.isnan(wide)] = np.nan
    return wide.astype(float if name in ("f64", "c128") else np.float32).tobytes()


def test_every_type_comes_back_the_same(serve, tmp_path):
    program = echo(tmp_path, {name: f"{name}[20,100]" for name in TYPES})
    drawn = {name: any_values(name, 2000) for name in TYPES}
    sent = {name: [flat[i : i + 100] for i in range(0, 2000, 100)] for name, flat in drawn.items()}
    printed = json.loads(command("run", program, "-", input=json.dumps(sent, indent=1).encode()))
    served = serve(program).call("echo", **sent)
    for name, answer in itertools.product(TYPES, (printed, served)):
        assert as_bits(name, answer[name + "_"]) == as_bits(name, sent[name]), name


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_floats_have_the_fewest_digits(tmp_path, name):
    dtype = TYPES[name]
    limits = np.finfo(dtype)
    twos = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    tens = np.array([f"1e{n}" for n in range(-37, 38)], dtype)
    edges = np.concatenate([twos, tens, dtype([0, -0.0, 120, 0.1, 1 / 3])])
    near = [np.nextafter(edges, dtype(side)) for side in (0, np.inf)]
    x = np.concatenate([edges, *near, dtype(any_values(name, 50_000)), normal(9999, dtype=dtype)])
    x = x[np.isfinite(x)]
    np.save(tmp_path / "x.npy", x)
    text = command("run", echo(tmp_path, {"x": f"{name}[{x.size}]"}), tmp_path / "x.npy")
    expected = [repr(float(np.format_float_scientific(value, unique=True))) for value in x]
    assert json.loads(text, parse_float=str)["x_"] == expected


def test_the_one_f32_that_a_double_would_misread_has_a_digit_more(tmp_path):
    value = np.uint32(0x15AE43FD).view(np.float32)
    assert np.float32(float(str(value))) != value
    printed = command("run", echo(tmp_path, {"x": "f32[]"}), repr(float(value)))
    assert np.float32(json.loads(printed)["x_"]) == value


@pytest.mark.parametrize("name", ["f32", "f16", "bf16", "f8e4m3fn", "f8e5m2", "f4e2m1fn"])
def test_decimals_next_to_a_tie_are_rounded_once(tmp_path, name):
    dtype = np.dtype(TYPES[name])
    unsigned = np.dtype(f"u{dtype.itemsize}")
    most = int(np.array(ml_dtypes.finfo(dtype).max, dtype).view(unsigned))
    codes = [0, most - 1, *np.random.default_rng(1).integers(0, most, 300).tolist()]
    texts, expected = [], []
    with localcontext(prec=300):
        for code in codes:
            low, high = np.array([code, code + 1], unsigned).view(dtype).astype(float).tolist()
            tie = (Decimal(low) + Decimal(high)) / 2
            nudge = tie / 10**40
            texts += [f"{tie - nudge:f}", f"{-tie:e}", f"{tie + nudge:e}"]
            expected += [low, -high if code % 2 else -low, high]
    program = echo(tmp_path, {"x": f"{name}[{len(texts)}]"})
    printed = command("run", program, "-", input=f"[{','.join(texts)}]".encode())
    assert as_bits(name, json.loads(printed)["x_"]) == as_bits(name, expected)


def nearest_f32(text):
    near = np.float32(text)
    around = [near, *np.nextafter(near, np.float32([-np.inf, np.inf]))]
    return min(around, key=lambda x: (abs(Fraction(float(x)) - Fraction(text)), x.view("u4") % 2))


@pytest.mark.parametrize("comma", [",", ", ", " ,", ",\n  "])
def test_a_long_list_of_plain_decimals_is_rounded_to_the_nearest(tmp_path, comma):
    rng = np.random.default_rng(2)
    values = np.float32(rng.standard_normal(1500) * 10.0 ** rng.integers(-9, 10, 1500))
    texts = ["0", "-0", "-0.0", "16777217", "99999999", "0.00000000000000001", "1e-3", "2E+2"]
    for low, places in zip(values, rng.integers(0, 27, len(values)).tolist(), strict=True):
        tie = (float(low) + float(np.nextafter(low, np.float32(np.inf)))) / 2
        texts += [f"{low:.{places}f}", f"{tie:.{places}f}", repr(float(low))]
    program = echo(tmp_path, {"x": f"f32[{len(texts)}]"})
    printed = command("run", program, "-", input=f"[{comma.join(texts)}]".encode())
    assert as_bits("f32", json.loads(printed)["x_"]) == as_bits("f32", [*map(nearest_f32, texts)])


def test_a_long_list_is_refused_just_when_pythons_json_refuses_it(serve, tmp_path):
    server, rng, refused = serve(echo(tmp_path, {"x": "f32[40]"})), random.Random(3), 0
    usual = ["0", "-7", "10.25", "-0.0625", "1e-05", "2.5e+3", "1234567.125"]
    for _ in range(2000):
        items = rng.choices(usual, k=40)
        items[rng.randrange(40)] = "".join(rng.choices("0011-.e+ ", k=rng.randrange(5)))
        body = '{"x": [' + rng.choice([",", ", "]).join(items) + "]}"
        status, answer = server.ask("POST", "/v2/models/echo/generate", body)
        try:
            expected = json.loads(body)["x"]
        except ValueError:
            assert status == 400 and "not valid JSON" in answer["error"], body
            refused += 1
        else:
            if max(map(abs, expected)) < 1e38:
                assert np.float32(answer["x_"]).tolist() == np.float32(expected).tolist(), body
    assert 200 < refused < 1800


def test_a_plain_request_takes_an_image(serve, tmp_path):
    image = normal(224, 224, 3)
    server = serve(echo(tmp_path, {"image": "f32[224,224,3]"}))
    answer = server.call("echo", image=image.tolist())
    np.testing.assert_array_equal(np.float32(answer["image_"]), image)
    padded = {"image": image.tolist(), "parameters": {"own": [0] * 2**19}}
    status, answer = server.ask("POST", "/v2/models/echo/generate", padded)
    assert status == 400 and "limit of 1 MiB" in answer["error"]


def test_names_and_ids_may_have_escapes(serve, tmp_path):
    name, id = 'é "\\', '\n\x01😀"'
    answer = serve(echo(tmp_path, {name: "u8[]"})).call("echo", **{name: 7, "id": id})
    assert (answer[name + "_"], answer["id"]) == (7, id)
