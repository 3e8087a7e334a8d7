"""Several entries over one copy of the weights and one state."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, normal, split_file
from rota import Entry
from rota._jax import forwarding
from rota._jax.lowering import Function

GAINS = {"kp": 2.0, "cell": {"w": normal(11, 8), "b": normal(8)}}
INITIAL = {"h": np.zeros(8, np.float32), "goal": np.zeros(3, np.float32), "age": 0.0}


def step(params, state, obs):
    cell = params["cell"]
    h = jnp.tanh(jnp.concatenate([state["h"], state["goal"] - obs]) @ cell["w"] + cell["b"])
    return {**state, "h": h, "age": state["age"] + 1}, params["kp"] * h[:2]


def set_goal(params, state, goal):
    return {**state, "goal": goal}, None


def reset(params, state):
    return {**state, "h": jnp.zeros(8), "age": 0}, None


@jax.jit
def distance(params, state, obs):
    return state, params["kp"] * jnp.linalg.norm(state["goal"] - obs)


def policy(**options):
    return {
        "step": Entry(step, normal(3), **options),
        "set_goal": Entry(set_goal, goal=normal(3)),
        "reset": reset,
        "distance": Entry(distance, normal(3), batch=(4,)),
    }


CALLS = [
    (set_goal, normal(3, seed=1)),
    (step, normal(3, seed=2)),
    (distance, normal(3, seed=3)),
    (step, normal(3, seed=4)),
    (reset,),
    (step, normal(3, seed=5)),
]


def follow(callee, calls):
    """Makes the calls, and the same in JAX."""
    state = INITIAL
    for fn, *args in calls:
        state, expected = jax.jit(fn)(GAINS, state, *args)
        assert_same(callee[fn.__name__](*args), expected, 1e-5)
    assert_same(callee.state, jax.tree.map(np.float32, state), 1e-5)


def test_entries_share_the_parameters_and_the_state(export_module):
    path = export_module(policy(), params=GAINS, state=INITIAL, place="pin")
    program = rota.load(path)
    assert program.entries == ("step", "set_goal", "reset", "distance")
    follow(program, CALLS)
    stacks = normal(6, 3)
    expected = jax.vmap(lambda obs: distance(GAINS, program.state, obs)[1])(stacks)
    assert_same(program["distance"].map(stacks), expected, 1e-5)
    manifest, _ = split_file(path)
    assert [param["name"] for param in manifest["params"]] == ["cell.b", "cell.w", "kp"]
    assert manifest["place"] == "pin"


@pytest.mark.parametrize("invariant", [False, True])
def test_sessions_are_apart_and_share_a_batch(export_module, invariant):
    entries = policy(batch=(3,), invariant=invariant)
    program = rota.load(export_module(entries, params=GAINS, state=INITIAL, sessions=True))
    with program.session() as first, program.session() as second:
        follow(first, CALLS)
        follow(second, CALLS[1:4])
    assert not program.state["h"].any()


def test_a_function_takes_sessions_and_a_batch(export):
    options = {"state": 0, "sessions": True, "batch": (2,), "place": "pin", "check": True}
    program = rota.load(export(lambda total, x: (total + x, total), 1, **options))
    with program.session() as one:
        assert [one(2), one(3), program(7), one(0)] == [0, 2, 0, 5]


def test_a_reader_batches_though_a_loop_hands_its_state_through(export):
    def settle(state, x):
        def turn(carry):
            return carry[0], carry[1] * state["rate"] + 0 * carry[0]["table"][0]

        state, x = lax.while_loop(lambda carry: carry[1] > 1, turn, (state, x))
        return state, x + state["table"].sum()

    state = {"rate": 0.5, "table": normal(5), "key": jax.random.key(1)}
    program = rota.load(export(settle, 9.0, state=state, batch=(1, 3), check=True))
    expected = np.float32([0.5625, 0.625, 1]) + normal(5).sum()
    assert_same(program.map([9.0, 5.0, 2.0]), expected, 1e-6)
    assert program["main"].kind == "function"


HANDED_THROUGH = {
    "jit": (lambda s, x: jax.jit(lambda a, b: (jax.jit(jnp.asarray)(a), a * b))(s, x)[0], True),
    "copy": (lambda s, x: lax.stop_gradient(jnp.array(s, np.float32)), True),
    "checkpoint": (lambda s, x: jax.checkpoint(lambda a: (a, jnp.sin(a)))(s)[0], True),
    "cond": (lambda s, x: lax.cond(x > 0, lambda a: a, lambda a: jnp.copy(a), s), True),
    "scan": (lambda s, x: lax.scan(lambda c, _: (jnp.copy(c), c * x), s, length=3)[0], True),
    "while": (
        lambda s, x: lax.while_loop(lambda c: c[0] < x, lambda c: (c[0] + x, c[1].copy()), (x, s))[
            1
        ],
        True,
    ),
    "sum": (lambda s, x: lax.scan(lambda c, y: (c + y * x, c), s, jnp.ones(3))[0], False),
    "one branch": (lambda s, x: lax.cond(x > 0, lambda a, b: a, lambda a, b: b, s, x), False),
    "swap": (lambda s, x: lax.fori_loop(0, 3, lambda _, c: c[::-1], (s, x))[0], False),
    "rounding": (lambda s, x: s.astype(jnp.bfloat16).astype(s.dtype), False),
    "another": (lambda s, x: jax.jit(lambda a, b: b)(s, x), False),
}


@pytest.mark.parametrize("name", HANDED_THROUGH)
def test_state_that_is_only_handed_through_is_found(name):
    fn, is_unchanged = HANDED_THROUGH[name]
    (origin,) = forwarding.origins(jax.make_jaxpr(fn)(1.0, 2.0).jaxpr)
    assert (origin == 0) == is_unchanged


def test_pieces_of_state_may_trade_places(export_module):
    entries = {"shift": lambda s: ((s[1], s[2], s[2]), s[0]), "none": lambda s: (s, None)}
    program = rota.load(export_module(entries, state=(1, 2, 3)))
    assert [program["shift"](), program["none"](), program["shift"]()] == [1, None, 2]
    assert program.state == (3, 3, 3)


def test_closed_over_weights_are_stored_once_however_entries_see_them(export_module):
    in_numpy = normal(300, 64)
    table = jnp.asarray(in_numpy)
    entries = {
        "numpy": Entry(lambda x: x @ in_numpy.T, normal(64)),
        "embed": Entry(lambda ids: table[ids], np.int32([3, 1])),
        "unembed": Entry(lambda x: x @ table.T, normal(64), batch=(1, 4)),
        "first": Entry(lambda x: table[:100] @ x, normal(64)),
    }
    path = export_module(entries)
    assert path.stat().st_size < 1.15 * table.nbytes
    assert_same(rota.load(path)["unembed"](normal(64, seed=1)), table @ normal(64, seed=1), 1e-5)


def begin_count(params, state, turns):
    return {**state, "begun": state["begun"] + 1}, {"left": turns, "sum": 0}


def count(params, state, member):
    member = {"left": member["left"] - 1, "sum": member["sum"] + params * state["begun"]}
    return {**state, "steps": state["steps"] + 1}, (member, member["sum"], member["left"] == 0)


@pytest.mark.parametrize("invariant", [False, True])
def test_an_iterative_entry_changes_its_session(export_module, invariant):
    entry = Entry(begin_count, 3, step=count, batch=(1, 3), invariant=invariant, max_steps=9)
    path = export_module(
        {"count": entry}, params=0.5, state={"begun": 0, "steps": 0}, sessions=True
    )
    with rota.load(path).session() as one:
        assert [one["count"](4), one["count"](3)] == [2, 3]
        with pytest.raises(rota.StepLimitError):
            one["count"](10)
        assert one.state == {"begun": 2, "steps": 7}


def test_an_iterative_entry_reads_the_shared_state(export_module):
    def halve(floor, x):
        return floor, (x / 2, x / 2, x / 2 < floor)

    entries = {
        "halve": Entry(lambda floor, x: (floor, x + floor), 9.0, step=halve, batch=(2,)),
        "set": Entry(lambda _, floor: (floor, None), 1.0),
    }
    program = rota.load(export_module(entries, state=1.0))
    assert program["halve"](7.0) == 0.5
    program["set"](3.0)
    assert program["halve"].map([7.0, 1.0, 21.0]).tolist() == [2.5, 2, 1.5]


def test_the_self_check_names_the_entry_and_sees_the_state(export_module, monkeypatch):
    lower = Function._lower
    monkeypatch.setattr(Function, "_lower", lambda *a: lower(*a).replace("o.sine", "o.cosine"))
    entries = {"a": lambda s: (s + 1, s), "b": Entry(lambda s: (jnp.sin(s), s), batch=(2,))}
    with pytest.raises(rota.ExportError, match=r'entry "b": "state" differs from JAX'):
        export_module(entries, state=0.3, sessions=True)


def bump(state):
    return state + 1, None


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        *(({bad: bump}, {}, "cannot name an entry") for bad in ("", "a.b", "a@4", "a/b", "é", 3)),
        ({"x" * 64: bump}, {}, "past the limit of 63"),
        ({}, {}, "expected a dict of entries"),
        ([bump], {}, "expected a dict of entries"),
        ({"a": (bump, 1)}, {}, 'entry "a" must be a rota.Entry'),
        ({"a": Entry(3)}, {}, 'entry "a": expected a function'),
        ({"a": Entry(bump, batch=(2,))}, {}, 'entry "a": batch= cannot go with state='),
        ({"a": Entry(bump, max_steps=3)}, {}, "max_steps= goes with step="),
        ({"a": Entry(bump, bacth=(2,))}, {}, "bacth= is neither an option nor an argument"),
        ({"a": Entry(bump, sessions=True)}, {}, "sessions=, give it to rota.export_module"),
        (
            {"a": Entry(lambda state, params, x: x, 1.0, params=2.0)},
            {},
            "params=, give it to rota.export_module",
        ),
        ({"a": bump}, {"params": 1.0}, 'entry "a": JAX cannot trace fn(params, state): TypeError'),
        ({"a": bump}, {"state": None, "sessions": True}, "goes with state="),
        ({"a": lambda s: s}, {}, "must return a pair"),
        ({"a": lambda s: (0.5, None)}, {}, "goes in as i32[], and comes back as f32[]"),
        ({"a": lambda s: ("x", None)}, {}, "the state that the function returns holds 'x'"),
        (
            {"a": Entry(lambda s: (s, 1), step=lambda s, m: (m, m, True))},
            {},
            "(member, output, done)",
        ),
        (
            {"a": Entry(lambda s: (s + 1, 1), step=lambda s, m: (s, (m, m, True)))},
            {},
            "an iterative entry cannot change state=",
        ),
        ({"a": bump}, {"params": {"f": jnp.tanh}}, "equinox.partition"),
        ({"a": bump}, {"params": jax.ShapeDtypeStruct((), "f")}, "params= needs values"),
    ],
)
def test_mistakes_are_named(export_module, tmp_path, entries, options, message):
    with pytest.raises(rota.ExportError, match=re.escape(message)):
        export_module(entries, **{"state": 0, **options})
    assert not list(tmp_path.iterdir())


def test_keyword_examples_are_inputs_in_the_functions_order(load):
    def fn(x, scale, path, *, shift=0.0, unused=5):
        return x * scale + shift - path

    program = load(fn, normal(2), shift=1.0, scale=2.0, kwargs={"path": 0.0}, check=True)
    assert [port.name for port in program.inputs] == ["x", "scale", "path", "shift"]
    assert program([1, 2], 3, 4, shift=5).tolist() == [4, 7]
    for kwargs, message in [({"x": 1.0}, "given twice"), ({"scale": 1}, "both"), ([1], "a dict")]:
        with pytest.raises(rota.ExportError, match=message):
            load(fn, 1.0, scale=2.0, kwargs=kwargs)


@functools.partial(jax.jit, static_argnums=1, static_argnames=("mode",))
def power(x, times, y=0.0, *, mode="plain"):
    for _ in range(times):
        x = x * x
    return {"plain": x, "negated": -x}[mode] + y


def test_static_examples_are_fixed_and_are_no_ports(load):
    program = load(power, 1.0, 2, 0.0, mode="negated", check=True)
    assert [port.name for port in program.inputs] == ["x", "y"]
    assert [program(2.0, 2, 1.0, mode="negated"), program(2.0, 1.0)] == [-15, -15]
    with pytest.raises(rota.InputError, match=r'"times".*expected 2, got 3'):
        program(2.0, 3, 1.0)
    assert load(functools.partial(power, 3.0), 1, 0.0)(0.5) == 9.5
    assert load(power, 2, params=2.0)() == 16


def test_jit_keeps_a_program_for_each_static_value(monkeypatch):
    exports = []
    lower = Function._lower
    monkeypatch.setattr(Function, "_lower", lambda *args: exports.append(1) or lower(*args))

    @functools.partial(rota.jit, static_argnames="axes", check=False)
    def total(x, axes):
        return x.sum(axes)

    x = normal(2, 3)
    for _ in range(2):
        assert_same(total(x, 0), x.sum(0), 1e-6)
        assert_same(total(x, (0, 1)), x.sum(), 1e-6)
        assert_same(total(x, axes=1), x.sum(1), 1e-6)
    assert len(exports) == 3
    assert rota.jit(power, check=False)(3.0, 1, mode="negated") == -9
    assert rota.jit(static_argnums=-1, check=False)(lambda x, by: x * by)(2, 1.5) == 3
    assert jax.grad(lambda v: total(v, None))(x).tolist() == [[1] * 3] * 2
    with pytest.raises(rota.InputError, match="must be hashable"):
        total(x, [0])


@pytest.mark.parametrize(
    "options", [{"static_argnums": 2}, {"static_argnums": "x"}, {"static_argnames": ["z"]}]
)
def test_jit_refuses_static_arguments_that_the_function_lacks(options):
    with pytest.raises(rota.InputError, match=next(iter(options))):
        rota.jit(lambda x, y: x, **options)
