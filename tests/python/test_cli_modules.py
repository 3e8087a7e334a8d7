"""rota build, run, bench, inspect and params on modules."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import rota
from helpers import COMMAND, assert_same, build, command, join_file, normal, split_file

KERNELS = """
#define ARG(type, index) ((type *)frame->args[index].data)

const char *twice(const rota_kernel_frame *frame) {
    *ARG(float, 1) = 2 * *ARG(float, 0);
    return NULL;
}

const char *add(const rota_kernel_frame *frame) {
    size_t row = frame->workgroup->x;
    if (ARG(float, 1)[row] < 0)
        return "it is negative";
    ARG(float, 4)[row] = ARG(float, 2)[row] += *ARG(float, 0) * ARG(float, 1)[row];
    ARG(int32_t, 3)[row]++;
    return NULL;
}

/* @sizes, x: f32[2,n], w: f32[n] -> products: f32[n,2], sum: f32[] */
const char *weigh(const rota_kernel_frame *frame) {
    size_t row = frame->workgroup->x, bound = frame->args[2].size / 4 / frame->grid->x;
    float *products = ARG(float, 3) + 2 * bound * row, sum = 0;
    for (int i = 0; i < ARG(int32_t, 0)[row]; i++)
        for (int j = 0; j < 2; j++)
            sum += products[2 * i + j] =
                ARG(float, 1)[(2 * row + j) * bound + i] * ARG(float, 2)[row * bound + i];
    ARG(float, 4)[row] = sum;
    return NULL;
}

const char *drain(const rota_kernel_frame *frame) {
    size_t row = frame->workgroup->x;
    ARG(float, 2)[row] = --ARG(float, 1)[row];
    ARG(_Bool, 3)[row] = --ARG(int32_t, 0)[row] <= 0;
    return NULL;
}
"""


def ports(**types):
    return [{"name": name, "type": type} for name, type in types.items()]


def kernel(name, inputs, outputs, grid=("rows",)):
    operands = {"inputs": inputs.split(), "outputs": outputs.split()}
    return [{"op": "kernel", "kernel": name, "grid": grid, **operands}]


def copy(source, target):
    return {"op": "copy", "from": source, "to": target}


WEIGH = {
    "name": "weigh",
    "batch": [1, 4],
    "inputs": ports(x="f32[2,n]", w="f32[n]"),
    "outputs": ports(products="f32[n,2]", sum="f32[]"),
    "steps": kernel("weigh", "@sizes x w", "products sum"),
}
MODULE = {
    "params": [
        {"name": "gain", "type": "f32[]", "value": 0.5},
        {"name": "layers.0.w", "type": "f32[2]", "file": "w.npy"},
        {"name": "spare", "type": "i8[]"},
    ],
    "prepare": {
        "outputs": ports(doubled="f32[]"),
        "steps": kernel("twice", "gain", "doubled", [1]),
    },
    "state": [{"name": "state.total", "type": "f32[]", "value": 10}, *ports(calls="i32[]")],
    "sessions": True,
    "entries": [
        {
            "name": "add",
            "batch": [1, 4],
            "inputs": ports(x="f32[]"),
            "outputs": ports(out="f32[]"),
            "steps": kernel("add", "doubled x", "state.total calls out"),
        },
        {
            "name": "peek",
            "outputs": ports(total="f32[]", w="f32[2]"),
            "steps": [copy("state.total", "total"), copy("layers.0.w", "w")],
        },
        WEIGH | {"sizes": {"n": 3}},
        WEIGH | {"sizes": {"n": 9}},
        {"name": "drain", "member": ports(left="i32[]"), "max_steps": 50, "batch": [1, 2]},
        {"name": "drain.begin", "inputs": ports(count="i32[]"), "steps": [copy("count", "left")]},
        {
            "name": "drain.step",
            "outputs": ports(out="f32[]", done="bool[]"),
            "steps": kernel("drain", "", "left state.total out done"),
        },
    ],
}


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    directory = tmp_path_factory.mktemp("module")
    np.save(directory / "w.npy", [1.0, 2.0])
    return build(directory, KERNELS, MODULE)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return json.loads(command("run", *arguments))


def weighed(x, w):
    return {"products": (x * w).T.tolist(), "sum": (x * w).sum()}


def whole_numbers(*shape):
    return np.float32(normal(*shape, dtype=np.int32))


def test_any_entry_runs(module):
    assert run(module, "-e", "add", 3) == {"out": 13}
    assert run(module, "-e", "peek") == {"total": 10, "w": [1, 2]}
    assert run(module, "-e", "drain", 4) == {"out": 6}
    assert "limit of steps" in command("run", module, "-e", "drain", 4, "-m", 3, status=1)
    assert "--entry one of add, peek, weigh, drain\n" in command("run", module, status=2)


@pytest.mark.parametrize("n", [1, 3, 4, 9])
def test_an_input_of_any_size_in_any_form(module, n):
    x, w = whole_numbers(2, n), whole_numbers(n)
    np.save("x.npy", np.asfortranarray(x, float))
    np.savez_compressed("all.npz", w=w, x=x)
    safetensors.numpy.save_file({"x": x, "w": w}, "all.safetensors")
    for form in (["x.npy", w.tolist()], ["all.npz"], ["all.safetensors"], [x.tolist(), w.tolist()]):
        assert run(module, "-e", "weigh", *form) == weighed(x, w)
    command("run", module, "-e", "weigh", "all.npz", "-o", ".")
    assert_same(np.load("products.npy"), (x * w).T)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_stack_of_one_size(module, count):
    x, w = whole_numbers(count, 2, 4), whole_numbers(count, 4)
    np.savez("x.npz", x=x)
    np.save("w.npy", w)
    for given in ["w.npy", w.tolist()][: 1 + bool(count)]:
        command("run", module, "-e", "weigh", "x.npz", given, "-o", ".")
        assert_same(np.load("products.npy"), (x * w[:, None]).swapaxes(1, 2))
        assert_same(np.load("sum.npy"), (x * w[:, None]).sum((1, 2)))


def test_a_stack_in_json_may_be_ragged(module):
    pairs = [(whole_numbers(2, n), whole_numbers(n)) for n in (2, 9, 1, 3, 5, 2)]
    given = [[array.tolist() for array in column] for column in zip(*pairs, strict=True)]
    expected = {name: [weighed(*pair)[name] for pair in pairs] for name in ("products", "sum")}
    assert run(module, "-e", "weigh", *given) == expected
    command("run", module, "-e", "weigh", *given, "-o", "out")
    assert sorted(os.listdir("out")) == ["products.npz", "sum.npy"]
    assert [each.tolist() for each in np.load("out/products.npz").values()] == expected["products"]
    assert np.load("out/sum.npy").tolist() == expected["sum"]


@pytest.mark.parametrize(
    ("x", "w", "message"),
    [
        ([[0] * 10] * 2, [0] * 10, 'input "x": expected f32[2,n] with n up to 9, got shape [2,10]'),
        (np.zeros((3, 2)), [0, 0], "expected f32[2,n] with n up to 9, got f64[3,2]"),
        (np.zeros((2, 1), "f2"), [0], "expected f32[2,1], got f16[2,1]"),
        ([[], []], [], "with n from 1 to 9, got f32[2,0]"),
        ([[1], [2]], [1, 2], 'input "w": expected f32[n] with n = 1, got f32[2]'),
        ([[1, 2], [3]], [1, 2], "at [1]: expected a list of 2, got one of 1"),
        ([[1], [2]], [[1]], 'since "x" is one request and not a stack'),
        ([[[1], [2]]] * 2, [[1]], 'got shape [1,1], since "x" is a stack of 2 requests'),
        ([[[1], [2]]] * 2, [[1], [1, 2]], 'request 1: input "w": expected f32[n] with n = 1'),
        ([[[1], [2]]] * 2, [[1], 5], "request 1: expected f32[n] with n up to 9, got shape []"),
    ],
)
def test_a_wrong_size_is_named(module, x, w, message):
    if isinstance(x, np.ndarray):
        np.save("given.npy", x)
        x = "given.npy"
    assert message in command("run", module, "-e", "weigh", x, w, status=4)


@pytest.mark.parametrize(
    ("path", "load"), [("s.npz", np.load), ("s.safetensors", safetensors.numpy.load_file)]
)
def test_the_state_goes_from_run_to_run(module, path, load):
    assert run(module, "-e", "add", 1, "--save-state", path) == {"out": 11}
    carry = ["--state", path, "--save-state", path]
    assert run(module, "-e", "add", [1, 2, 3], *carry) == {"out": [12, 14, 17]}
    assert run(module, "-e", "drain", [2, 3], *carry) == {"out": [15, 12]}
    assert run(module, "-e", "drain", 1, *carry) == {"out": 11}
    assert "negative" in command("run", module, "-e", "add", -1, *carry, status=1)
    assert "limit" in command("run", module, "-e", "drain", 99, *carry, status=1)
    assert_same(dict(load(path)), {"state.total": np.float32(11), "calls": np.int32(4)})
    assert "not run" in command("run", module, "-e", "add", [4, -1, 1], *carry, status=1)
    assert_same(dict(load(path)), {"state.total": np.float32(15), "calls": np.int32(5)})


def test_the_state_is_saved_only_with_the_outputs(module):
    arguments = [COMMAND, "run", module, "-e", "add", "1", "--save-state", "s.npz"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and "No space left" in result.stderr
    assert not os.path.exists("s.npz")


def test_state_in_place_is_not_saved_after_a_failure(module, tmp_path):
    manifest, data = split_file(module)
    manifest |= {"sessions": False, "in_place": True, "entries": manifest["entries"][:1]}
    del manifest["entries"][0]["batch"]
    manifest["entries"][0]["steps"][0]["grid"] = [1]
    (tmp_path / "p.rota").write_bytes(join_file(manifest, data))
    assert "not saved" in command("run", "p.rota", [1, -1], "--save-state", "s.npz", status=1)
    assert not os.path.exists("s.npz")


def test_values_for_one_run(module):
    np.savez("p.npz", **{"layers/0/w": [3.0, 4.0]})
    given = ["--params", "p.npz", "--params", "gain=2", "--state", "total=1", "--state", "calls=3"]
    assert run(module, "-e", "peek", *given) == {"total": 1, "w": [3, 4]}
    assert run(module, "-e", "add", [1, 1], *given, "--save-state", "s.npz") == {"out": [5, 9]}
    assert np.load("s.npz")["calls"] == 5
    assert run(module, "-e", "add", 1) == {"out": 11}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run M -e peek --state totl=1", 4, 'no state is named "totl" (state: state.total, calls)'),
        ("run M -e peek --state calls=0.5", 4, 'state "calls": 0.5 is not a whole number'),
        ("run M -e peek --params gain=1 --params gain=2", 4, 'parameter "gain" is given twice'),
        ("run M -e peek --save-state s.json", 2, "ends in .safetensors or .npz"),
        ("run M -e peek --save-state absent/s.npz", 1, "cannot write absent/s.npz"),
        ("run M -e weigh [[1],[2]]", 4, 'input "w" (f32[n]) is missing'),
        ("run F --state s=1", 2, "needs a program that keeps state"),
        ("params F k=1 -o next.rota", 4, "has no parameters"),
        ("params M gain=1", 2, "-o is missing"),
        ("params M -o next.rota", 2, "give VALUES"),
        ("params M gain=1 -o absent/next.rota", 1, "cannot write"),
        ("params M 1 -o next.rota", 4, "an array has no name"),
        ("params absent.rota", 3, "absent.rota: cannot open"),
        ("bench M -e weigh --size m=1", 2, "as in n=9"),
        ("bench M -e weigh --size n=10", 4, "expected n from 1 to 9, got 10"),
        ("bench M -e add --size n=1", 2, "no size that varies"),
        ("bench M -e weigh [[1],[2]] [1] --size n=1", 2, "not both"),
    ],
)
def test_exit_codes(module, tmp_path, arguments, status, message):
    paths = {"M": module, "F": build(tmp_path, "", {"sources": [], "steps": []})}
    assert message in command(*(paths.get(word, word) for word in arguments.split()), status=status)
    assert not os.path.exists("next.rota")


def test_params_lists_and_replaces(module):
    assert command("params", module) == "gain: f32[]\nlayers.0.w: f32[2]\nspare: i8[]\n"
    shutil.copy(module, "p.rota")
    os.chmod("p.rota", 0o640)
    with open("p.rota", "rb") as reader:
        shown = command("params", "p.rota", "gain=3", "-o", "p.rota", env={"PATH": ""})
        assert shown == "Replaced 1 of 3 parameters.\n" and reader.read() == module.read_bytes()
    assert os.stat("p.rota").st_mode & 0o777 == 0o640 and os.listdir() == ["p.rota"]
    assert run("p.rota", "-e", "add", 1) == {"out": 16}
    np.save("w.npy", np.float32([5, 6]))
    forms = ["layers.0.w=w.npy", 'layers=[{"w": [5, 6]}]', '{"params": {"layers/0/w": [5, 6]}}']
    for form in forms:
        values = json.loads(command("params", "p.rota", form, "--json"))
        assert list(values.items()) == [("gain", 3), ("layers.0.w", [5, 6]), ("spare", 0)]
    command("params", module, "-o", "first.safetensors")
    command("params", "p.rota", "first.safetensors", "-o", "p.rota")
    assert Path("p.rota").read_bytes() == module.read_bytes()


def test_params_runs_none_of_the_programs_code(tmp_path):
    source = """
        #include <stdio.h>
        __attribute__((constructor)) static void mark(void) { fclose(fopen("ran", "w")); }
    """
    path = build(tmp_path / "c", source, {"params": ports(k="f32[]"), "steps": []})
    if os.path.exists("ran"):
        os.remove("ran")
    manifest, data = split_file(path)
    manifest["cpu"]["features"].append("avx9")
    (tmp_path / "other.rota").write_bytes(join_file(manifest, data))
    command("params", "other.rota", "k=1", "-o", "other.rota")
    command("params", path, "k=1", "-o", path)
    assert not os.path.exists("ran")
    command("run", path)
    assert os.path.exists("ran")


def test_inspect(module):
    top, *entries = command("inspect", module).split("\nentry ")
    for line in ("parameter  layers.0.w: f32[2]", "state      calls: i32[]", "sessions   each"):
        assert line in top
    assert "parameters 3, 13 bytes" in top and "prepared   1, 4 bytes" in top
    expected = {
        "add": ["batch    1, 4", "state    written", "variants 2", "steps    1, at 1 row\n"],
        "peek": ["state    only read", "steps    2\n"],
        "weigh": ["x: f32[2,n]", "n up to 9, compiled at 3, 9", "not used", "at 1 row, n = 9"],
        "drain": ["at most 50 steps", "begin    1\n    copy", "kernel drain"],
    }
    assert [text.split()[0] for text in entries] == list(expected)
    for text, lines in zip(entries, expected.values(), strict=True):
        assert [line for line in lines if line not in text] == []


def test_bench(module):
    def bench(*arguments):
        return json.loads(command("bench", module, *arguments, "-n", 5, "-s", 0.01, "--json"))

    assert bench("-e", "weigh")["sizes"] == {"n": 9}
    assert bench("-e", "weigh", [[1], [2]], [3])["sizes"] == {"n": 1}
    found = bench("-e", "weigh", "--size", "n=4")
    assert found["sizes"] == {"n": 4} and [step["name"] for step in found["steps"]] == ["weigh"]
    assert bench("-e", "drain", 7, "--state", "total=0")["request_steps"] == 7
    assert "zeros, at n = 9" in command("bench", module, "-e", "weigh", "-s", 0.01)


def test_an_exported_module_gives_what_jax_does():
    def layer(params, x):
        return jnp.tanh(x @ params["Dense_0"]["kernel"]).max(0)

    old, new = ({"Dense_0": {"kernel": normal(16, 32, seed=seed)}} for seed in (0, 1))
    x = normal(5, 16)
    rota.export(layer, x, params=old, shapes=["n, _"], sizes={"n": 8}, path="p.rota")
    np.save("x.npy", x[:3])
    safetensors.numpy.save_file(
        {"params/Dense_0/kernel": new["Dense_0"]["kernel"]}, "w.safetensors"
    )
    command("params", "p.rota", "w.safetensors", "-o", "next.rota")
    for form in (["next.rota"], ["p.rota", "--params", "w.safetensors"]):
        assert_same(np.float32(run(*form, "x.npy")["out"]), layer(new, x[:3]), 1e-5)
