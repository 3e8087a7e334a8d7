"""Exported programs in Node, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import lax_table
from helpers import assert_same, normal, ops_of, steps_of
from javascript import node
from rota import _ports
from test_primitives import ALL, COMPLEX, FLOATS, applicable, operands

LONG = pytest.mark.long


def in_node(path, *args):
    return node("return (await load(path)).call(args)", path=path, args=args)


@pytest.fixture
def compare(export):
    def run(fn, *args, ops=(), tolerance=1e-5, **options):
        path = export(fn, *args, cpu="wasm", **options)
        assert set(ops) <= set(ops_of(path))
        assert_same(in_node(path, *args), jax.tree.leaves(jax.jit(fn)(*args)), tolerance)
        return path

    return run


def test_products(compare):
    weight, kernel = normal(70, 37), normal(3, 3, 16, 24)

    def fn(x, y, image, counts):
        layout = ("NHWC", "HWIO", "NHWC")
        return (
            jax.nn.relu(x @ weight + 1),
            x.T @ y,
            counts @ counts.T,
            lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=layout),
            lax.conv_transpose(image, kernel, (2, 2), "SAME"),
            lax.conv_general_dilated(
                image, kernel[:, :, :1, :16], (2, 1), "SAME", None, None, layout, 16
            ),
            lax.reduce_window(image, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
        )

    args = normal(33, 70), normal(33, 50), normal(2, 14, 14, 16), normal(40, 50, dtype=np.int32)
    compare(fn, *args, ops=["matmul", "convolution", "pooling"])


def test_attention_and_rows(compare):
    def fn(q, k, v, x):
        return (
            jax.nn.dot_product_attention(q, k, v, is_causal=True),
            jax.nn.dot_product_attention(q[:, :1], k, v),
            jax.nn.softmax(x),
            jax.nn.standardize(x),
            jnp.cumsum(x, 1),
            lax.top_k(x, 5),
        )

    heads = [normal(1, 70, 4, 32, seed=seed) for seed in range(3)]
    compare(fn, *heads, normal(64, 300), ops=["attention", "softmax", "cumulative", "top_k"])


def test_sorts(compare):
    def fn(major, minor, x):
        return lax.sort((major, minor, x), num_keys=2), jnp.sort(x), jnp.argsort(x)

    major, minor = (normal(3, 200, dtype=np.int32, seed=seed) // 20 for seed in range(2))
    path = compare(fn, major, minor, normal(3, 200), tolerance=0)
    assert any("comparator" in step for step in steps_of(path))


def test_transforms(compare):
    """The square of the last length, which is prime, does not fit 32 bits."""

    def fn(image, signal, long):
        return jnp.fft.rfft2(image), jnp.fft.ifft(signal), jnp.fft.fft(long)

    signals = [normal(length, dtype=np.complex64) for length in (97, 70_001)]
    compare(fn, normal(24, 30), *signals, ops=["fft"])


def test_loops_and_libm(compare):
    def fn(xs, start):
        scanned = lax.scan(lambda h, x: (jnp.tanh(h + x), jnp.sin(h).sum()), xs[0], xs)
        collatz = lax.while_loop(
            lambda s: s[0] != 1,
            lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1),
            (start, 0),
        )
        chosen = lax.cond(start > 3, jnp.arctan2, jnp.fmod, xs[0], xs[1])
        return scanned, collatz, chosen, jax.random.bits(jax.random.key(start), (5,))

    compare(fn, normal(20, 9), np.int32(27))


def test_doubles_and_small_linear_algebra(compare):
    def fn(a, b):
        spd = a @ a.T + jnp.eye(12)
        return jnp.linalg.solve(a, b), jnp.linalg.cholesky(spd), jnp.linalg.qr(a), jnp.exp(b)

    with jax.enable_x64():
        args = normal(12, 12, dtype=np.float64), normal(12, dtype=np.float64)
        compare(fn, *args, ops=["lapack"], tolerance=1e-12)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_spectra_and_solves_of_64_rows(compare, dtype, tolerance):
    def fn(a, b):
        values, vectors = jnp.linalg.eigh(a)
        solved = jnp.linalg.solve(a + 20 * jnp.eye(64, dtype=dtype), b)
        return vectors * jnp.tanh(values) @ vectors.T, jnp.linalg.pinv(b), solved

    with jax.enable_x64():
        args = normal(64, 64, dtype=dtype), normal(64, 130, dtype=dtype)
        compare(fn, *args, ops=["lapack"], tolerance=tolerance)


def test_small_weights(compare):
    whole, scales = normal(128, 48, dtype=np.int8), normal(48)
    blocks = np.repeat(normal(4, 48), 32, 0)
    halves = normal(128, 48).astype(jnp.bfloat16)

    def fn(x, counts):
        return (
            x @ (jnp.asarray(whole).astype(np.float32) * scales),
            x[:1] @ (jnp.asarray(whole).astype(np.float32) * blocks),
            x @ jnp.asarray(halves).astype(np.float32),
            jnp.matmul(counts, whole, preferred_element_type=np.int32),
        )

    path = compare(fn, normal(9, 128), normal(9, 128, dtype=np.int8))
    assert any("scales" in step for step in steps_of(path))


@pytest.mark.parametrize("form", ["int8", pytest.param("int4", marks=LONG)])
def test_quantized_parameters(export, form):
    x, before, after = normal(3, 256), normal(256, 64), normal(256, 64, seed=1)
    path = export(lambda w, x: x @ w, x, params=before, quantize=form, cpu="wasm")
    runs = node(
        """const program = await load(path);
        const look = () => [program.getParams().params, program.call([x])[0]];
        const first = look();
        program.setParams({ params: after });
        return [first, look()];""",
        path=path,
        x=x,
        after=after,
    )
    for exact, (rounded, product) in zip([before, after], runs, strict=True):
        assert 0 < abs(rounded - exact).max() < (0.03 if form == "int8" else 0.6)
        assert_same(product, x @ rounded, 1e-5)


def test_every_element_type_goes_in_and_out(compare):
    with jax.enable_x64():
        dtypes = [_ports.numpy_dtype(name) for name in sorted(_ports.ELEMENTS)]
        args = [np.float32([[1, 0.5, 1], [0.25, 1, 1]]).astype(dtype) for dtype in dtypes]
        compare(lambda *args: [x.T for x in args], *args, tolerance=0)


@LONG
@pytest.mark.parametrize("table", ["STRUCTURAL", "PRODUCTS"])
@pytest.mark.parametrize("dtype", ALL, ids=lambda dtype: np.dtype(dtype).name)
def test_primitives(compare, table, dtype):
    with jax.enable_x64():
        args = operands(dtype)
        tolerance = 8 * float(jnp.finfo(dtype).eps) if dtype in FLOATS + COMPLEX else 0
        compare(applicable(getattr(lax_table, table), args), *args, tolerance=tolerance)


@LONG
def test_work_past_32_bits(compare):
    """2048 cubed wraps to 0."""
    compare(lambda a, b: (a @ b)[::100, ::100].sum(0) + (a @ b).max(), *[normal(2048, 2048)] * 2)
