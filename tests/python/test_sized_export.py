"""Export with shapes= and sizes=: the answer that JAX gives at each size."""

import itertools
import math
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, normal, split_file
from rota import Entry
from rota._jax import ladder, padding
from rota._jax.lowering import Function


def sizes_of(path, name="main"):
    found = [each["sizes"] for each in split_file(path)[0]["entries"] if each["name"] == name]
    return [sizes for index, sizes in enumerate(found) if sizes not in found[:index]]


def negative(*shape):
    return -1 - np.abs(normal(*shape))


def test_a_bound_serves_every_size(export):
    def fn(points):
        return {"centre": points.mean(0), "top": points.max(), "each": points[::-1] * len_(points)}

    def len_(points):
        return points.shape[0]

    path = export(fn, normal(5, 3), shapes=["n, _"], sizes={"n": 20}, check=True)
    assert sizes_of(path) == [{"n": rung} for rung in (1, 2, 4, 8, 16, 20)]
    program = rota.load(path)
    assert [port.type for port in program.outputs] == ["f32[3]", "f32[n,3]", "f32[]"]
    for n in range(1, 21):
        assert_same(program(negative(n, 3)), fn(negative(n, 3)), 1e-6)
    with pytest.raises(rota.InputError):
        program(normal(21, 3))


@pytest.mark.parametrize("invariant", [False, True])
def test_requests_of_different_sizes_share_a_batch(export, invariant):
    weight = jnp.asarray(normal(90, 50))

    def fn(x, positions):
        return jax.nn.softmax(x @ weight.T + weight[: x.shape[0], :1], 0) * positions["at"].min()

    shapes = ["rows, _", {"at": "2*m"}]
    sizes = {"rows": (3, 8), "m": (4,)}
    options = {"batch": (1, 3), "invariant": invariant, "check": True}
    path = export(fn, normal(2, 50), {"at": normal(4)}, shapes=shapes, sizes=sizes, **options)
    assert sum(c["value"]["size"] for c in split_file(path)[0]["constants"]) < 1.1 * weight.nbytes
    lengths = [(8, 2), (7, 8), (6, 4), (1, 6), (3, 2)]
    xs, ats = [normal(n, 50) for n, _ in lengths], [-negative(m) for _, m in lengths]
    results = rota.load(path).map(xs, {"at": ats})
    assert_same(list(results), [fn(x, {"at": at}) for x, at in zip(xs, ats, strict=True)], 1e-5)


def test_sizes_go_with_parameters_state_and_sessions(export_module):
    def hear(params, state, samples):
        heard = lax.scan(lambda h, x: (h * params["decay"] ** 2 + x, h), state["h"], samples)
        return {"h": heard[0], "count": state["count"] + samples.shape[0]}, heard[1]

    def nearest(params, state, samples):
        return state, jnp.abs(samples - state["h"]).argmin()

    varying = {"shapes": "n", "sizes": {"n": (6,)}, "batch": (2,)}
    entries = {fn.__name__: Entry(fn, normal(3), **varying) for fn in (hear, nearest)}
    params, state = {"decay": 0.5}, {"h": 0.0, "count": 0}
    with rota.load(
        export_module(entries, params=params, state=state, sessions=True)
    ).session() as one:
        for fn, n in itertools.product((hear, nearest), (6, 1, 4)):
            state, expected = jax.jit(fn)(params, state, normal(n))
            assert_same(one[fn.__name__](normal(n)), expected, 1e-6)
        assert one.state["count"] == 11


def test_a_function_that_branches_on_its_size_gets_each_branch(export):
    def fn(x):
        return lax.top_k(x, 2)[0] if x.shape[0] > 3 else x[:2] * 2 + x[1]

    path = export(
        lambda x: fn(x).reshape(2), normal(5), shapes=["n"], sizes={"n": (6,)}, check=True
    )
    program = rota.load(path)
    for n in range(2, 7):
        assert_same(program(negative(n)), fn(jnp.asarray(negative(n))))
    with pytest.raises(rota.InputError):  # as JAX does
        program(normal(1))


def test_a_size_at_which_a_result_has_another_rank_is_not_served(export):
    with pytest.warns(UserWarning, match="with n = 1, .* will refuse such calls"):
        program = rota.load(export(jnp.squeeze, normal(2), shapes=["n"], sizes={"n": 3}))
    assert_same(program(normal(3)), normal(3))
    with pytest.raises(rota.InputError):
        program(normal(1))


def test_a_bound_at_which_jax_fails_is_named(export):
    with pytest.raises(rota.ExportError, match="with n = 9, JAX cannot trace"):
        export(lambda x: x + jnp.arange(6)[: x.shape[0]], normal(3), shapes="n", sizes={"n": 9})


def spectrum(x):
    return jnp.abs(jnp.fft.rfft(x))


def unrolled(x):
    return jnp.stack([x[i] * i for i in range(len(x))])


@pytest.mark.parametrize("fn", [spectrum, unrolled])
def test_what_cannot_be_padded_needs_exact_sizes(export, fn):
    line = fn.__code__.co_firstlineno + 1
    with pytest.raises(rota.ExportError, match=rf"(?s)test_sized_export.py:{line}.*exact sizes"):
        export(fn, normal(6), shapes=["n"], sizes={"n": 9})
    path = export(fn, normal(6), shapes=["n"], sizes={"n": (4, 9)}, check=True)
    assert sizes_of(path) == [{"n": [9, 9]}, {"n": [4, 4]}]
    program = rota.load(path)
    for n in (4, 9):
        assert_same(program(normal(n)), fn(normal(n)), 1e-6)
    with pytest.raises(rota.InputError):
        program(normal(6))


def test_one_size_may_be_exact_and_another_a_bound(load):
    def fn(x):
        return spectrum(x).max(0)

    program = load(fn, normal(2, 4), shapes=["b, n"], sizes={"b": 2, "n": (4, 6)}, check=True)
    for shape in itertools.product((1, 2), (4, 6)):
        assert_same(program(normal(*shape)), fn(normal(*shape)), 1e-6)


def test_a_polymorphic_artifact_is_compiled_for_exact_sizes(export):
    def fn(x, by):
        return (x - x.mean(0)) * by

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    artifact = jax.export.export(jax.jit(fn))(spec, by=2.0)
    programs = [
        rota.load(export(artifact, sizes={"n": (1, 5)})),
        rota.load(export(artifact, normal(5, 3), by=1.0, sizes={"n": (5,)}, check=True)),
    ]
    for program, n in zip([programs[0], *programs], (1, 5, 5), strict=True):
        assert_same(program(normal(n, 3), by=3.0), fn(normal(n, 3), 3.0), 1e-6)
    with pytest.raises(rota.ExportError, match="List the exact sizes"):
        export(artifact, sizes={"n": 5})


def smooth(x):
    y = x - (x - x.mean()) / 2
    return y, y, jnp.ptp(y) < 0.1


ITERATIONS = {
    "a fixed member": (lambda x: x.max(), lambda top: (top / 2, top, top > -0.1), 5),
    "a member that varies": (lambda x: x * x.shape[0], smooth, 5),
    "a branch on the size": (lambda x: x * 3 if x.shape[0] > 2 else x[::-1], smooth, (5,)),
    "exact sizes": (lambda x: jnp.fft.fft(x).real, smooth, (2, 3, 5)),
}


@pytest.mark.parametrize("name", ITERATIONS)
def test_an_iterative_program_begins_with_any_size(tmp_path, name):
    begin, step, sizes = ITERATIONS[name]

    def whole(x):
        member, done = begin(x), False
        while not done:
            member, output, done = step(member)
        return np.asarray(output)

    path = tmp_path / "f.rota"
    options = {"shapes": ["n"], "sizes": {"n": sizes}, "batch": (1, 3), "path": path}
    rota.export_iterative(begin, step, negative(3), **options)
    xs = [negative(n) for n in (5, 2, 3)]
    assert_same([np.asarray(y) for y in rota.load(path).map(xs)], list(map(whole, xs)), 1e-5)


@pytest.mark.parametrize("rung", [4, 64])
def test_the_self_check_sees_padding_that_leaks_in_any_variant(export, monkeypatch, rung):
    pad = padding.pad

    def leaky(jaxpr, rungs):
        closed = pad(jaxpr, rungs)
        if rungs["n"] != rung:
            return closed
        return jax.make_jaxpr(lambda _, x: jnp.max(x))(*closed.in_avals)

    monkeypatch.setattr(padding, "pad", leaky)
    with pytest.raises(rota.ExportError, match=rf"differs from JAX's with n = \d+ \(of {rung}\)"):
        export(jnp.max, normal(5), shapes=["n"], sizes={"n": (4, 8, 64)}, check=True)


def test_examples_that_are_singular_once_cut_are_no_fault(export):
    def fit(x, y):
        return jnp.linalg.solve(x.T @ x, x.T @ y), jnp.argsort(jnp.tanh(x).sum(1))

    options = {"shapes": ["n, _", "n"], "sizes": {"n": (2, 4, 12, 200)}, "check": True}
    program = rota.load(export(fit, normal(9, 5), normal(9), **options))
    assert_same(program(normal(30, 5), normal(30)), fit(normal(30, 5), normal(30)), 1e-4)


def test_a_function_may_fail_on_examples_that_were_cut(export):
    def fn(odds):
        return eqx.error_if(odds, abs(odds.sum() - 1) > 1e-3, "not a distribution")

    with pytest.warns(UserWarning, match="not checked with n = 1"):
        export(fn, np.full(4, 0.25), shapes=["n"], sizes={"n": (2, 4)}, check=True)


@pytest.mark.parametrize("bound", [1, 3, 9, 100, 256, 260, 1000, 65536, 1_000_000, 2**31 - 1])
def test_a_ladder_is_short_and_wastes_little(bound):
    rungs = ladder.choose({"n": bound}, {}, 1)["n"]
    assert rungs == sorted(set(rungs)) and rungs[-1] == bound and len(rungs) <= ladder.MOST_RUNGS
    spent = sum(b * (b - a) for a, b in itertools.pairwise([0, *rungs]))
    assert spent / (bound * (bound + 1) / 2) < (1.3 if bound <= 1000 else 1.7)


@pytest.mark.parametrize(("names", "batches"), [(1, 6), (1, 64), (2, 1), (3, 3), (8, 1)])
def test_several_names_and_batch_sizes_do_not_multiply_without_end(names, batches):
    ladders = ladder.choose(dict.fromkeys("abcdefgh"[:names], 1000), {}, batches)
    count = math.prod(map(len, ladders.values()))
    assert 4 <= count <= max(ladder.MOST_CHOSEN // batches, ladder.LEAST_CHOSEN)
    assert max(map(len, ladders.values())) <= 2 * min(map(len, ladders.values()))


@pytest.mark.parametrize(
    ("shapes", "sizes", "message"),
    [
        (None, {"n": 9}, "sizes= goes with shapes="),
        (["n, _", None], None, 'shapes= has "n", so sizes= must give'),
        (["n, _", None], {"n": 9, "m": 9}, 'sizes= has "m", which no spec'),
        (["n, _"], {"n": 9}, "a spec or None for each argument (x, y)"),
        ({"z": "n"}, {"n": 9}, "a spec or None for each argument (x, y)"),
        (["n, _", None], 9, "sizes= must be a dict"),
        *((["n, _", None], {"n": bad}, "its largest value") for bad in (0, 2.5, (), (3, 0), "9")),
        (["n, _", None], {"n": 3}, "the examples have n = 4, which is past its bound of 3"),
        (["n, _", "n"], {"n": 9}, '"y" is f32[5], and shapes= says f32[n], which is f32[4] with'),
        ([None, "2*n"], {"n": 9}, '"y" is f32[5], and shapes= says f32[2*n]'),
        (["n", None], {"n": 9}, '"x"'),
        (["n, 7", None], {"n": 9}, '"x"'),
        (["n, _, _", None], {"n": 9}, '"x"'),
        (["n +, _", None], {"n": 9}, 'does not suit "x"'),
        ([3, None], {"n": 9}, 'does not suit "x"'),
        (["n*m, _", None], {"n": 9, "m": 9}, '"n" does not follow from the shapes'),
        (["n, m", None], {"n": range(1, 41), "m": range(1, 41)}, "1600 variants is past the limit"),
        (["n, _", None], dict.fromkeys("abcdefghn", 9), "past the limit of 8"),
    ],
)
def test_mistakes_are_named(export, monkeypatch, shapes, sizes, message):
    monkeypatch.setattr(Function, "_lower", None)  # they are found before anything is compiled
    with pytest.raises(rota.ExportError, match=re.escape(message)):
        export(lambda x, y: x.sum() + y.sum(), normal(4, 3), normal(5), shapes=shapes, sizes=sizes)
