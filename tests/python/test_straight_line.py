"""Small functions as straight-line code, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, normal, ops_of, split_file, steps_of
from pages import blocks
from straight_line import FLOATS, TOLERANCES, each_of, kernels_of

pytestmark = pytest.mark.usefixtures("x64")


def pendulum(x, u):
    sin, cos = jnp.sin(x[0]), jnp.cos(x[0])
    push = (u[0] - 9.81 * sin - 0.1 * x[1] * jnp.sqrt(x[1] ** 2 + 1e-3)) / (1 + 0.2 * cos**2)
    return jnp.stack([x[1], push, x[0] * u[0] - x[2]])


def rk4(z, h=0.05):
    x, u = z[:3], z[3:]
    k1 = pendulum(x, u)
    k2 = pendulum(x + h / 2 * k1, u)
    k3 = pendulum(x + h / 2 * k2, u)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + pendulum(x + h * k3, u))


DERIVATIVES = {
    "step": rk4,
    "jacfwd": jax.jacfwd(rk4),
    "jacrev": jax.jacrev(rk4),
    "grad": jax.value_and_grad(lambda z: rk4(z) @ z[1:]),
    "hessian": jax.hessian(lambda z: rk4(z) @ z[1:]),
    "under jit": jax.jit(jax.jacfwd(jax.jit(rk4))),
    "vmap": lambda z: jax.vmap(jax.jacfwd(rk4))(z * jnp.arange(1, 8, dtype=z.dtype)[:, None]),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", DERIVATIVES)
def test_a_plant_and_its_derivatives_are_one_kernel(written_out, name, dtype):
    fn = DERIVATIVES[name]
    program = written_out(fn, normal(4, dtype=dtype))
    for seed in range(3):
        z = normal(4, dtype=dtype, seed=seed)
        assert_same(program(z), jax.jit(fn)(z), TOLERANCES[dtype])


@pytest.mark.parametrize("cpu", ["x86-64-v2", "avx", "native", "wasm"])
def test_it_is_one_kernel_for_each_target(written_out, cpu):
    fn, z = DERIVATIVES["hessian"], normal(4, dtype=np.float64)
    assert_same(written_out(fn, z, cpu=cpu)(z), jax.jit(fn)(z), 1e-12)


def test_the_manuals_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # the fixture has turned x64 on
    exec(*blocks("docs/straight-line.md", "python"), {})
    assert kernels_of("linearize.rota")


def test_it_can_be_turned_off(export):
    z = normal(4, dtype=np.float64)
    path = export(rk4, z, straight_line=False)
    assert not kernels_of(path)
    assert_same(rota.load(path)(z), jax.jit(rk4)(z), 1e-14)


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (lambda x: jnp.tanh(x * 2 + 1) * x - x / 3 + jnp.exp(x), (8,)),
        (jax.vmap(rk4), (4096, 4)),
        (lambda x: jax.nn.softmax(jnp.tanh(x @ x) @ x) + x, (48, 48)),
    ],
    ids=["one fusion", "a large batch", "products"],
)
def test_it_is_left_out_where_it_would_not_gain(export, fn, shape):
    assert not kernels_of(export(fn, normal(*shape)))


def norms(x):
    return jnp.concatenate([jnp.sqrt(x[:1]) + x[1], jnp.sqrt(x[2:3] * x[3]), rk4(x)])


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_a_structural_zero_may_stay_zero_where_jax_has_nan(written_out, differentiate):
    fn, x = differentiate(norms), np.array([0.0, 2, 3, 4])
    ours, theirs = written_out(fn, x, check=True)(x), np.asarray(jax.jit(fn)(x))
    truth = np.array(fn(x + 1e-300))
    truth[0, 0] = np.inf
    assert np.isnan(ours).sum() < np.isnan(theirs).sum()
    assert not (np.isnan(ours) & ~np.isnan(theirs)).any()
    np.testing.assert_allclose(ours[~np.isnan(ours)], truth[~np.isnan(ours)], 1e-14)


def test_structural_zeros_are_not_computed(written_out):
    """So only the first output, which needs the root's slope, is touched by its infinity."""

    def fn(x):
        return jnp.stack([jnp.sqrt(x[0]), *(x[i] / (1 + x[i - 1] ** 2) for i in range(2, 12))])

    x = np.arange(12.0)
    assert np.isnan(jax.jit(jax.jacrev(fn))(x)[1:, 0]).all()
    np.testing.assert_array_equal(written_out(jax.jacrev(fn), x)(x)[5:, 0], 0)


SPARSE = np.kron(np.eye(3), [[1.0, 0.1], [0, 1]])


def with_users_zeros(x):
    turn = jnp.array([[jnp.cos(x[0]), 0, 0], [0.0, 1, 0], [0, 0, jnp.sin(x[0])]])
    outer = jnp.outer(x, x[::-1])
    return {
        "constant": SPARSE @ outer @ SPARSE.T @ SPARSE,
        "rotation": turn @ turn @ x[3:],
        "identity": jnp.eye(6) @ x,
        "padded": jnp.pad(x[:2], 2) @ x,
        "signed": 1 / (0 * x[:2] * x[2]) > 0,
    }


@pytest.mark.parametrize(
    "fn",
    [
        with_users_zeros,
        lambda x: jax.jvp(lambda x: with_users_zeros(x)["rotation"], (x,), (x,)),
        lambda x: jax.jacfwd(lambda x: (x * x[0], with_users_zeros(x)), has_aux=True)(x)[1],
        lambda x: jax.value_and_grad(lambda x: with_users_zeros(x)["padded"] * x[:2].sum())(x)[0],
    ],
    ids=["plain", "jvp", "jacfwd", "grad"],
)
def test_the_users_own_zeros_still_spread_a_nan(written_out, fn):
    x = normal(6, dtype=np.float64)
    whole = each_of({"it": fn, "more": lambda x: rk4(x[:4])})
    program, jit = written_out(whole, x), jax.jit(whole)
    assert_same(program(x), jit(x), 1e-12)
    for index in range(6):
        for bad in (np.nan, np.inf, -np.inf, 1e200):
            y = x.copy()
            y[index] = bad
            assert_same(program(y)["it"], jit(y)["it"], 1e-12)


def test_a_zero_weight_keeps_its_nan_in_a_jacobian(written_out):
    fn = jax.jacfwd(lambda x: jnp.sqrt(jnp.concatenate([SPARSE @ x, x[:1] * x[1]])) * x[0])
    x = np.array([1.0, 1, 0, 0, 1, 1])
    ours = written_out(fn, x)(x)
    assert np.isnan(ours[3, 2])  # 0 from the matrix, times the root's infinite slope


def roll_out(x, us):
    def turn(x, u):
        return rk4(jnp.concatenate([x, u])), (x, jax.jacfwd(rk4)(jnp.concatenate([x, u])))

    return lax.scan(turn, x, us)


def newton(x, us):
    def turn(carry):
        x, count = carry
        z = jnp.concatenate([x, us[count % len(us)]])
        return x - 0.5 * jnp.linalg.solve(jax.jacfwd(rk4)(z)[:, :3], rk4(z) - 0.3), count + 1

    return lax.while_loop(lambda c: (c[1] < 90) & (jnp.abs(c[0] - 0.3).max() > 0.2), turn, (x, 0))


def shuffle(x, us):
    """Carried values change places, and an array is read after it is updated."""

    def turn(i, carry):
        a, b, table = carry
        table = table.at[i % 3].add(a[0])
        return rk4(jnp.concatenate([b, us[i] * table[(i + 1) % 3]])), a, table

    return lax.fori_loop(0, len(us), turn, (x, -x, jnp.ones(3)))


def in_place(x, us):
    def turn(i, path):
        before = lax.dynamic_slice_in_dim(path, i, 1)[0]
        after = rk4(jnp.concatenate([before, us[i]]))
        return lax.dynamic_update_slice_in_dim(path, after[None], i + 1, 0)

    return lax.fori_loop(0, len(us), turn, jnp.tile(x, (len(us) + 1, 1)))


def through_time(x, us):
    return jax.grad(lambda us: (roll_out(x, us)[1][0] ** 2).sum())(us)


def nested(x, us):
    return lax.scan(lambda x, _: (roll_out(x, us)[0] / 2, x), x, length=40)


@pytest.mark.parametrize("fn", [roll_out, newton, shuffle, in_place, through_time, nested])
def test_a_small_loop_is_one_kernel(export, fn):
    path = export(fn, np.ones(3), np.ones((50, 1)))
    assert kernels_of(path)
    assert ops_of(path).count("while") == (fn is nested)
    program, jit = rota.load(path), jax.jit(fn)
    for seed in range(3):
        args = normal(3, dtype=np.float64, seed=seed), normal(50, 1, dtype=np.float64, seed=seed)
        assert_same(program(*args), jit(*args), 1e-9)


def test_a_loop_may_take_no_turn(export):
    x, us = np.full(3, 0.3), np.ones((50, 1))
    assert_same(rota.load(export(newton, x, us))(x, us), (x, np.asarray(0)))


@pytest.mark.parametrize("is_counted", [False, True])
def test_a_deadline_stops_such_a_loop(export, is_counted):
    def turn(z):
        return jnp.concatenate([rk4(z), z[3:]])

    def fn(z):
        if is_counted:
            return lax.fori_loop(0, 2**50, lambda _, z: turn(z), z)
        return lax.while_loop(lambda z: z[3] > 0, turn, z)

    path = export(fn, jax.ShapeDtypeStruct((4,), np.float64), interruptible=is_counted)
    assert ops_of(path) == ["kernel"] and kernels_of(path)
    with pytest.raises(rota.DeadlineError):
        rota.load(path).call(np.ones(4), timeout=0.01)


def test_other_steps_cut_it_into_several_kernels(export):
    big = normal(80, 3, dtype=np.float64), normal(80, 80, dtype=np.float64) / 9

    def fn(z):
        for _ in range(2):
            wide = jax.jacfwd(rk4)(z)
            other = jnp.fft.rfft(big[1] @ (big[0] @ rk4(z)))[:4].real
            z = jnp.tanh(wide.T @ other[:3] + jnp.linalg.eigvalsh(wide.T @ wide) * z)
        return z

    z = normal(4, dtype=np.float64)
    path = export(fn, z)
    assert len(kernels_of(path)) > 2 and {"fft", "lapack", "matmul"} <= set(ops_of(path))
    assert_same(rota.load(path)(z), jax.jit(fn)(z), 1e-11)


def test_long_code_is_cut_into_functions(export):
    def fn(z):
        for _ in range(4):
            z = jnp.concatenate([rk4(z), z[3:]])
        return z @ z

    fn, z = jax.hessian(fn), normal(4, dtype=np.float64)
    path = export(fn, z)
    assert len(kernels_of(path)) == 1 and len(split_file(path)[0]["code"]["kernels"]) > 2
    assert_same(rota.load(path)(z), jax.jit(fn)(z), 1e-12)


def test_state_parameters_and_batches(export):
    def fn(params, state, u):
        after = rk4(jnp.concatenate([state, params["gain"] * u]))
        return after, state - after

    gain, first, u = np.array([2.0]), normal(3, dtype=np.float64), np.ones(1)
    path = export(fn, u, params={"gain": gain}, state=first, sessions=True, batch=(4,), check=True)
    program, state = rota.load(path), first
    assert kernels_of(path)
    for turn in range(3):
        program.set_params({"gain": gain + turn})
        state, out = fn({"gain": gain + turn}, state, u)
        assert_same(program(u), out, 1e-12)


def test_the_same_source_gives_the_same_file(export):
    fn = each_of({"a": DERIVATIVES["hessian"], "b": lambda z: with_users_zeros(jnp.tile(z, 2)[:6])})
    assert export(fn, np.ones(4)).read_bytes() == export(fn, np.ones(4)).read_bytes()


def random_function(seed):
    """Each operation takes earlier values, so axes meet in many ways."""

    def fn(x):
        rng, values = np.random.default_rng(seed), [x, x.T, x[0]]
        for _ in range(25):
            a, b = (values[index] for index in rng.integers(len(values), size=2))
            fitted = jnp.resize(b, a.shape)
            axis = int(rng.integers(a.ndim))
            mask = rng.random(a.shape) < 0.5
            choices = [
                lambda a=a, b=fitted: a * b + a,
                lambda a=a, b=fitted: jnp.sin(a) - jnp.cos(b),
                lambda a=a, b=fitted: jnp.tanh(a) / (1 + b * b),
                lambda a=a, b=fitted: jnp.where(a > b, a, 0),
                lambda a=a, b=fitted: jnp.arctan2(a, 2 + jnp.exp(-b * b)),
                lambda a=a, mask=mask: a * np.where(mask, 0, 1.5) + 1,
                lambda a=a, axis=axis: jnp.cumsum(a, axis) / 4,
                lambda a=a, axis=axis: a - a.mean(axis, keepdims=True),
                lambda a=a, axis=axis: jnp.flip(a, axis).T,
                lambda a=a, b=fitted, axis=axis: jnp.concatenate([a, b], axis)[1:19],
                lambda a=a, b=b: jnp.outer(a.ravel()[:5], b.ravel()[-7:]),
                lambda a=a, b=b: jnp.atleast_2d(a) @ jnp.resize(b, (a.shape[-1], 3)) / 4,
            ]
            value = choices[rng.integers(len(choices))]()
            values.append(value if 0 < value.size < 100 else a)
        return jnp.concatenate([value.ravel()[:6] for value in values[-6:]])

    return fn


@pytest.mark.parametrize(
    "seed", [*range(9), *(pytest.param(n, marks=pytest.mark.long) for n in range(9, 150))]
)
def test_random_functions(export, seed):
    fn = [lambda f: f, jax.jacfwd, lambda f: jax.grad(lambda x: f(x).sum())][seed % 3](
        random_function(seed)
    )
    x = normal(2 + seed % 2, 3 + seed % 4, dtype=np.float64, seed=seed)
    path = export(fn, x)
    assert kernels_of(path)
    assert_same(rota.load(path)(x), jax.jit(fn)(x), 1e-11)


def test_a_vmap_of_a_plant_and_a_map_of_many_are_written_out(export):
    z = normal(1000, 4)
    for fn, given in (jax.vmap(rk4), z[:600]), (lambda z: lax.map(rk4, z, batch_size=8), z):
        path = export(fn, given)
        assert kernels_of(path) and "while" not in ops_of(path)
        assert_same(rota.load(path)(given), jax.jit(fn)(given), 1e-5)


def test_a_loop_whose_results_are_empty_or_that_has_other_steps(export):
    def fn(x, us):
        def turn(x, u):
            x = rk4(jnp.concatenate([x, u]))
            x = rk4(jnp.concatenate([x, jnp.fft.rfft(x)[1:].imag / 4]))
            return x, x

        return lax.scan(turn, x, us)[1], roll_out(x, us)[1][1][:, :0]

    args = normal(3, dtype=np.float64), normal(70, 1, dtype=np.float64)
    path = export(fn, *args)
    assert kernels_of(path) and "while" in ops_of(path)
    assert_same(rota.load(path)(*args), jax.jit(fn)(*args), 1e-11)


def with_a_plant(fn):
    return lambda x: (fn(x), rk4(jnp.resize(x[:2], 4)))


def in_a_scope(x):
    with jax.named_scope("transpose(A)"):
        return jnp.concatenate([x[:2], jnp.zeros(2)]) @ x


def finished_jacobian(x):
    return jnp.concatenate([jax.jacfwd(lambda z: z**2)(x[:2])[0], jnp.zeros(2)]) @ x


AS_UNDER_JIT = {
    "a scope's name": in_a_scope,
    "a finished Jacobian": lambda x: jax.jacfwd(lambda z: z[:2] ** 2)(x[[0, 1, 0, 1],]) @ x,
    "a finished gradient": lambda x: jax.grad(lambda z: z[0] ** 2)(x[[0, 1, 0, 1],]) * x,
    "one in a primal": lambda x: jax.value_and_grad(finished_jacobian)(x)[0],
    "a mask through a call": lambda x: jax.jit(lambda m, x: m * x)((x < 9).astype(float), x),
    "a reshaped mask": lambda x: (x < 9).astype(float).reshape(2, 2) * x.reshape(2, 2),
    "a norm": lambda x: jnp.sqrt(jnp.square(x * 1e200)),
    "offsets": lambda x: x + 1e17 - 1e17,
    "a sum of negative zeros": lambda x: jnp.arctan2((-x[:2] * 0).sum(), -x[0]),
    "a product of them": lambda x: jnp.arctan2(-(x[:2] - x[:2]) @ x[:2], -x[0]),
    "a zero added": lambda x: jnp.arctan2(-(x[:2] - x[:2]) + np.array([0.0, 1]), -x[0]),
    "a padded window": lambda x: lax.reduce_window(x, 1.0, lax.add, (3,), (1,), ((2, 0),)),
}


def test_what_is_more_than_rounding_is_as_under_jit(export):
    fn, x = with_a_plant(each_of(AS_UNDER_JIT)), np.array([0.5, 2, np.inf, np.nan])
    path = export(fn, x)
    assert kernels_of(path)
    ours, theirs = rota.load(path)(x)[0], jax.jit(fn)(x)[0]
    for name in AS_UNDER_JIT:
        np.testing.assert_allclose(ours[name], theirs[name], 1e-14, err_msg=name)


def test_a_constant_table_is_read_from_memory(written_out, export):
    def plant(points):
        grid = np.linspace(-3, 3, points)
        return lambda z: rk4(z.at[3].set(jnp.interp(z[0], grid, np.cos(grid))))

    sizes = [
        split_file(export(plant(points), np.ones(4)))[0]["code"]["text"]["size"]
        for points in (16, 400)
    ]
    assert sizes[1] < 1.5 * sizes[0]
    program, jit = written_out(plant(400), np.ones(4)), jax.jit(plant(400))
    for seed in range(20):
        z = 2 * normal(4, dtype=np.float64, seed=seed)
        assert_same(program(z), jit(z), 1e-13)


def test_a_long_loop_of_fixed_length_stops_at_a_deadline_too(export):
    def fn(z):
        return lax.fori_loop(0, 2**50, lambda _, z: jnp.concatenate([rk4(z), z[3:]]), z)

    path = export(fn, jax.ShapeDtypeStruct((4,), np.float64))
    assert [step.get("ends") for step in steps_of(path)] == [True]
    with pytest.raises(rota.DeadlineError):
        rota.load(path).call(np.ones(4), timeout=0.01)


@pytest.mark.filterwarnings("ignore:jax.debug.print")
def test_operations_without_results_or_elements(export):
    def turn(i, z):
        lax.cond(z[0] > 0, lambda: jax.debug.print("{}", i), lambda: None)
        return jnp.concatenate([rk4(z), z[3:] + lax.linalg.lu(z[:3, None][:, :0])[0].sum()])

    def fn(z):
        return lax.fori_loop(0, 50, turn, z)

    z = normal(4, dtype=np.float64)
    assert_same(rota.load(export(fn, z))(z), jax.jit(fn)(z), 1e-11)


def test_many_separate_pieces_become_one_kernel(written_out):
    zs = list(normal(20, 4, dtype=np.float64))

    def fn(zs):
        return list(map(rk4, zs))

    assert_same(written_out(fn, zs)(zs), jax.jit(fn)(zs), 1e-13)


def test_a_fusion_that_gathers_from_a_pad_is_exported(load):
    def fn(x, i):
        taken = jnp.log(jnp.pad(x, 1, constant_values=1)[i])
        return taken / i

    args = np.arange(1.0, 6), np.array([[1, 2], [3, 6]])
    assert_same(load(fn, *args, straight_line=False)(*args), fn(*args), 1e-15)
