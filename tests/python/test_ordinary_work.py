"""Running sums, sines, transposes and oddly shaped work, which Rota does in its own way."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, bytes_stored, join_file, normal, ops_of, split_file, steps_of
from rota._xla.code import x86

RUNNING = (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)


@pytest.mark.parametrize("x64", [False, True])
def test_running_reductions_along_every_axis(export, x64):
    def fn(x, n):
        ways = [{"axis": 0}, {"axis": 1, "reverse": True}, {"axis": 2}]
        return [each(y, **way) for each in RUNNING for y in (x, n) for way in ways]

    x = 1 + normal(9, 21, 67, dtype=np.float64 if x64 else np.float32) / 50
    x[3, 4, 5], x[2, 7, 9], x[4, 7, 9] = np.nan, np.inf, -np.inf
    n = normal(9, 21, 67, dtype=np.int64 if x64 else np.int32) << 24
    with jax.enable_x64(x64):
        path = export(fn, x, n)
        assert_same(rota.load(path, threads=3)(x, n), jax.jit(fn)(x, n), 1e-14 if x64 else 1e-6)
    assert ops_of(path).count("cumulative") == 21  # all but the products of integers


def test_long_running_sums_do_not_drift(load):
    with jax.enable_x64():
        narrow, wide = np.full(10**6, 0.1, np.float32), np.full(10**6, 0.1)
        sums = load(lambda x, y: (jnp.cumsum(x), jnp.cumsum(y)), narrow, wide)(narrow, wide)
    counts = np.arange(1, 10**6 + 1)
    np.testing.assert_allclose(sums[0], counts * float(narrow[0]), rtol=2**-24)
    np.testing.assert_allclose(sums[1], counts * 0.1, rtol=2**-52)


def test_other_windows_are_left_to_xla(export):
    def fn(x):
        window = partial(lax.reduce_window, x, window_strides=(1,))
        return (
            window(1.0, lax.add, (1600,), padding=[(1599, 0)]),
            window(0.0, lax.add, (300,), padding=[(299, 0)]),
            window(0.0, lax.add, (1600,), padding=[(800, 799)]),
        )

    assert "cumulative" not in ops_of(export(fn, normal(1600)))


def elementary(xp, x, y):
    return (
        *(each(x) for each in (xp.sin, xp.cos, xp.tan, xp.arctan)),
        *(xp.arctan2(x, y), xp.arctan2(x, y[0]), abs(x) ** y, 2.5**y, x**4.0),
    )


def test_elementary_functions_are_within_a_rounding(export):
    x, y = normal(40, 51) * 30, normal(40, 51, seed=1)
    x[0, :5] = 0, np.inf, np.nan, 1e20, -0.0
    path = export(partial(elementary, jnp), x, y)
    assert ops_of(path).count("elementary") == 9
    with np.errstate(all="ignore"):
        expected = [each.astype("f4") for each in elementary(np, x.astype(float), y.astype(float))]
    for ours, exact in zip(rota.load(path)(x, y), expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=2**-23)


def test_rotary_embeddings_share_one_sine_and_cosine(export):
    def fn(x, position):
        for _ in range(3):
            angles = position * jnp.arange(32.0)
            x = x * jnp.cos(angles) + x[::-1] * jnp.sin(angles)
        return x

    args = normal(9, 32), np.float32(3)
    path = export(fn, *args, straight_line=False)  # as in a model, where this is a small share
    assert ops_of(path).count("elementary") == 2
    assert_same(rota.load(path)(*args), fn(*args), 1e-6)


def test_padded_batches_of_them(export):
    def fn(x):
        return jnp.cumsum(jnp.sin(x), 0), lax.cummax(x, 0, reverse=True)

    path = export(fn, normal(30, 64), shapes=["n, 64"], sizes={"n": [32]}, batch=[1, 2])
    assert {"cumulative", "elementary"} <= set(ops_of(path))
    requests = [normal(count, 64) for count in (5, 31)]
    for results, x in zip(zip(*rota.load(path).map(requests), strict=True), requests, strict=True):
        assert_same(results, fn(x), 1e-6)


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("cumulative", {"axis": 1}, "has no axis 1"),
        ("cumulative", {"reducer": "mean"}, 'no cumulative "mean" of f32'),
        ("cumulative", {"input": "o0"}, "overlaps"),
        ("cumulative", {"input": {"buffer": "i0", "type": "f32[5]"}}, r"expected f32\[5\]"),
        ("elementary", {"function": "sec"}, 'no function "sec"'),
        ("elementary", {"function": "pow"}, 'takes a "y"'),
        ("elementary", {"x": "o1"}, "overlaps"),
        ("elementary", {"x": {"buffer": "i0", "type": "f32[5]"}}, r"or f32\[\], got f32\[5\]"),
        ("elementary", {"out": {"buffer": "o1", "type": "i32[2000]"}}, "must be f32"),
    ],
)
def test_the_loader_refuses_bad_steps(both, tmp_path, op, change, message):
    manifest, data = split_file(both)
    next(step for step in manifest["entries"][0]["steps"] if step["op"] == op).update(change)
    (tmp_path / "bad.rota").write_bytes(join_file(manifest, data))
    with pytest.raises(rota.Error, match=message):
        rota.load(tmp_path / "bad.rota")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    path = tmp_path_factory.mktemp("both") / "both.rota"
    rota.export(lambda x: (jnp.cumsum(x), jnp.sin(x)), normal(2000), path=path, check=False)
    return path


def test_large_transposes_are_copies(export):
    def fn(x, image):
        return x + x.T, image.reshape(10, 16, 10, 16, 3).transpose(0, 2, 1, 3, 4), x.T.T[:2]

    args = normal(259, 259), normal(160, 160, 3)
    path = export(fn, *args)
    assert sum("strides" in step.get("from", {}) for step in steps_of(path)) == 2
    assert_same(rota.load(path)(*args), fn(*args))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_kernels_that_only_rearrange_are_copies(export, dtype):
    def fn(x, y):
        turned = lax.optimization_barrier(2 * y).transpose(2, 0, 1)
        return jnp.tile(x, (3, 2)), turned, jnp.tile(x[:, :5], (9, 9)), jnp.repeat(x, 4, 1)

    args = normal(30, 70, dtype=dtype), normal(21, 11, 67, dtype=dtype)
    with jax.enable_x64():
        path = export(fn, *args)
        assert_same(rota.load(path)(*args), fn(*args))
    copies = [step["to"]["buffer"] for step in steps_of(path) if step["op"] == "copy"]
    assert sorted(copies) == ["o0", "o1"]


@pytest.mark.parametrize("dtype", ["f4", "u1", "c8"])
@pytest.mark.parametrize(
    ("widths", "copies"),
    [
        ([(0, 0, 0), (1, 2, 0), (3, 0, 0)], 4),
        ([(1, 0, 0), (0, 0, 0), (0, 5, 0)], 3),
        ([(0, 0, 0), (1, -2, 0), (3, 0, 0)], 0),
        ([(0, 0, 0), (0, 0, 0), (0, 0, 1)], 0),
        ([(0, 0, 0), (0, 0, 0), (0, 99, 0)], 0),
    ],
)
def test_a_narrow_border_is_padded_by_copies(export, dtype, widths, copies):
    def fn(x, filler):
        return lax.pad(x, filler, widths)

    args = normal(9, 33, 70, dtype=dtype), np.array(7, dtype)
    path = export(fn, *args)
    assert ops_of(path).count("copy") == copies
    assert_same(rota.load(path)(*args), fn(*args))


def test_a_convolution_with_its_channels_first_is_turned_by_copies(export):
    fn = partial(lax.conv, window_strides=(1, 1), padding="SAME")
    args = normal(2, 24, 19, 17), normal(40, 24, 1, 1)
    path = export(fn, *args)
    assert ops_of(path) == ["copy", "convolution", "copy"]
    assert_same(rota.load(path)(*args), fn(*args), 1e-5)


@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_a_gather_by_several_indices_stores_one(export, mode):
    def fn(x, i, j):
        return x.at[i, j].get(mode=mode, fill_value=7 if mode == "fill" else None)

    i, j = np.random.default_rng(0).integers(-50, 50, (2, 130, 130), np.int32)
    if mode != "promise_in_bounds":
        i[0, :2], j[1, :2] = (2**31 - 1, -(2**31)), (2**31 - 1, 2**30)
    x = normal(*((37, 41) if mode != "promise_in_bounds" else (50, 61)))
    path = export(fn, x, i, j)
    assert bytes_stored(path).count(i.nbytes) == 2  # the index, and the result
    assert_same(rota.load(path)(x, i, j), jax.jit(fn)(x, i, j))


@pytest.mark.parametrize("mode", ["clip", "fill"])
@pytest.mark.parametrize("index_type", ["i4", "i8"])
def test_a_gather_along_the_last_axis_stores_its_indices(export, mode, index_type):
    def fn(x, i):
        columns = x.at[:, i[0]].get(mode=mode)
        return columns, jnp.take_along_axis(x, i, 1, mode=mode), x[0].at[i.T].get(mode=mode)

    x, i = normal(400, 37), np.random.default_rng(0).integers(-50, 50, (400, 45), index_type)
    i[0, :3] = np.iinfo(index_type).max, np.iinfo(index_type).min, np.iinfo(index_type).max // 2 + 2
    with jax.enable_x64(index_type == "i8"):
        path = export(fn, x, i)
        assert_same(rota.load(path)(x, i), jax.jit(fn)(x, i))
    assert 45 * 4 in bytes_stored(path)


SHORT_ROWS = {
    "bias": lambda x: jax.nn.relu(x + x[0]),
    "by rows": lambda x: jnp.tanh(x * x[:, :1]),
    "halves": lambda x: jnp.exp(x.astype("f2") - x[:, :1].astype("f2")),
    "beside an argmax": lambda x: (x > x[0], x[:, :12].argmax(1)),
}


@pytest.mark.parametrize("width", [16, 24])
@pytest.mark.parametrize("name", SHORT_ROWS)
def test_kernels_on_short_rows_keep_their_vectors(export, name, width):
    fn, x = SHORT_ROWS[name], normal(2048, width)
    path = export(fn, x)
    assert_same(rota.load(path)(x), jax.jit(fn)(x), 1e-6)
    manifest, data = split_file(path)
    code = manifest["code"]
    text = data[code["text"]["offset"] :][: code["text"]["size"]]
    assert sum(size <= 4 for size in x86.stored_sizes(text)) < width


def overlaps(a, b):
    sides = jnp.minimum(a[:, None, 2:], b[:, 2:]) - jnp.maximum(a[:, None, :2], b[:, :2])
    return sides.clip(0).prod(-1)


def paired_in_a_loop(a, b):
    return lax.fori_loop(0, 2, lambda _, a: a + overlaps(a, b).max(1)[:, None], a)


PAIRED = {
    "reduced": overlaps,
    "sliced": lambda a, b: (lambda d: d[..., 0] * d[..., 3])(a[:, None] - b),
    "columns": lambda a, b: a[:, :1] * b[:, 1] + (b[:, 2] - b[:, 0]),
    "mapped": jax.vmap(jax.vmap(lambda p, q: (p > q).all(), (None, 0)), (0, None)),
    "batched": lambda a, b: jax.vmap(overlaps)(a.reshape(2, -1, 4), b.reshape(2, -1, 4)),
    "in a loop": paired_in_a_loop,
}
LEFT_TOGETHER = {
    "kept": lambda a, b: a[:, None] * b,
    "dense": lambda a, b: a[:, :1] * b.ravel(),
    "few partners": lambda a, b: overlaps(a[:15], jnp.tile(b, (9, 1))),
}


@pytest.mark.parametrize("name", [*PAIRED, *LEFT_TOGETHER])
def test_the_coordinates_of_paired_points_are_stored_apart(export, name):
    fn = (PAIRED | LEFT_TOGETHER)[name]
    args = normal(260, 4), normal(302, 4, seed=1)
    path = export(fn, *args)
    assert_same(rota.load(path)(*args), jax.jit(fn)(*args), 1e-6)
    copies = {302 * 4 * count for count in (1, 2, 4)}.intersection(bytes_stored(path))
    assert bool(copies) == (name in PAIRED)


@pytest.mark.parametrize("dtype", [bool, "i1", "f2", jnp.bfloat16, jnp.int4, "c8"])
def test_paired_points_of_any_type(load, dtype):
    def fn(a, b):
        return (a.astype(dtype)[:, None] != b.astype(dtype)).sum(-1)

    args = np.round(normal(2, 200, 3))
    assert_same(load(fn, *args)(*args), jax.jit(fn)(*args))


COMPLEX_CONSTANTS = {
    "beside a fusion": lambda x: (x.max(1), x * 1j),
    "as a convolution's padding": lambda x: lax.conv(
        lax.pad(x[None, None] + 1j, np.complex64(0), [(0, 0, 0)] * 2 + [(1, 1, 0)] * 2),
        x[None, None, :3, :3] * 1j,
        (1, 1),
        "VALID",
    ),
    "as a loop's step": lambda x: lax.while_loop(
        lambda z: z != np.complex64(5j), lambda z: z + np.complex64(1j), 0j * x[0, 0]
    ),
}


@pytest.mark.parametrize("name", COMPLEX_CONSTANTS)
def test_complex_constants(load, name):
    fn, x = COMPLEX_CONSTANTS[name], normal(100, 100)
    assert_same(load(fn, x)(x), jax.jit(fn)(x), 1e-6)


def test_a_large_complex_state_may_be_cleared(load):
    def fn(state, x):
        return jnp.zeros_like(state).at[3].set(x), state.sum(0)

    x = normal(256, dtype="c8")
    program = load(fn, x, state=np.ones((256, 256), "c8"))
    assert_same([program(x), program(x)], [np.full(256, 256, "c8"), x])


def test_a_product_over_two_axes_leaves_the_larger_side_where_it_lies(export):
    def fn(x, w):
        return jnp.einsum("bde,edf->bf", jnp.tanh(x), w)

    args = normal(20, 50, 6), normal(6, 50, 90)
    path = export(fn, *args)
    assert [step["b"]["buffer"] for step in steps_of(path) if step["op"] == "matmul"] == ["i1"]
    assert_same(rota.load(path)(*args), fn(*args), 1e-5)


def test_rolls_copy_each_element_once(export):
    def fn(x):
        return jnp.roll(x, 3, 1), jnp.concatenate([x[:, 90:], x[:, :0], -x[:, :2], x[:, ::9]], 1)

    x = normal(200, 300)
    path = export(fn, x)
    sources = [step["from"]["buffer"] for step in steps_of(path) if step["op"] == "copy"]
    assert sources.count("i0") >= 3
    assert_same(rota.load(path)(x), fn(x))


def test_a_stencil_stores_no_shifted_copies(export):
    def fn(u):
        def step(_, u):
            return u.at[1:-1, 1:-1].set(u[2:, 1:-1] - u[:-2, 1:-1] + u[1:-1, 2:] - u[1:-1, :-2])

        return lax.fori_loop(0, 3, step, u)

    u = normal(80, 90, dtype=np.int32)
    path = export(fn, u)
    assert bytes_stored(path).count(78 * 88 * 4) == 1
    assert_same(rota.load(path)(u), jax.jit(fn)(u))


@pytest.mark.parametrize(
    ("formula", "left", "right", "matmul"),
    [
        ("bki,bjk->bij", (300, 5, 3), (300, 8, 5), None),
        ("ik,kj->ij", (9000, 11), (11, 3), "f32[9000,3]"),
        ("ik,kj->ij", (9000, 41), (41, 3), "f32[9000,3]"),
        ("k,kj->j", (20_000,), (20_000, 70), "f32[1,70]"),
        ("ki,k->i", (20_000, 70), (20_000,), "f32[1,70]"),
        ("ki,k->i", (300, 400), (300,), "f32[1,400]"),
        ("ki,kj->ij", (4200, 9), (4200, 20), "f32[9,20]"),
        ("hwc,wv->hvc", (40, 64, 3), (64, 48), "120]"),
        ("vw,hwc->vhc", (48, 64), (40, 64, 3), "120]"),
    ],
)
def test_odd_dots(export, formula, left, right, matmul):
    args = normal(*left), normal(*right)
    path = export(partial(jnp.einsum, formula), *args)
    outs = [step["out"]["type"] for step in steps_of(path) if step["op"] == "matmul"]
    assert [out.endswith(matmul) for out in outs] == ([True] if matmul else [])
    expected = np.einsum(formula, *(each.astype(float) for each in args)).astype("f4")
    assert_same(rota.load(path)(*args), expected, 1e-6)


def test_a_kernel_is_not_cut_unevenly_within_its_rows(export):
    def fn(x, scales, y):
        return x * scales[:, None], jnp.tanh(y)

    args = normal(3, 250_001), normal(3), normal(2**20)
    path = export(fn, *args)
    grids = {step["outputs"][0]["buffer"]: step["grid"][0] for step in steps_of(path)}
    assert grids["o0"] == 3 < grids["o1"]
    assert_same(rota.load(path)(*args), fn(*args), 1e-6)


@pytest.mark.parametrize("order", [60, 150])
def test_a_wide_triangular_solve_is_shared_by_columns(export, order):
    fn = partial(jax.scipy.linalg.solve_triangular, lower=True)
    args = np.eye(order, dtype="f4") + normal(order, order) / order, normal(order, 333)
    path = export(fn, *args)
    alone = rota.load(path, threads=1)(*args)
    assert_same(alone, fn(*args), 1e-6)
    assert_same(rota.load(path, threads=3)(*args), alone)
