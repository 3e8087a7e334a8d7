"""A symbolic trace is trusted only where it holds, and what cannot be padded is refused."""

import builtins
import inspect
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from padding_check import check, trace
from rota._jax import padding
from rota._jax.padding import dims


def ranges(fn, types="f32[n]", **bounds):
    pieces = trace(fn, types, bounds or {"n": 40})
    return [[*piece.ranges.values()] for piece in pieces]


@pytest.mark.parametrize(
    ("fn", "want"),
    [
        (lambda x: x * 2 if x.shape[0] == 1 else x, [(2, 12), (1, 1)]),
        (lambda x: x * 2 if x.shape != (5,) else x, [(6, 12), (5, 5), (1, 4)]),
        (lambda x: x * 2 if len(x) in (1, 2) else x, [(3, 12), (2, 2), (1, 1)]),
        (lambda x: x * 2 if len(x) - 1 else x, [(2, 12), (1, 1)]),
        (lambda x: x * 2 if len(x) // 5 else x, [(5, 12), (1, 4)]),
        (lambda x: x * 2 if x.size == 3.0 else x, [(4, 12), (3, 3), (1, 2)]),
        (lambda x: x / max(len(x) - 1, 1), [(2, 12), (1, 1)]),
        (jax.jit(lambda x: x * 2 if len(x) > 8 else x), [(9, 12), (1, 8)]),
        (lambda x: x * 2 if len(x) == 13 else x, [(1, 12)]),
        (lambda x: x * 2 if len(x) // 2 + (len(x) + 1) // 2 == len(x) else x, [(1, 12)]),
        (lambda x: jnp.squeeze(x[:, None] * jnp.ones(2)).cumsum(0).ravel(), [(2, 12), (1, 1)]),
        (lambda x: jnp.array_equal(x * 0, jnp.zeros(3)), [(4, 12), (3, 3), (1, 2)]),
        (lambda x: x[4:].max(), [(5, 12)]),
        (lambda x: jnp.pad(jnp.diff(x, 3), (3, 0)) + x, [(3, 12), (1, 1)]),
    ],
)
def test_a_branch_on_a_size_gives_jaxs_answer(fn, want):
    assert [piece["n"] for piece in check(fn, "f32[n]", 12)] == want


def test_a_branch_on_two_sizes():
    served = check(lambda x: x * 2 if x.size == 1 else x, "f32[n,m]")
    assert {"n": (1, 1), "m": (1, 1)} in served
    assert sum(map(dims.count, served)) == 7 * 5


def test_large_bounds_are_split_without_listing_them():
    assert ranges(lambda x: lax.top_k(x, 1000), n=10**9) == [[(1000, 10**9)]]
    assert ranges(lambda x: x if len(x) == 1 else -x, n=10**9) == [[(2, 10**9)], [(1, 1)]]
    piece, *_ = trace(lambda x: x[1:, ::2].ravel(), "f32[n,m]", {"n": 9000, "m": 9000})
    assert padding.pad(piece.traced, {"n": 9000, "m": 9000}).out_avals[0].shape == (8999 * 4500,)


def test_a_fault_at_the_bounds_is_jaxs_own_error():
    with pytest.raises(TypeError, match=r"\(40,\), \(32,\)"):
        ranges(lambda x: x + jnp.ones(32)[: len(x)])


def test_a_few_sizes_are_traced_one_by_one():
    assert len(check(lambda x: sum(x[i] * i for i in range(len(x))), "f32[n]", 4)) == 4


REFUSED = [
    ("f32[n]", "fft", lambda x: jnp.fft.fft(x)),
    ("f32[n]", "fft", lambda x: lax.map(jnp.fft.fft, x[None])),
    ("f32[n,n]", "eigh", lambda x: jnp.linalg.eigh(x)),
    ("f32[n,3]", "svd", lambda x: jnp.linalg.svd(x)),
    ("f32[n]", "pure_callback", lambda x: jax.pure_callback(np.sort, x, x)),
    ("f32[n]", "keys other", lambda x: jax.random.bits(jax.random.key(0, impl="rbg"), x.shape)),
    ("f32[n]", "int32", lambda x: x / len(x) ** 6),
    ("f32[n]", "mod(n, 2) == 0", lambda x: x if len(x) % 2 else -x),
    ("f32[n,m]", "n == m", lambda x: x if x.shape[0] == x.shape[1] else -x),
    ("f32[n,m]", "n > m", lambda x: x if x.shape[0] > x.shape[1] else -x),
    ("f32[n]", "in a set", lambda x: x if len(x) in {1, 2} else -x),
    ("f32[n]", "in a set", lambda x: x * {3: 2}.get(len(x), 1)),
    ("f32[n]", "not a Python int", lambda x: x + np.ones(40)[: len(x)]),
    ("f32[n]", "cannot trace", lambda x: x.reshape(-1, 2)),
    ("f32[n] f32[m]", "cannot trace", lambda x, y: x + y),
]


@pytest.mark.parametrize(("types", "cause", "fn"), REFUSED)
def test_a_refusal_has_the_cause_the_line_and_the_advice(types, cause, fn):
    bounds = {name: 40 for name in "nm" if name in types}
    with jax.enable_x64(cause == "int32"), pytest.raises(rota.ExportError) as refusal:
        [padding.pad(piece.traced, bounds) for piece in trace(fn, types, bounds)]
    assert cause in str(refusal.value)
    assert f"{__file__}:{inspect.getsourcelines(fn)[1]}: " in str(refusal.value)
    assert 'sizes={"n": (8, 16)' in str(refusal.value)


def test_an_output_may_not_shrink_as_its_size_grows():
    (piece,) = trace(lambda x: jnp.ones(9)[len(x) :], "f32[n]", {"n": 9})
    with pytest.raises(padding.Refused, match="can shrink"):
        padding.pad(piece.traced, {"n": 9})


def test_a_test_of_a_sizes_type_is_refused_if_it_shows():
    with pytest.raises(padding.Refused, match="other types"):
        ranges(lambda x: x if isinstance(len(x), int) else x.sum())


def test_an_unused_operation_needs_no_rule():
    assert check(lambda x: (jnp.fft.fft(x), x)[1], "f32[n]") == [{"n": (1, 7)}]


def test_constants_are_shared_and_a_sliced_table_stays_a_slice():
    table = jnp.ones((64, 8))
    (piece,) = trace(lambda x: (x + table[: len(x)]) @ table.T, "f32[n,8]", {"n": 64})
    padded = padding.pad(piece.traced, {"n": 16})
    assert [id(const) for const in padded.consts] == [id(const) for const in piece.traced.consts]
    large = [eqn for eqn in padded.eqns if eqn.outvars[0].aval.ndim == 2]
    assert [eqn.primitive.name for eqn in large] == ["slice", "add", "transpose", "dot_general"]
    assert str(large[-1].source_info.name_stack) == "rota.live[|n|64|8]"


def test_sizes_out_of_range_are_clamped():
    (piece,) = trace(lambda x: lax.fori_loop(0, len(x), lambda _, s: s + 1, 0), "f32[n]", {"n": 9})
    padded = padding.pad(piece.traced, {"n": 4})
    for given, want in (2**31 - 1, 4), (0, 1):
        args = np.int32([given]), np.zeros(4, np.float32)
        assert jax.core.eval_jaxpr(padded.jaxpr, padded.consts, *args) == [want]


def test_tracing_leaves_jax_and_other_threads_as_they_were():
    before = builtins.len, dict(vars(dims.Symbolic)), jnp.searchsorted
    (other,) = jax.export.symbolic_shape("k")
    seen = []

    def meanwhile():
        seen.extend([other == 1, bool(other - 1), ranges(lambda x: x[2:].max())])

    def fn(x):
        if dims.varies(len(x)) and not seen:
            thread = threading.Thread(target=meanwhile)
            thread.start()
            thread.join()
        return x if len(x) == 1 else -x

    assert ranges(fn) == [[(2, 40)], [(1, 1)]]
    assert seen == [False, True, [[(3, 40)]]]
    assert (builtins.len, dict(vars(dims.Symbolic)), jnp.searchsorted) == before


@pytest.mark.parametrize(
    "text", ["n^2 - 7*n*m", "mod(- 1, n) - m", "floordiv(n, m) - mod(m, 3)", "max(n - m, 0)*m"]
)
@pytest.mark.parametrize("most", [9, 300])
def test_a_span_is_exact(text, most):
    functions = dims.functions(np.maximum, np.minimum)
    n, m = np.mgrid[2 : most + 1, 1 : most + 1]
    values = eval(text.replace("^", "**"), {"n": n, "m": m, **functions})
    assert dims.span(text, {"n": (2, most), "m": (1, most)}) == (values.min(), values.max())
