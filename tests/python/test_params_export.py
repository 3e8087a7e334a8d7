"""Export with params=: they are stored once, never folded, and prepared where that pays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, normal, split_file, steps_of
from rota import Entry


def others(params):
    def other(leaf):
        return normal(*np.shape(leaf), dtype=jnp.asarray(leaf).dtype, seed=7)

    return jax.tree.map(other, params)


def assert_follows_its_params(path, fn, params, *args):
    program = rota.load(path)
    assert_same(program(*args), jax.jit(fn)(params, *args), 1e-4)
    program.set_params(others(params))
    assert_same(program(*args), jax.jit(fn)(others(params), *args), 1e-4)


def prepared(path):
    return [each["type"] for each in split_file(path)[0].get("prepare", {}).get("outputs", [])]


PARAMS = {"w": normal(96, 64), "stack": normal(2, 64, 64), "b": normal(96), "gain": 0.5}

VIEWS = {
    "plain": lambda p, x: p["w"] @ x + p["b"],
    "transposed": lambda p, x: jax.nn.relu(x @ jnp.asarray(p["w"]).T + p["b"]) * p["gain"],
    "sliced": lambda p, x: x @ p["stack"][1].T @ p["w"][32:],
    "reshaped": lambda p, x: jnp.einsum("d,hkd->hk", x, p["w"].reshape(4, 24, 64)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_of_a_parameter_goes_to_matmul_as_it_is(export, name):
    path = export(VIEWS[name], normal(64), params=PARAMS)
    matmuls = [step for step in steps_of(path) if step["op"] == "matmul"]
    ids = {param["id"] for param in split_file(path)[0]["params"]}
    assert matmuls and all(step["b"]["buffer"] in ids for step in matmuls)
    assert prepared(path) == []
    assert_follows_its_params(path, VIEWS[name], PARAMS, normal(64))


def in_a_loop(p, x):
    w = p["stack"][0].T
    return lax.fori_loop(0, 3, lambda _, h: jnp.tanh(h @ w / 8), x)


def until_small(p, x):
    return x * lax.while_loop(lambda v: abs(v) > 0.1, lambda v: v / 2, p["gain"])


DERIVED = {
    "joined": (lambda p, x: x @ jnp.concatenate([p["w"], p["stack"][0]]).T, ["f32[160,64]"]),
    "normed": (lambda p, x: (p["w"] / jnp.linalg.norm(p["w"], axis=0)) @ x, ["f32[96,64]"]),
    "with a constant": (lambda p, x: (p["w"] * normal(96, 64, seed=3)) @ x, ["f32[96,64]"]),
    "inverted": (
        lambda p, x: jnp.linalg.inv(p["w"] @ p["w"].T + 9 * jnp.eye(96))[:, :64] @ x,
        ["f32[96,96]"],
    ),
    "transposed for a loop": (in_a_loop, ["f32[64,64]"]),
    "only parameters": (lambda p, x: (p["gain"] ** 2, p["b"], p["w"].T), ["f32[]", "f32[64,96]"]),
    "spread wide": (lambda p, x: jnp.sin(jnp.outer(p["b"], p["w"]))[:, :64] @ x, []),
    "a loop that may not end": (until_small, []),
}


@pytest.mark.parametrize("name", DERIVED)
def test_what_depends_on_parameters_alone_is_prepared_if_it_pays(export, name):
    fn, expected = DERIVED[name]
    path = export(fn, normal(64), params=PARAMS)
    assert prepared(path) == expected
    assert_follows_its_params(path, fn, PARAMS, normal(64))


def test_entries_and_variants_share_one_copy_and_what_is_prepared(export_module):
    def layer(p, x):
        return x @ (p["w"] * p["gain"]).T

    params = {"w": normal(600, 64), "twin": normal(600, 64), "zeros": np.zeros(3), "gain": 2}
    entries = {
        "one": Entry(layer, normal(64), batch=(3,)),
        "many": Entry(layer, normal(2, 64), shapes=["n, _"], sizes={"n": (2, 5)}),
    }
    path = export_module(entries, params=params)
    assert prepared(path) == ["f32[600,64]"]
    assert path.stat().st_size < 2.05 * params["w"].nbytes
    program = rota.load(path)
    program.set_params({"twin": np.zeros((600, 64)), "gain": 3})
    assert_same(program["many"](normal(4, 64)), layer({**params, "gain": 3}, normal(4, 64)), 1e-5)


def test_parameters_of_any_type(export):
    def fn(p, x):
        noise = jax.random.uniform(jax.random.split(p["key"])[1], x.shape)
        return (
            jnp.where(p["on"], x @ p["small"].astype(x.dtype), noise) + p["half"] + p["none"].sum()
        )

    params = {
        "key": jax.random.key(0),
        "on": np.array([True, False] * 4),
        "small": jnp.asarray(normal(8, 8, dtype=np.int8) % 8, jnp.int4),
        "half": jnp.bfloat16(1.5),
        "none": np.zeros((0, 2), np.float32),
    }
    program = rota.load(export(fn, normal(8), params=params, check=True))
    program.set_params({"key": jax.random.key(5)})
    assert_same(program(normal(8)), fn({**params, "key": jax.random.key(5)}, normal(8)), 1e-6)


def test_a_lone_array_is_named_params(export):
    path = export(jnp.multiply, 1.0, params=normal(3))
    assert [param["name"] for param in split_file(path)[0]["params"]] == ["params"]
    assert_follows_its_params(path, jnp.multiply, normal(3), 2.0)


def test_iterative_and_frames_programs_take_parameters(tmp_path):
    def step(p, x):
        return x * p["rate"] ** 2, x, x < p["floor"]

    path, params = tmp_path / "f.rota", {"rate": 0.5, "floor": 1.0}
    rota.export_iterative(
        lambda p, x: x + p["floor"], step, 7.0, params=params, batch=(2,), path=path
    )
    program = rota.load(path)
    assert program(7.0) == 0.5
    program.set_params({"floor": 9.0})
    assert program(7.0) == 4

    def advance(p, state, by):
        return state + by * p["rate"]

    def part(p, state, index):
        return state + index * jnp.exp2(p["floor"])

    rota.export_frames(advance, part, 0.0, 1.0, 3, params=params, path=path)
    program = rota.load(path)
    program.set_params({"floor": 2.0})
    assert program(2.0).tolist() == [1, 5, 9]
