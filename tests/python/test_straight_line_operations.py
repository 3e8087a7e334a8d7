"""Each operation in straight-line code, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg

from helpers import assert_same, normal
from straight_line import FLOATS, TOLERANCES, each_of

pytestmark = pytest.mark.usefixtures("x64")

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-20, 1e20, -1e30, np.inf, -np.inf, np.nan]

FLOAT_OPERATIONS = {
    **{f.__name__: (lambda a, b, f=f: f(a, b)) for f in (
        lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2, lax.pow, lax.eq,
        lax.ne, lax.lt, lax.le, lax.gt, lax.ge, jnp.logaddexp, jnp.copysign, jnp.hypot,
    )},
    **{f.__name__: (lambda a, _, f=f: f(a)) for f in (
        lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.rint, lax.sqrt, lax.rsqrt,
        lax.cbrt, lax.exp, lax.expm1, lax.log, lax.log1p, lax.tanh, lax.logistic, lax.sin, lax.cos,
        lax.tan, lax.asin, lax.acos, lax.atan, lax.sinh, lax.cosh, lax.asinh, lax.acosh, lax.atanh,
        lax.erf, lax.is_finite, lax.square, jnp.signbit,
    )},
    **{f"power {n}": (lambda a, _, n=n: a**n) for n in (0.0, 1.0, 2.0, 3.0, -1.0, 0.5, 5, -2)},
    **{f"to {t}": (lambda a, _, t=t: a.astype(t)) for t in "?bHiIlL"},
    "other float": lambda a, _: a.astype("f4" if a.dtype == "f8" else "f8"),
    "clamp": lambda a, b: lax.clamp(-jnp.ones_like(a), a, b),
    "by a constant": lambda a, _: a / 3,
    "by zero": lambda a, _: a / 0,
    "times zero": lambda a, _: a * 0,
    "many steps": lambda a, b: [jnp.stack([a, b * n]) for n in range(1, 50)],
    "masked": lambda a, b: a * (b > 0),
    "log of exp": lambda a, _: jnp.log(jnp.exp(a)),
    "ratio of exps": lambda a, b: jnp.exp(a) / jnp.exp(b),
    "root of a square": lambda a, _: jnp.sqrt(a * a),
}  # fmt: skip


def assert_close_with_signs(actual, expected, dtype):
    for name, theirs in expected.items():
        ours, theirs = np.asarray(actual[name]), np.asarray(theirs)
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, name)
            continue
        tolerance = max(TOLERANCES[dtype], TOLERANCES[ours.dtype.type])
        np.testing.assert_allclose(ours, theirs, tolerance, 0, err_msg=name)
        np.testing.assert_array_equal(*(np.signbit(x[theirs == 0]) for x in (ours, theirs)), name)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(), (7,)])
def test_floats_at_their_edges(written_out, dtype, shape):
    fn = each_of(FLOAT_OPERATIONS)
    program, jit = written_out(fn, *[np.ones(shape, dtype)] * 2), jax.jit(fn)
    pairs = np.array(np.meshgrid(SPECIAL, SPECIAL), dtype).reshape(2, -1)
    for a, b in np.resize(pairs.T, (175, 2)).reshape(-1, *shape, 2).swapaxes(1, -1):
        assert_close_with_signs(program(a, b), jit(a, b), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_constants_fold_to_what_a_call_gives(written_out, dtype):
    known = np.array(SPECIAL, dtype)

    def fn(x):  # its first element keeps XLA from folding the rest
        a, b = (jnp.concatenate([x[None], each]) for each in (known, np.roll(known, 3)))
        return each_of(FLOAT_OPERATIONS)(a, b)

    x = dtype(0.3)
    given = (np.concatenate([[x], each]) for each in (known, np.roll(known, 3)))
    assert_close_with_signs(
        written_out(fn, x)(x), jax.jit(each_of(FLOAT_OPERATIONS))(*given), dtype
    )


INTEGER_OPERATIONS = {
    **{f.__name__: f for f in (
        lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.lt, lax.ge, lax.eq,
        lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left, lax.shift_right_logical,
        lax.shift_right_arithmetic, jnp.floor_divide, jnp.mod,
    )},
    **{f.__name__: (lambda a, _, f=f: f(a)) for f in (lax.neg, jnp.abs, lax.sign, lax.bitwise_not)},
    **{f"to {t}": (lambda a, _, t=t: a.astype(t)) for t in "?bHlLfd"},
    "booleans": lambda a, b: ((a > 0) ^ ~(b > 0), (a > 0) < (b > 0), jnp.maximum(a > 0, b > 0)),
}  # fmt: skip


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_integers_at_their_edges(written_out, dtype):
    ends = np.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, 8, 31, 32, 64, 100, ends.max, ends.min], dtype)
    edges = np.append(edges, np.array([-1, -7]).astype(dtype))

    def fn(a, b):
        both = jnp.concatenate([a, edges]), jnp.concatenate([b, np.roll(edges, 1)])
        return each_of(INTEGER_OPERATIONS)(*both)

    program, jit = written_out(fn, edges, edges), jax.jit(fn)
    for turn in range(len(edges)):
        others = np.roll(edges, turn)
        assert_same(program(edges, others), jit(edges, others))


def spread(rng, least, most, count=4000):
    """Evenly, and over all magnitudes."""
    even = rng.uniform(least, most, count)
    return np.concatenate([even, even * 10 ** rng.uniform(-12, 0, count)])


# The range of each, and its greatest error in units of the last place.
ELEMENTARY = {
    "sin": (-3e6, 3e6, 2), "cos": (-3e6, 3e6, 2), "tan": (-100, 100, 4), "exp": (-80, 80, 1.5),
    "expm1": (-50, 85, 2.5), "tanh": (-25, 25, 3), "log": (0, 1e6, 1.5), "log1p": (-1, 4, 2),
    "arctan": (-50, 50, 2.5), "arcsin": (-1, 1, 3), "arccos": (-1, 1, 3),
}  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementary_functions_are_within_a_few_units_of_the_last_place(written_out, dtype):
    def fn(x):
        results = [getattr(jnp, name)(row) for name, row in zip(ELEMENTARY, x, strict=False)]
        return [*results, jnp.arctan2(x[2], x[3])]

    rng = np.random.default_rng(0)
    inputs = np.array([spread(rng, low, high) for low, high, _ in ELEMENTARY.values()], dtype)
    inputs[:2, :2000] = np.pi / 2 * rng.integers(-1000, 1000, 2000)  # where digits cancel
    program = written_out(fn, inputs[:, :8])
    results = np.concatenate([program(each) for each in np.split(inputs, 1000, axis=1)], axis=1)
    exact = inputs.astype(np.longdouble)
    checks = [
        (name, getattr(np, name)(row), ELEMENTARY[name][2])
        for name, row in zip(ELEMENTARY, exact, strict=True)
    ]
    checks.append(("arctan2", np.arctan2(exact[2], exact[3]), 2.5))
    for ours, (name, truth, most) in zip(results, checks, strict=True):
        assert np.max(np.abs(ours - truth) / np.spacing(np.abs(truth).astype(dtype))) <= most, name


def test_exp_overflows_and_underflows_where_it_should(written_out):
    def fn(x):
        return [jnp.exp(each) + jnp.flip(each) * (each > 1e9) for each in x]

    x = np.array([[709.78, 709.79], [-708.3, -746], [1e6, -1e6]])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(written_out(fn, x)(x), np.exp(x), 1e-15)


PICKS = np.array([2, 0, 2, -1, 7, -9])

MOVES = {
    "slices": lambda x, i: (x[1:, ::2], x[::-1, 1], jnp.flip(x), x.T.reshape(2, 6)),
    "pads": lambda x, i: lax.pad(x, x[0, 0], [(-1, 2, 1), (1, -2, 2)]),
    "joins": lambda x, i: (jnp.tile(x, (2, 1)), jnp.roll(x, 1, 1), jnp.concatenate([x[:0], x])),
    "empty": lambda x, i: (x[:0] * 2, x[:0].sum(0), x[:, :0] @ x.T[:0]),
    "known gather": lambda x, i: (x[PICKS], x.at[:, PICKS].get(mode="fill"), x[PICKS, PICKS]),
    "gather": lambda x, i: (x[i], (x * 2)[i, i[::-1]], (x * 2).at[:, i].get(mode="fill")),
    "batched gather": lambda x, i: jax.vmap(lambda row, at: row[at])(x + 1, i),
    "along an axis": lambda x, i: jnp.take_along_axis(x * 2, i[:, None], 1),
    "table": lambda x, i: jnp.asarray([3.0, 1, 4, 1, 5])[i] * x[0, 0],
    "known scatter": lambda x, i: (x.at[PICKS].add(x[0]), x.at[:, PICKS].max(x[:, :1])),
    "scatter": lambda x, i: (x.at[i].add(x), x.at[i[0], 1:].set(5), x.at[i, i].multiply(x[:, 0])),
    "batched scatter": lambda x, i: jax.vmap(lambda row, at: row.at[at].add(1))(x, i),
    "window": lambda x, i: [lax.dynamic_slice(a, (i[0], i[1]), (2, 2)) for a in (x, x * 2)],
    "update": lambda x, i: [lax.dynamic_update_slice(a, x[:2, :2], i[1:]) for a in (x, x * 2)],
    "reductions": lambda x, i: (x.sum(), x.prod(0), x.max(1), x.min(), (x > 0).any(0), i.sum()),
    "extremes": lambda x, i: (x.argmax(1), x.argmin(), jnp.floor(x).argmax(0)),
    "running": lambda x, i: (x.cumsum(1), lax.cummax(x, 0, reverse=True), x.cumprod(0)),
    "pooling": lambda x, i: lax.reduce_window(
        x, -np.inf, lax.max, (2, 2), (1, 2), ((1, 0), (0, 1)), (1, 2), (2, 1)
    ),
    "sorts": lambda x, i: (jnp.sort(x), jnp.argsort(jnp.floor(x), 0), jnp.sort(i)),
    "products": lambda x, i: (x @ x.T, jnp.einsum("ij,ik->ikj", x, x), i @ i, jnp.vdot(x, x)),
    "branches": lambda x, i: (
        lax.cond(i[0] > 0, jnp.sin, jnp.cos, x[0]),
        lax.switch(i[1], [jnp.exp, jnp.negative, jnp.abs], x[1]),
    ),
    "short loop": lambda x, i: lax.scan(lambda c, row: (c * row + 1, c), x[0], x, reverse=True),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_data_moves_as_in_jax(written_out, dtype):
    fn, rng = each_of(MOVES), np.random.default_rng(0)
    program, jit = written_out(fn, normal(3, 4, dtype=dtype), np.zeros(3, np.int32)), jax.jit(fn)
    for seed in range(60):
        x, i = normal(3, 4, dtype=dtype, seed=seed), rng.integers(-6, 7, 3, np.int32)
        if seed % 6 == 0:
            x.flat[rng.integers(12, size=2)] = rng.choice(SPECIAL[:2] + SPECIAL[-3:], 2)
        assert_same(program(x, i), jit(x, i), TOLERANCES[dtype])


def triangular_solves(a, b):
    return [
        lax.linalg.triangular_solve(
            a,
            b if left else b.mT,
            left_side=left,
            lower=lower,
            transpose_a=turn,
            unit_diagonal=unit,
        )
        for left, lower, turn, unit in np.ndindex(2, 2, 2, 2)
    ]


FACTORIZATIONS = {
    "solve": jnp.linalg.solve,
    "inverse": lambda a, _: (jnp.linalg.inv(a), jnp.linalg.slogdet(a)),
    "lu": lambda a, b: (lax.linalg.lu(a), lax.linalg.lu(b), lax.linalg.lu(b.mT)),
    "cholesky": lambda a, _: (jnp.linalg.cholesky(a @ a.mT), linalg.cholesky(a + a.mT)),
    "triangular": triangular_solves,
}


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("rows", [1, 4])
def test_small_factorizations(written_out, batch, rows):
    fn = each_of(FACTORIZATIONS)
    shapes = (*batch, rows, rows), (*batch, rows, 3)
    program, jit = (
        written_out(fn, *(normal(*each, dtype=np.float64) for each in shapes)),
        jax.jit(fn),
    )
    for seed in range(10):
        a, b = (normal(*shape, dtype=np.float64, seed=seed) for shape in shapes)
        a += 4 * np.eye(rows) * (seed % 2)  # or else it is not positive definite
        assert_same(program(a, b), jit(a, b), 1e-9)


def test_a_singular_matrix_gives_no_finite_solution(written_out):
    a, b = np.array([[1.0, 2, 3], [2, 4, 6], [0, 0, 1]]), np.array([1.0, 3, 1])
    program = written_out(lambda a, b: (jnp.linalg.solve(a, b), lax.linalg.lu(a)), a, b)
    solution, factors = program(a, b)
    assert not np.isfinite(solution).all()
    assert_same(factors, lax.linalg.lu(a))
