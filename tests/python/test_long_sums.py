"""Products and convolutions of many terms, against NumPy in float64."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same

K = 300_000
BOUND = 1e-5


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def tenths(*shape):
    """Equal terms round the same way at each step, so their errors do not cancel."""
    return np.full(shape, 0.1, np.float32)


def error(ours, exact):
    return np.abs(ours - exact).max() / np.abs(exact).max()


def convolve(x, kernel, groups=1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, numbers, groups)


def convolve_exactly(x, kernel, groups=1):
    patches = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))
    return np.einsum("nyxchw,hwco->nyxo" if groups == 1 else "nyxchw,hwic->nyxc", patches, kernel)


PRODUCTS = {
    "matrices": ("ik,jk->ij", (3, K), (2, K)),
    "a right side that is read in place": ("ik,kj->ij", (3, K // 10), (K // 10, 32)),
    "a transposed left side": ("ki,kj->ij", (K // 10, 20), (K // 10, 20)),
    "more rows than are totalled at once": ("ik,kj->ij", (1600, 13000), (13000, 2)),
    "a vector and a matrix": ("k,kj->j", (K,), (K, 3)),
    "a matrix and a vector": ("ik,k->i", (3, 4 * K), (4 * K,)),
    "a vector and dense rows": ("k,jk->j", (K,), (8, K)),
    "vectors": ("k,k->", (K,), (K,)),
    "batches of vectors": ("kb,bk->b", (K, 3), (3, K)),
    "vectors with two axes": ("ikl,lkj->ij", (1, K // 100, 100), (100, K // 100, 1)),
    "batches": ("bik,bkj->bij", (2, 2, K), (2, K, 2)),
    "two axes in opposite orders": ("ikl,lkj->ij", (2, K // 100, 100), (100, K // 100, 2)),
}


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product(load, name, is_constant):
    formula, *shapes = PRODUCTS[name]
    for make in (uniform, tenths):
        a, b = (make(*shape) for shape in shapes)
        program = load(
            lambda a, given, b=b: jnp.einsum(formula, a, b if is_constant else given), a, b
        )
        assert error(program(a, b), np.einsum(formula, a.astype(float), b.astype(float))) < BOUND


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: jnp.dot(a, b, precision="F32_F32_F32"),
        lambda a, b: (a * (1 + 0j) @ (b * (1 + 0j))).real,
        lambda a, b: lax.dot(a, b.astype(jnp.float16), preferred_element_type=jnp.float32),
        lambda a, b: jax.nn.relu(a @ b - 7) + 7,
        lambda a, b: (b[:, 0] @ a.T)[:, None],
        lax.composite(lambda a, b: a @ b, "my.product"),
    ],
    ids=["an algorithm", "complex", "mixed types", "bias and relu", "transposed", "composite"],
)
def test_a_product_with_more_to_it(load, fn):
    a, b = tenths(3, K), np.ones((K, 2), np.float32)
    assert error(load(fn, a, b)(a, b), a.astype(float) @ b) < BOUND


def test_twenty_million_ones(load):
    y = np.ones((2, 20_000_000), np.float32)
    assert load(lambda y: y @ y.T, y)(y).tolist() == [[2e7, 2e7]] * 2


def test_the_covariance_of_a_picture_passes_the_self_check(load):
    picture = uniform(3, 1920 * 1080)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*jax.jit is off")  # as it is in JAX 0.9
        program = load(lambda y: jnp.cov(y), picture, check=True)
    assert error(program(picture), np.cov(picture.astype(float))) < BOUND


def test_no_constant_term_rounds_badly_at_any_depth(load):
    terms = np.linspace(1, 2, 2000, dtype=np.float32)
    for depth in (384, 700, 12288):
        a, b = np.repeat(terms[:, None], depth, 1), np.full((depth, 2), 0.7, np.float32)
        exact = depth * terms.astype(float)[:, None] * b[0]
        assert np.abs(load(jnp.matmul, a, b)(a, b) / exact - 1).max() < BOUND


@pytest.mark.parametrize(
    ("x_shape", "kernel_shape", "groups"),
    [
        ((1, 1, K + 9, 1), (1, K, 1, 1), 1),
        ((1, 601, 509, 1), (600, 500, 1, 1), 1),
        ((1, K // 3 + 1, 9, 1), (K // 3, 3, 1, 1), 1),
        ((1, 601, 501, 3), (600, 500, 1, 3), 3),
        ((1, 301, 301, 3), (300, 300, 3, 2), 1),
        ((1, 101, 101, 32), (100, 100, 32, 2), 1),
    ],
    ids=["a filter", "one channel", "a tall one", "depthwise", "few channels", "many channels"],
)
def test_a_convolution(load, x_shape, kernel_shape, groups):
    def fn(x, kernel):
        return jax.nn.relu(convolve(x, kernel, groups) + x[0, 0, 0, 0])

    program = load(fn, uniform(*x_shape), uniform(*kernel_shape))
    for make in (uniform, tenths):
        x, kernel = make(*x_shape), make(*kernel_shape)
        exact = convolve_exactly(x.astype(float), kernel.astype(float), groups) + x[0, 0, 0, 0]
        assert error(program(x, kernel), exact) < BOUND


@pytest.mark.parametrize(("images", "groups"), [(1, 1), (16, 1), (1, 2), (4, 2)])
def test_a_convolutions_weight_gradient(load, images, groups):
    def gradient(x, weights):
        kernel = jnp.zeros((3, 3, 2 // groups, 2))
        return jax.grad(lambda kernel: (convolve(x, kernel, groups) * weights).sum())(kernel)

    x, weights = tenths(images, 302, 302, 2), np.ones((images, 300, 300, 2), np.float32)
    exact = np.float64(x.flat[0]) * images * 300 * 300
    assert error(load(gradient, x, weights)(x, weights), exact) < BOUND


def test_a_convolution_in_four_dimensions(load):
    def fn(x, kernel):
        return lax.conv(x, kernel, (1,) * 4, "VALID")

    x, kernel = tenths(1, 2, *[21] * 4), np.ones((2, 2, *[20] * 4), np.float32)
    assert error(load(fn, x, kernel)(x, kernel), np.float64(x.flat[0]) * 2 * 20**4) < BOUND


def test_bits_depend_on_neither_the_threads_nor_the_other_rows_nor_packing(export):
    x, weight = uniform(50, 30_000) - 0.5, uniform(30_000, 32) - 0.5
    whole = rota.load(export(jnp.matmul, x, weight), threads=3)(x, weight)
    for rows in (1, 2, 7):
        for fn in (jnp.matmul, lambda x, _: x @ weight):
            program = rota.load(export(fn, x[:rows], weight), threads=1)
            assert_same(program(x[-rows:], weight), whole[-rows:])
