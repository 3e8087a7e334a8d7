"""What real networks ask of convolutions: batch norm, residuals, Winograd, upsampling, pooling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, join_file, normal, ops_of, split_file, steps_of

EPSILON = np.finfo(np.float32).eps
# As docs/models.md states it, in epsilons of a window's largest input times the weights' sizes.
WINOGRAD_TOLERANCE = 4


def whole(*shape, seed=0):
    return np.round(normal(*shape, seed=seed))


def nhwc(x, kernel, padding="SAME", **options):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, None, None, numbers, **options)


def max_pool(x, window, strides=None, padding="VALID"):
    strides = strides or [1] * len(window)
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *window, 1), (1, *strides, 1), padding)


def exactly(x, kernel):
    """A padded 3x3 convolution in float64, term by term."""
    x = np.pad(x.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        return np.einsum("nhwcij,ijco->nhwo", windows, kernel.astype(float))


def convolutions_of(path):
    return [step for step in steps_of(path) if step["op"] == "convolution"]


def test_images_of_any_size_share_a_batch(export):
    kernel, up = whole(3, 3, 16, 16), whole(4, 4, 16, 3)
    mean, scale = whole(16), whole(16, seed=1)

    def fn(x):
        y = jax.nn.relu(x + (nhwc(x[None], kernel)[0] - mean) * scale)
        y = max_pool(
            nhwc(y[None], kernel[:, :, :1], feature_group_count=16), (2, 2), padding="SAME"
        )
        return lax.conv_transpose(y, up, (2, 2), "SAME")[0]

    options = {"shapes": ["h, w, _"], "sizes": {"h": (12,), "w": (14,)}, "batch": (4,)}
    program = rota.load(export(fn, whole(12, 14, 16), **options))
    program.map(np.full((4, 12, 14, 16), np.nan, np.float32))  # which stays in the padding
    for shape in ((3, 7, 9, 16), (1, 12, 2, 16)):
        assert_same(program.map(whole(*shape)), jax.jit(jax.vmap(fn))(whole(*shape)))


def test_layers_in_a_scan(export):
    def fn(x, layers):
        def layer(x, own):
            return jnp.clip(x + nhwc(x, own[0]) * own[1] + own[2], 0.0, 5.0), None

        return lax.scan(layer, x, layers)[0]

    x, layers = whole(1, 8, 8, 16), (whole(3, 3, 3, 16, 16), whole(3, 16), whole(3, 16, seed=1))
    assert_same(rota.load(export(fn, x, layers))(x, layers), jax.jit(fn)(x, layers))


ENDINGS = [
    lambda y, v, r: (y + v[0] - v[1]) * v[2] * v[3] + v[4] - v[5] + r,
    lambda y, v, r: (y * v[0] + v[1]) * v[2],
    lambda y, v, r: (y - v[0] - v[1]) / 2 * v[2, 0],
    lambda y, v, r: v[0] - y,
    lambda y, v, r: 4 / jnp.maximum(y, 8).clip(max=8),
    lambda y, v, r: (y + r) * v[0] + r,
    lambda y, v, r: jnp.maximum(jnp.minimum(y + v[:, 0][:, None], 3), 0),
    lambda y, v, r: jax.nn.relu6(y * v.T.reshape(6, 8)[1]) - 1,
    lambda y, v, r: jax.nn.relu(y + r[:, :1, :1]),
    lambda y, v, r: y.transpose(0, 2, 1, 3) * v[0] + r,
    lambda y, v, r: y.reshape(2, 36, 2, 4) * v[0, :4] + r.reshape(2, 36, 2, 4),
    lambda y, v, r: y.reshape(2, 6, 8, 6) * v[:, 0] + 1,
    lambda y, v, r: (y * v[0], y + y),
    lambda y, v, r: y * jnp.where(v[0] > 0, jnp.inf, v[0]) + v[1],
]


@pytest.mark.parametrize("groups", [1, 8])
def test_any_arithmetic_after_a_convolution_is_kept(load, groups):
    def fn(x, v, r):
        kernels = (whole(3, 3, 8 // groups, 8, seed=seed) for seed in range(len(ENDINGS)))
        sums = (nhwc(x, kernel, feature_group_count=groups) for kernel in kernels)
        return [ending(y, v, r) for ending, y in zip(ENDINGS, sums, strict=True)]

    args = whole(2, 6, 6, 8), whole(6, 8), whole(2, 6, 6, 8, seed=1)
    assert_same(load(fn, *args)(*args), jax.jit(fn)(*args))


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """Gives a 3x3 convolution by Winograd, and the same term by term."""
    path = tmp_path_factory.mktemp("tiled") / "tiled.rota"

    def fn(x, kernel):
        return nhwc(x, kernel), nhwc(x, kernel, precision="highest")

    rota.export(fn, normal(1, 15, 14, 80), normal(3, 3, 80, 24), path=path, check=False)
    assert sorted("winograd" in step for step in convolutions_of(path)) == [False, True]
    return rota.load(path, threads=3)


def hard_cases():
    x, kernel = normal(1, 15, 14, 80), normal(3, 3, 80, 24)
    spike = np.zeros((3, 3, 1, 1), np.float32)
    spike[0, 0] = 1
    board = np.indices((15, 14)).sum(0)[..., None].astype(np.float32) % 2 * 2 - 1
    return {
        "normal": (x, kernel),
        "one sign": (abs(x), abs(kernel)),
        "offset": (x + 1e4, kernel - kernel.mean((0, 1))),
        "checkerboard": (board * (100 + x), abs(kernel)),
        "pixels of any size": (x * np.exp(8 * normal(1, 15, 14, 1)), kernel),
        "channels of any size": (x * np.exp(8 * normal(80)), kernel * np.exp(-8 * normal(80, 1))),
        "one tap": (x, kernel * spike),
        "nearly overflowing": (np.sign(x) * np.float32(3e38), kernel * 1e-3),
    }


@pytest.mark.parametrize("name", hard_cases())
def test_winograd_stays_within_its_tolerance(tiled, name):
    x, kernel = hard_cases()[name]
    padded = np.pad(abs(x), [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(float)
    largest = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((-2, -1))
    bound = WINOGRAD_TOLERANCE * EPSILON * (largest @ abs(kernel).astype(float).sum((0, 1)))
    exact, (ours, _) = exactly(x, kernel), tiled(x, kernel)
    assert (abs(ours - exact) <= bound).all()


def test_winograd_is_as_accurate_as_plain_sums_and_exact_on_integers(tiled):
    x, kernel = hard_cases()["normal"]
    ours, plain = (np.std(each - exactly(x, kernel)) for each in tiled(x, kernel))
    assert ours < plain
    x, kernel = np.round(20 * x), np.round(20 * kernel)
    np.testing.assert_array_equal(tiled(x, kernel)[0], exactly(x, kernel))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_an_input_changes_no_bit_outside_its_windows(tiled, value):
    x, kernel = hard_cases()["normal"]
    before, is_near = tiled(x, kernel)[0], np.zeros((1, 15, 14), bool)
    for row, column in ((0, 0), (4, 7), (9, 2), (14, 13)):
        x[0, row, column, 70] = value
        is_near[0, max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    after = tiled(x, kernel)[0]
    np.testing.assert_array_equal(after[~is_near], before[~is_near])
    assert_same(after[is_near], exactly(x, kernel)[is_near].astype(np.float32), 1e-6)


def test_winograds_bits_do_not_depend_on_the_threads(export):
    kernel, x = normal(3, 3, 96, 80), normal(2, 13, 17, 96)
    path = export(lambda x: nhwc(x, kernel), x)
    for threads in (2, 5):
        assert_same(rota.load(path, threads=threads)(x), rota.load(path, threads=1)(x))


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_spoils_what_it_does_in_jax(load, value):
    """It does so where it meets only padding, although that is not multiplied."""
    kernel = whole(3, 3, 70, 20)
    kernel[0, 1, 69, 17] = value

    def fn(x, given):
        return [
            (nhwc(x, k), nhwc(x, k, precision="highest"), lax.conv_transpose(x, k, (2, 3), "SAME"))
            for k in (kernel, given)
        ]

    x = whole(1, 9, 8, 70)
    program = load(fn, x, kernel)
    for given in (kernel[::-1].copy(), whole(3, 3, 70, 20)):
        assert_same(program(x, given), jax.jit(fn)(x, given))


def test_padding_by_hand_is_not_stored(export):
    def fn(x, kernel):
        spread = lax.pad(x, 0.0, [(0, 0, 0), (2, 0, 0), (1, 3, 0), (0, 0, 0)])
        causal = jnp.pad(x, [(0, 0), (0, 0), (4, 0), (0, 0)])
        return nhwc(spread, kernel, [(-1, 1), (2, -2)]), nhwc(causal, jnp.flip(kernel, 1), "VALID")

    args = whole(2, 7, 9, 20), whole(2, 5, 20, 8)
    path = export(fn, *args)
    assert ops_of(path) == ["convolution"] * 2
    assert_same(rota.load(path)(*args), jax.jit(fn)(*args))


def test_transposed_convolutions_and_their_gradients(load):
    cases = [
        ((1, 40, 24), (16, 24, 20), (8,)),
        ((2, 9, 7, 17), (4, 3, 17, 33), (2, 3)),
        ((1, 6, 6, 8), (2, 2, 8, 3), (4, 4)),
        ((1, 4, 5, 6, 16), (3, 4, 2, 16, 8), (2, 2, 2)),
    ]

    def fn(pairs):
        results = []
        for pair, (*_, strides) in zip(pairs, cases, strict=True):
            y, pull = jax.vjp(lambda x, k, s=strides: lax.conv_transpose(x, k, s, "SAME"), *pair)
            results.append((y, pull(whole(*y.shape))))
        return results

    pairs = [(whole(*image), whole(*kernel)) for image, kernel, _ in cases]
    assert_same(load(fn, pairs)(pairs), jax.jit(fn)(pairs))


def test_pooling(export):
    def fn(x):
        holes = (0.0, lax.add, (1, 2, 3, 1), (1, 1, 2, 1), "VALID", (1, 2, 1, 1), (1, 1, 2, 1))
        return (
            max_pool(x, (3, 3), (2, 2), "SAME"),
            lax.reduce_window(x, jnp.inf, lax.min, (2, 2, 2, 1), (1, 1, 1, 1), "SAME"),
            lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4,
            max_pool(x.reshape(2, -1, 19), (5,), (3,)),
            lax.reduce_window(x, *holes),
            lax.reduce_window(x.ravel(), 0.0, lax.add, (9,), (1,), "SAME"),
            lax.reduce_window(
                x.reshape(2, 14, -1), -jnp.inf, lax.max, (1, 3, 3), (1, 2, 2), "SAME"
            ),
            lax.reduce_window(x, 1.0, lax.max, (1, 2, 2, 1), (1, 1, 1, 1), "VALID"),  # XLA's
            jnp.cumsum(x, 1),  # likewise
        )

    x = whole(2, 14, 15, 19)
    x[0, 3, 4], x[1, 0, 0], x[1, 7:10, 7:10] = np.nan, np.inf, -np.inf
    path = export(fn, x)
    assert ops_of(path).count("pooling") == 7
    assert_same(rota.load(path)(x), jax.jit(fn)(x))


def test_the_gradient_of_pooling_goes_to_the_element_that_jax_chooses(load):
    def fn(x):
        def gradient(start, combine, window, padding):
            y, pull = jax.vjp(
                lambda x: lax.reduce_window(x, start, combine, window, window, padding), x
            )
            return pull(whole(*y.shape))

        return (
            gradient(-jnp.inf, lax.max, (1, 2, 2, 1), "VALID"),
            gradient(jnp.inf, lax.min, (2, 3, 1, 2), "VALID"),
            gradient(-jnp.inf, lax.max, (1, 3, 2, 1), "SAME"),
        )

    x = whole(2, 14, 15, 9)
    x[0, 3, 4], x[0, 6, 6], x[1, 0, 0], x[1, 7:10, 7:10] = np.nan, np.nan, np.inf, -np.inf
    assert_same(load(fn, x)(x), jax.jit(fn)(x))


def test_impossible_steps_are_refused(export):
    def fn(x, kernel, scale):
        return max_pool(nhwc(x, kernel) * scale, (2, 2))

    path = export(fn, whole(1, 20, 20, 3), whole(3, 3, 3, 8), whole(8))
    for index, change, message in [
        (0, {"scale": {"buffer": "i2", "type": "f32[1,4]"}}, r"expected f32\[1,8\]"),
        (0, {"ceiling": -1}, "positive number"),
        (0, {"ceiling": "6"}, "positive number"),
        (1, {"kind": "mean"}, '"max", "min" or "sum"'),
        (1, {"shape": [2]}, "a length for each window"),
        (1, {"shape": [20, 20]}, "from 1 to 384"),
        (1, {"windows": [{}]}, "each of up to three"),
        (1, {"out": {"buffer": "o0", "type": "f32[1,19,19,4]"}}, "does not give"),
    ]:
        manifest, data = split_file(path)
        manifest["entries"][0]["steps"][index].update(change)
        with pytest.raises(rota.LoadError, match=message):
            rota.load(join_file(manifest, data))
