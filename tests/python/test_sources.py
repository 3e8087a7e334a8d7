"""The user's lines in a program, in the commands that show it, and in errors."""

import json
import os
import re
import subprocess
import sys
import sysconfig

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from jax import lax

import rota
from helpers import ROOT, command, join_file, normal, split_file
from marked_lines import line_of

WEIGHT = normal(128, 128) / 11


def bench(path, *arguments):
    return json.loads(command("bench", path, "-n", 3, "-s", 0.01, "--json", *arguments))


def sources_by_op(path):
    """Each op's lines and scopes."""
    found = {}
    for step in bench(path)["steps"]:
        places = ((f"{s['file']}:{s['line']}", s.get("scope", "")) for s in step["sources"])
        found.setdefault(step["op"], set()).update(places)
    return found


@jax.jit
def layer(x):
    with jax.named_scope("dense"):
        y = x @ WEIGHT  # product
    return jnp.tanh(y)  # squash


def network(x):
    with jax.named_scope("policy"):
        y = layer(x)
    y, _ = lax.scan(lambda carry, _: (jnp.sin(carry)[::-1], None), y, length=9)  # loop
    y = jax.nn.softmax(y)  # softmax
    y = y / jnp.linalg.norm(y, axis=-1, keepdims=True)  # norm
    return jnp.sort(y)  # sort


@pytest.mark.parametrize(
    "options", [{}, {"batch": (4,)}, {"shapes": ["n, _"], "sizes": {"n": 64}}], ids=str
)
def test_steps_have_their_lines_and_scopes(export, options):
    path = export(network, normal(64, 128), **options)
    found = sources_by_op(path)
    assert found["matmul"] == {(line_of(layer, "product"), "policy/dense")}
    assert found["sort"] == {(line_of(network, "sort"), "")}
    everything = set().union(*found.values())
    assert (line_of(layer, "squash"), "policy") in everything
    assert {(line_of(network, mark), "") for mark in ("loop", "softmax", "norm")} <= everything
    assert {scope for _, scope in everything} == {"", "policy", "policy/dense"}


def test_a_gradient_has_the_lines_that_it_differentiates(export):
    def loss(x):
        with jax.named_scope("cost"):
            return jnp.sum(layer(x) ** 2)

    steps = bench(export(jax.grad(loss), normal(64, 128)))["steps"]
    products = [step["sources"][0] for step in steps if step["op"] == "matmul"]
    assert [(f"{s['file']}:{s['line']}", s["scope"], s["operation"]) for s in products] == [
        (line_of(layer, "product"), "cost/dense", "dot_general under autodiff")
    ] * 2


def test_a_librarys_step_has_the_users_line_and_its_own(export):
    model, x = nn.Dense(128, name="head"), normal(64, 128)
    params = model.init(jax.random.key(0), x)

    def fn(x):
        return model.apply(params, x)  # here

    (source,) = bench(export(fn, x))["steps"][0]["sources"]
    assert (f"{source['file']}:{source['line']}", source["scope"]) == (line_of(fn), "head")
    assert source["library"]["file"] == "flax/linen/linear.py"
    # With no line of the user's, it is the library's, and not that which called export.
    (source,) = bench(export(model.apply, x, params=params))["steps"][0]["sources"]
    assert source["file"] == "flax/linen/linear.py"


def test_a_fusion_names_its_likeliest_line_first(export):
    def fn(x):
        y = x + 1  # add
        y = jnp.log(y)  # log
        return y * x  # multiply

    (step,) = bench(export(fn, normal(100_000)))["steps"]
    lines = [f"{s['file']}:{s['line']}" for s in step["sources"]]
    assert lines == [line_of(fn, mark) for mark in ("log", "add", "multiply")]
    assert step["outputs"] == ["f32[100000]"]


def test_bench_sums_by_line_and_by_scope(export):
    path = export(lambda x: network(network(x)), normal(64, 128))
    found = bench(path)
    lines = {f"{each['file']}:{each['line']}": each["ns"] for each in found["lines"]}
    products = [step["ns"] for step in found["steps"] if step["op"] == "matmul"]
    assert len(products) == 2 and len(lines) == len(found["lines"])
    assert lines[line_of(layer, "product")] == pytest.approx(sum(products), rel=1e-6)
    scopes = {each["scope"]: each["ns"] for each in found["scopes"]}
    assert scopes["policy/dense"] == pytest.approx(sum(products), rel=1e-6)
    for text in (command("bench", path, "-s", 0.01), command("inspect", path, "--all")):
        shapes = "f32[64,128], f32[128,128] -> f32[64,128]"
        assert f"{shapes}  {line_of(layer, 'product')} in policy/dense" in text
        assert not re.search(r"_fusion|wrapped_|\w\.\d+ +f32", text)


def test_inspect_fits_a_screen_unless_asked_for_all(export):
    def fn(params, xs):
        x = sum(xs)
        for weight in params:
            x = jnp.tanh(x @ weight)  # here
        return [x * index for index in range(30)]

    params = [normal(128, 128, seed=seed) for seed in range(40)]
    path = export(fn, [normal(16, 128)] * 50, params=params, batch=(1, 2))
    summary, everything = command("inspect", path), command("inspect", path, "--all")
    assert len(summary.splitlines()) <= 40 < 200 < len(everything.splitlines())
    assert all(words in summary for words in ("40 matmul", line_of(fn), "--all", "main@2"))
    assert "xs.49: f32[16,128]" in everything and everything.count("matmul") == 3 * 40


PLANT = """
import equinox as eqx, jax, jax.numpy as jnp
def step(x):
    y = eqx.error_if(eqx.nn.Lambda(jnp.sin)(x), x[0] > 9, "too fast")
    return jax.lax.cond(x[1] > 9, lambda: jax.pure_callback(abs, y, y), lambda: jnp.sqrt(y))
"""
EXPORT = """
import numpy as np, rota
from robot.plant import step
rota.export(step, np.ones(2, np.float32), path="f.rota", check=False, cpu=["x86-64-v2", "wasm"])
"""


def test_a_program_has_no_absolute_path_and_is_the_same_from_anywhere(tmp_path):
    files = []
    for home in (tmp_path / "one", tmp_path / "an other" / "é"):
        (home / "robot").mkdir(parents=True)
        (home / "robot" / "__init__.py").touch()
        (home / "robot" / "plant.py").write_text(PLANT)
        (home / "make.py").write_text(EXPORT)
        subprocess.run([sys.executable, home / "make.py"], cwd=home, check=True, timeout=300)
        files.append((home / "f.rota").read_bytes())
    assert files[0] == files[1] and b'"robot/plant.py:4: too fast"' in files[0]
    assert b"Python callback), at robot/plant.py:5" in files[0]
    for place in (tmp_path, ROOT, sys.prefix, sysconfig.get_path("stdlib"), "site-packages"):
        assert os.fsencode(place) not in files[0]
    assert not re.search(rb'"/', files[0][: files[0].index(b"\0", 64)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table, step: table["rows"].pop(), "6 to a row"),
        (lambda table, step: table["names"].pop(), 'indices of "names"'),
        (lambda table, step: table["rows"].__setitem__(1, -1), "must hold lines"),
        (lambda table, step: table["names"].append(3), "must hold strings"),
        (lambda table, step: step.update(source=len(table["rows"]) // 6), "must be a row"),
        (lambda table, step: step.update(source=[0, "0"]), "must be a row"),
        (lambda table, step: step.update(shares=[1] * 99), "a number for each"),
    ],
)
def test_a_wrong_table_is_refused(small_program, change, message):
    manifest, data = split_file(small_program)
    change(manifest["sources"], manifest["entries"][0]["steps"][0])
    with pytest.raises(rota.LoadError, match=message):
        rota.load(join_file(manifest, data))


@pytest.fixture(scope="module")
def small_program(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "f.rota"
    rota.export(lambda x: jnp.tanh(x) + 1, normal(3), path=path, check=False)
    return path


def test_error_if_keeps_its_message(export):
    def fn(count, x):
        return count + 1, eqx.error_if(x, x < 0, 'a "mass" is 100% négative')  # here

    path = export(fn, np.ones(3, np.float32), state=0, check=True)
    program = rota.load(path)
    with pytest.raises(rota.CallError) as raised:
        program([1, -1, 1])
    assert str(raised.value) == f'{line_of(fn)}: a "mass" is 100% négative'
    assert (program([1, 2, 3]).tolist(), program.state) == ([1, 2, 3], 1)
    assert str(raised.value) in command("run", path, "[1, -1, 1]", status=1)


def choosing(x, index):
    return eqx.branched_error_if(x, x < 0, index, ["first", "second", "third"])  # here


@pytest.mark.parametrize("dtype", [np.int32, np.int8])
def test_an_index_picks_the_message(load, dtype):
    program = load(choosing, np.float32(1), dtype(0))
    for index, message in [(0, "first"), (1, "second"), (-1, "third"), (3, "an error whose index")]:
        with pytest.raises(rota.CallError, match=f"^{line_of(choosing)}: {message}"):
            program(-1, index)
    assert program(2, 1) == 2


def test_each_request_of_a_batch_gets_its_own_message(load):
    program = load(choosing, np.float32(1), np.int32(0), batch=(4,))
    with pytest.raises(rota.MapError) as raised:
        program.map(np.float32([-1, 1, -1, 5]), np.int32([0, 2, 1, 2]))
    assert {index: str(error).split()[-1] for index, error in raised.value.failures.items()} == {
        0: "first",
        2: "second",
    }


def test_the_message_survives_vmap_grad_a_loop_and_padding(load):
    def one(x):
        def turn(_, y):
            return eqx.error_if(y * 2, y > 50, "it diverged")  # here

        return lax.fori_loop(0, 4, turn, x)

    program = load(jax.vmap(jax.value_and_grad(one)), normal(8), shapes=["n"], sizes={"n": 8})
    assert program([1, 2])[0].tolist() == [16, 32]
    with pytest.raises(rota.CallError, match=f"^{line_of(one)}: it diverged$"):
        program([1, 2, 30])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_optimistix_fails_with_its_own_message(load):
    def root(c):
        solver = optimistix.Newton(1e-5, 1e-5)
        return optimistix.root_find(lambda x, _: x * x - c, solver, 0.7, max_steps=9).value  # here

    program = load(root, np.float32(2))
    assert program(4) == pytest.approx(2)
    with pytest.raises(rota.CallError) as raised:
        program(-1)
    expected = optimistix.RESULTS[optimistix.RESULTS.nonlinear_max_steps_reached]
    assert str(raised.value) == f"{line_of(root)}: {expected}"
