"""Large arrays that calls write in part: how export finds them, and what they cost."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import rota
from helpers import assert_same, normal, split_file
from rota._manifest import objects_in

SHAPE = (4, 64, 64)  # of f32: the least that is a cache


def definitions(path):
    return {
        (d["name"], d.get("rows", 0)): d for d in split_file(path)[0]["entries"] if "steps" in d
    }


def users(definition, buffer):
    """The ops that touch the buffer."""
    steps = (item for item in objects_in(definition) if "op" in item)
    return {
        step["op"]
        for step in steps
        if step["op"] not in ("while", "conditional", "call")
        and any(item.get("buffer") == buffer for item in objects_in(step))
    }


def in_a_loop(c, i, x):
    return lax.fori_loop(0, 3, lambda n, c: c.at[n, i].set(x[0, 0] * n), c)


UPDATES = {
    "slice": lambda c, i, x: lax.dynamic_update_slice(c, x, (i, 2 * i, i - 3)),
    "fixed slice": lambda c, i, x: lax.dynamic_update_slice_in_dim(c, x, 5, 1),
    "unsigned": lambda c, i, x: lax.dynamic_update_slice_in_dim(c, x, i.astype("u4"), 1),
    "short index": lambda c, i, x: lax.dynamic_update_slice_in_dim(c, x, i.astype("i1"), 1),
    "index": lambda c, i, x: c.at[i].set(x[0, :1]),
    "inner index": lambda c, i, x: c.at[:, i].set(x[:, 0]),
    "last index": lambda c, i, x: c.at[1:3, :, i].set(x[0]),
    "fixed index": lambda c, i, x: c.at[2, 7].set(x[0, 0]),
    "positions": lambda c, i, x: c.at[:, i + jnp.arange(2)].set(x),
    "fixed positions": lambda c, i, x: c.at[:, np.array([9, 3])].set(x),
    "pairs": lambda c, i, x: c.at[jnp.arange(4)[:, None], i + jnp.arange(2)].set(x),
    "clipped": lambda c, i, x: c.at[:, i].set(x[:, 1], mode="clip"),
    "each head": lambda c, i, x: jax.vmap(partial(lax.dynamic_update_slice_in_dim, axis=0))(
        c, x, i + jnp.arange(4)
    ),
    "twice": lambda c, i, x: c.at[0, i].set(x[0, 0]).at[:, i + 1].set(x[:, 1]),
    "loop": in_a_loop,
}
OTHERS = {
    "added": lambda c, i, x: c.at[:, i].add(x[:, 0]),
    "from itself": lambda c, i, x: lax.dynamic_update_slice_in_dim(c, c[:, 1:9] + x[0, 0], i, 1),
    "branch": lambda c, i, x: lax.cond(i > 2, lambda: c.at[:, i].set(x[:, 0]), lambda: c),
    "emptied": lambda c, i, x: (
        lax.cond(i == 1, lambda: jnp.zeros_like(c), lambda: c).at[:, i].set(x[:, 0])
    ),
}


def test_updates_of_every_form_match_jax_alone_and_in_a_batch(export):
    forms = UPDATES | OTHERS

    def update(caches, i, x):
        return {name: form(caches[name], i, x) for name, form in forms.items()}, i

    empty = {name: np.zeros(SHAPE, "f4") for name in forms}
    path = export(update, np.int32(0), normal(4, 2, 64), state=empty, sessions=True, batch=(1, 4))
    for definition in definitions(path).values():
        ids = {name: f"s{index}" for index, name in enumerate(sorted(forms))}
        assert [name for name in UPDATES if users(definition, ids[name]) != {"update"}] == []

    program, reference = rota.load(path), jax.jit(update)
    sessions, expected = [program.session() for _ in range(4)], [empty] * 4
    rounds = [[0, 3, 62], [63, 64, -1, -70], [1], [2**31 - 1, -(2**31), 1], [7, 2, 200, 5]]
    for seed, indices in enumerate(rounds):
        i, x = np.int32(indices), normal(len(indices), 4, 2, 64, seed=seed)
        program.map(i, x, sessions=sessions[: len(i)])
        for row in range(len(i)):
            expected[row] = reference(expected[row], i[row], x[row])[0]
        for session, state in zip(sessions, expected, strict=True):
            assert_same(session.state, state)


def test_zeros_that_become_a_member_are_made_by_a_step(tmp_path):
    def begin(x, n):
        zeros = jnp.zeros(SHAPE)
        return [
            zeros,
            zeros,
            np.zeros(SHAPE, "f4"),
            lax.dynamic_update_slice_in_dim(np.zeros(SHAPE, "f4"), x, 0, 1),
            lax.fori_loop(0, n, lambda i, c: c.at[:, i].set(x[:, 0] + i), zeros),
            jnp.pad(x, ((0, 0), (3, 59), (0, 0))),
            jnp.concatenate([x, jnp.zeros((4, 60, 64)), x], 1),
            jnp.zeros((2, *SHAPE), jnp.bfloat16).at[1, :, :2].set(x.astype(jnp.bfloat16)),
            -np.zeros(SHAPE, "f4"),
        ]

    def step(member):
        return member, member, True

    path, x = tmp_path / "zeros.rota", normal(4, 2, 64)
    rota.export_iterative(begin, step, x, np.int32(5), path=path, max_steps=1, check=False)
    found = [users(definitions(path)["begin", 0], f"s{index}") for index in range(8)]
    assert found == [{"zeros"}] * 3 + [{"zeros", "update"}] * 5
    assert path.stat().st_size < 2 * 4 * np.prod(SHAPE)  # only the last is stored
    program = rota.load(path)
    for n in (9, 2):
        ours = program(x, np.int32(n))
        assert_same(ours, jax.jit(begin)(x, n))
        assert np.signbit(ours[-1]).all()
