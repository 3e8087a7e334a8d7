"""The patterns and the nonzeros of Jacobians and Hessians, against JAX's dense ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from rota._jax.derivatives import colouring, dependence, stages
from rota._jax.derivatives.linear import Pattern
from rota._jax.derivatives.matrices import Function

N = 12
BANDED = np.eye(N) + 2 * np.eye(N, k=1)


pytestmark = pytest.mark.usefixtures("x64")


def usual(cases, by_default):
    return [c if c in by_default else pytest.param(c, marks=pytest.mark.long) for c in cases]


def dense(matrix, context):
    found = np.zeros(matrix.pattern.shape)
    found[matrix.pattern.rows, matrix.pattern.columns] = jax.jit(matrix.nonzeros)(context)
    return found


def compare(fn, size=N, is_tight=False, jacobian=jax.jacfwd, inner=None, points=12):
    """A nonzero that the pattern lacks shows as a wrong value. Tight patterns have no more."""
    function = Function(jax.make_jaxpr(fn)(np.zeros(size)), [0], [0])
    rng = np.random.default_rng(0)
    xs, weights = rng.standard_normal((points, size)), rng.uniform(1, 2, function.shape[0])

    def flat(x):
        return jnp.ravel(fn(x))

    def both(x):
        theirs = jacobian(flat)(x), jacobian((inner or jacobian)(lambda x: weights @ flat(x)))(x)
        return theirs, (function.jacobian.nonzeros([x]), function.hessian.nonzeros([x, weights]))

    patterns = function.jacobian.pattern, function.hessian.pattern
    (first, second), ours = jax.jit(lambda xs: lax.map(both, xs))(xs)
    for pattern, values, theirs in zip(patterns, ours, (first, np.triu(second)), strict=True):
        assert (np.diff(pattern.keys) > 0).all()
        found = np.zeros(theirs.shape)
        found[:, pattern.rows, pattern.columns] = values
        np.testing.assert_allclose(found, theirs, rtol=1e-8, atol=1e-9)
        if is_tight:
            assert len(pattern.rows) == np.any(theirs != 0, axis=0).sum()
    return function


@jax.custom_jvp
def surprising(x):
    return x


surprising.defjvp(lambda xs, ts: (xs[0], ts[0][::-1]))


def unknown_index(x, count):
    return (jnp.abs(x[0]) * 1000).astype(int) % count


def counted(x):
    def body(i, out):
        return out.at[i].set(lax.dynamic_slice(x, (2 * i,), (2,)).prod())

    return lax.fori_loop(0, N // 2, body, jnp.zeros(N // 2))


def rolled_out(x):
    def step(state, u):
        for _ in range(4):
            state = state + 0.1 * jnp.stack([jnp.sin(state[1]), u * u, jnp.cos(state[2])])
        return state, state

    return lax.scan(step, x[:3] / 4, x[3:])[1]


def solved(x):
    def one(x):
        return jnp.linalg.solve(4 * jnp.eye(2) + jnp.sin(x[:4]).reshape(2, 2), x[4:])

    return jax.vmap(one)(x.reshape(2, 6))


TIGHT = {
    "neighbours": lambda x: jnp.sin(x[1:]) * x[:-1],
    "one of many": lambda x: (x * x[::-1])[:1],
    "banded constant": lambda x: jnp.tanh(BANDED @ x),
    "quadratic form": lambda x: x @ BANDED @ x,
    "constant mask": lambda x: jnp.where(np.arange(N) % 3 == 0, x**3, 1.0),
    "where that is off": lambda x: jnp.where(x[0] > 0, x[1] ** 2, x[2] * x[3]),
    "cond": lambda x: lax.cond(x[0] > 0, lambda: x[1:3] ** 2, lambda: x[4:6] * x[7]),
    "constant cond": lambda x: lax.switch(1, [lambda: x[:2] ** 2, lambda: x[4:6] ** 3]),
    "gather": lambda x: x[np.array([3, 3, 0, 7])] * x[jnp.arange(4) + 8],
    "gather with fill": lambda x: x.at[np.array([1, 99])].get(mode="fill", fill_value=2) * x[:2],
    "scatter": lambda x: x.at[np.array([1, 5, 99])].set(x[6:9] ** 2),
    "scatter-add": lambda x: jax.ops.segment_sum(x, np.arange(N) % 5, 5) ** 2,
    "scatter-mul": lambda x: x[:4].at[1:3].multiply(x[6:8]),
    "pad": lambda x: lax.pad(x[:4], x[9], [(-1, 2, 1)]) ** 2,
    "moves": lambda x: jnp.tile(jnp.roll(x.reshape(3, 4).T, 1, 0), (1, 2))[1:, ::2] ** 2,
    "cumsum": lambda x: lax.cumsum(x[:6] ** 2, reverse=True),
    "rows": lambda x: jax.nn.softmax(x.reshape(3, 4)),
    "convolution": lambda x: jnp.convolve(x, np.array([1.0, 0, 2]), "valid") ** 2,
    "windows": lambda x: lax.reduce_window(x, 0.0, lax.add, (3,), (2,), "VALID") ** 2,
    "no gradient": lambda x: jnp.floor(x[:4]) + lax.stop_gradient(x[4:8]) * x[8:],
    "counted loop": counted,
    "rollout": rolled_out,
    "objective and constraints": lambda x: jnp.append((x**4).sum(), jnp.diff(x) ** 2 * x[-1]),
    "constant": lambda x: jnp.ones(3),
}
SOUND = {
    "unknown gather": lambda x: x.reshape(3, 4)[jnp.argsort(x[:3])] ** 2,
    "unknown slice": lambda x: lax.dynamic_slice(x, (unknown_index(x, 10),), (3,)) ** 2,
    "unknown update": lambda x: lax.dynamic_update_slice(x, x[:2] ** 2, (unknown_index(x, 9),)),
    "unknown scatter": lambda x: x.at[jnp.argsort(x[:5])[:2]].set(x[-2:] ** 3) ** 2,
    "applied": lambda x: x**2 * (0 * lax.stop_gradient(x)).at[:3].apply(jnp.cos),
    "sort": lambda x: jnp.sort(x.reshape(2, 6)) ** 2,
    "maximum": lambda x: x.reshape(3, 4).max(1) * jax.nn.softplus(x[:3]),
    "pooling": lambda x: lax.reduce_window(x**3, -np.inf, lax.max, (2,), (2,), "VALID"),
    "fft": lambda x: jnp.abs(jnp.fft.rfft(x.reshape(2, 6))) ** 2,
    "solve": solved,
    "eigenvalues": lambda x: jnp.linalg.eigvalsh(x[:9].reshape(3, 3)),
    "checkpoint": lambda x: jax.checkpoint(lambda x: jnp.sin(x[:6] * x[6:]))(x),
    "reverse scan": lambda x: lax.scan(lambda c, a: (a, c * a), 1.0, x, reverse=True)[1],
    "long scan": lambda x: lax.fori_loop(0, 10_001, lambda _, c: c[::-1], x[:4] ** 2),
}


@pytest.mark.parametrize("name", TIGHT)
def test_the_pattern_is_exact(name):
    compare(TIGHT[name], is_tight=True, inner=jax.jacrev)


@pytest.mark.parametrize("name", SOUND)
def test_the_pattern_lacks_nothing(name):
    compare(SOUND[name])


def test_what_is_not_known_stays_within_its_axis():
    for name, most in ("solve", 4 * 6), ("sort", N * 6), ("fft", 8 * 6), ("unknown gather", N * 3):
        function = Function(jax.make_jaxpr(SOUND[name])(np.zeros(N)), [0], [0])
        assert len(function.jacobian.pattern.rows) == most, name


def test_a_custom_jvp_counts_and_not_the_function_under_it():
    function = Function(jax.make_jaxpr(surprising)(np.zeros(4)), [0], [0])
    np.testing.assert_array_equal(dense(function.jacobian, [np.ones(4)]), np.eye(4)[::-1])


def test_a_custom_vjp_is_differentiated_in_reverse():
    @jax.custom_vjp
    def cube(x):
        return x**3

    cube.defvjp(lambda x: (cube(x), x), lambda x, given: (3 * x**2 * given,))
    compare(lambda x: cube(x[2:]) * x[:-2], is_tight=True, jacobian=jax.jacrev)


def test_a_while_loop_is_differentiated_forwards():
    def shifted(x):
        def body(carry):
            return carry[0] + 1, jnp.sin(jnp.roll(carry[1], 1))

        turns = unknown_index(x, 4)
        return jnp.append(lax.while_loop(lambda c: c[0] < turns, body, (0, x[1:5]))[1], x[6:] ** 2)

    assert len(compare(shifted).jacobian.pattern.rows) == 4 * 4 + 6


def test_a_primitive_with_no_rule_is_dense(monkeypatch):
    monkeypatch.delitem(dependence.marks.RULES, "cumsum")
    assert len(compare(lambda x: jnp.cumsum(x[:5] ** 2)).jacobian.pattern.rows) == 25


def test_columns_and_colours_come_in_turns(monkeypatch):
    monkeypatch.setattr(dependence, "_COLUMNS_AT_ONCE", 5)
    monkeypatch.setattr(colouring, "_COLOURS_AT_ONCE", 5)
    compare(lambda x: jnp.cumsum(x) ** 2, is_tight=True)


def random_function(seed):
    """A few operations, each on one or two earlier vectors."""
    rng = np.random.default_rng(seed)
    places, mask = rng.integers(0, N, N), rng.random(N) < 0.3
    sparse = rng.standard_normal((N, N)) * (rng.random((N, N)) < 0.1)
    operations = [
        lambda a, b: jnp.sin(a) * b,
        lambda a, b: a + jnp.roll(b, places[0]),
        lambda a, b: a[places] / (2 + b**2),
        lambda a, b: a.at[places[:4]].add(b[:4] ** 2),
        lambda a, b: a.at[np.unique(places[:5])].set(b[0]),
        lambda a, b: jnp.where(mask, a, 0) * b[::-1],
        lambda a, b: jnp.where(a > b, a, jnp.roll(b, 1)),
        lambda a, b: jnp.tanh(sparse @ a),
        lambda a, b: jnp.pad(a[:5] * b[5:10], (4, 3)),
        lambda a, b: (a.reshape(3, 4) @ b[:4] * b.reshape(4, 3)).ravel(),
        lambda a, b: lax.cond(a[0] > 0, lambda: jnp.cos(b), lambda: a[::-1]),
        lambda a, b: lax.scan(lambda c, x: (x[0], c * x[1]), a[0], (a, b))[1],
        lambda a, b: lax.fori_loop(0, 3, lambda i, c: c.at[2 * i].set(c[i] * b[i + 5]), a),
        lambda a, b: a.at[unknown_index(b, 3)].multiply(b[4]),
        lambda a, b: jax.nn.relu(a) - jnp.repeat(b[:3], 4),
    ]
    choices = [(rng.integers(len(operations)), rng.integers(count)) for count in range(1, 6)]

    def fn(x):
        vectors = [x]
        for operation, other in choices:
            vectors.append(operations[operation](vectors[-1], vectors[other]))
        return vectors[-1]

    return fn


@pytest.mark.parametrize("seed", usual(range(60), range(3)))
def test_random_functions(seed):
    compare(random_function(seed))


def test_every_wanted_element_is_alone_in_its_colour():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        matrix = rng.random(rng.integers(1, 20, 2)) < rng.random() / 2
        full = Pattern(matrix.shape, *np.nonzero(matrix))
        wanted = full.take(rng.random(len(full.rows)) < 0.6)
        colours = colouring.colour(full, wanted)
        for row, column in zip(wanted.rows, wanted.columns, strict=True):
            assert colours[column] >= 0
            assert (colours[matrix[row]] == colours[column]).sum() == 1


def test_a_dense_row_and_a_dense_column_take_few_products(monkeypatch):
    counts, products = [], colouring.products

    def counting(product, colours, dtype):
        counts.append(colours.max() + 1)
        return products(product, colours, dtype)

    monkeypatch.setattr(colouring, "products", counting)
    compare(TIGHT["objective and constraints"], 200, points=1)
    assert max(counts) <= 4


def swing(z, h=0.1):
    def rates(x):
        return jnp.stack([x[1], z[2] - jnp.sin(x[0]) - x[1] * jnp.abs(x[1])])

    return z[:2] + h * rates(z[:2] + h / 2 * rates(z[:2]))


def with_substeps(z):
    return lax.scan(lambda x, _: (swing(jnp.append(x, z[2])), None), z[:2], length=2)[0]


def with_a_solve(z):
    inertia = jnp.array([[2 + jnp.cos(z[0]), z[1] / 9], [z[1] / 9, 2.0]])
    return jnp.linalg.solve(inertia, swing(z).at[1].add(z[np.array([0, 2])].prod()))


def with_a_network(z):
    weights = np.random.default_rng(0).standard_normal((40, 43)) / 6
    return swing(z) + jnp.tanh(weights[:, 3:] @ jax.nn.softplus(weights[:, :3] @ z))[:2]


def shooting(mapped):
    def fn(x):
        z = x[:-1].reshape(-1, 3)
        gaps = z[1:, :2] - mapped(z[:-1], x[-1])
        return jnp.concatenate([(z**2).sum()[None], gaps.ravel(), jnp.cos(z[-1])])

    return fn


def chosen_by_a_loop(z, _):
    _, (sums, signs) = lax.scan(lambda c, x: (c + x, (c, c > 0)), z[0, :2], z[:, :2])
    return lax.select(signs, jax.vmap(swing)(z), sums)


STAGED = {
    "vmap": lambda z, _: jax.vmap(swing)(z),
    "last axis": lambda z, _: jax.vmap(swing, 1, 1)(z.T).T,
    "map": lambda z, _: lax.map(swing, z),
    "map and more": lambda z, _: jnp.sin(lax.map(swing, z)) * z[:, 1:],
    "shared variable": lambda z, h: jax.vmap(swing, (0, None))(z, h),
    "own constants": lambda z, _: jax.vmap(swing)(z, np.linspace(0, 1, len(z))),
    "summed": lambda z, _: 3 * jax.vmap(swing)(z).sum(0),
    "twice": lambda z, _: jax.vmap(swing)(z).at[1:].add(jax.vmap(swing)(z[1:] - z[:-1])),
    "substeps": lambda z, _: jax.vmap(with_substeps)(z),
    "solve": lambda z, _: jax.vmap(with_a_solve)(z),
    "network": lambda z, _: jax.vmap(with_a_network)(z),
}
COUPLED = {
    "after": lambda z, _: jnp.sin(jnp.cumsum(jax.vmap(swing)(z), 0)),
    "before": lambda z, _: jax.vmap(swing)(jnp.roll(jnp.sin(z), 1, 0)),
    "chosen by a loop": chosen_by_a_loop,
    "after a map": lambda z, _: (lambda y: y * y[::-1])(lax.map(swing, z)),
}


@pytest.mark.parametrize(
    "name", usual([*STAGED, *COUPLED], ["vmap", "map", "shared variable", "after a map"])
)
def test_stages(name, monkeypatch):
    found, split = [], stages.split
    monkeypatch.setattr(stages, "split", lambda *args: found.append(split(*args)) or found[-1])
    compare(shooting((STAGED | COUPLED)[name]), 11 * 3 + 1, inner=jax.jacrev, points=2)
    assert [each is not None for each in found] == [name in STAGED] * 2


def test_a_solver_that_is_linear_only_as_a_whole_is_not_transposed():
    """The objective's row comes from reverse mode, once the stages have been taken out."""

    def descend(matvec, b):
        return b * (b @ b) / jnp.where(b @ b == 0, 1, b @ matvec(b))

    def fn(x):
        y = lax.custom_linear_solve(lambda v: (2 + x[0] ** 2) * v, x, descend, symmetric=True)
        return jnp.append(jax.vmap(swing)(x.reshape(-1, 3)), y @ y)

    compare(fn, 8 * 3, points=2)


def test_thousands_of_variables():
    count = 2000

    def gaps(x):
        def body(i, out):
            z = lax.dynamic_slice(x, (3 * i,), (5,))
            return lax.dynamic_update_slice(out, z[3:] - swing(z[:3]), (2 * i,))

        return lax.fori_loop(0, 300, body, jnp.zeros(600))

    mapped = shooting(STAGED["vmap"])
    function = Function(jax.make_jaxpr(mapped)(np.zeros(3 * count + 1)), [0], [0])
    assert len(function.jacobian.pattern.rows) == 3 * count + 8 * (count - 1) + 3
    assert len(function.hessian.pattern.rows) == 6 * (count - 1) + 3
    function = Function(jax.make_jaxpr(gaps)(np.zeros(902)), [0], [0])
    assert len(function.jacobian.pattern.rows) == 8 * 300
