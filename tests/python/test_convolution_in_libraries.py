"""Flax's and Equinox's convolutional layers become the fewest steps."""

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import pytest

import rota
from helpers import assert_same, normal, ops_of, split_file


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        def layer(x, size, **options):
            return nn.BatchNorm(True)(nn.Conv(32, (size, size), use_bias=False, **options)(x))

        y = nn.relu6(layer(nn.relu(layer(x, 3)), 3, feature_group_count=32))
        return nn.max_pool(nn.relu(layer(y, 3) + layer(x, 1)), (3, 3), (2, 2), "SAME")


@pytest.mark.parametrize("as_params", [False, True])
def test_batch_norm_and_residuals_take_no_steps_of_their_own(export, as_params):
    x = normal(1, 12, 12, 16)
    shapes = jax.eval_shape(Block().init, jax.random.key(0), x)
    first, second = (
        jax.tree_util.tree_map_with_path(
            lambda path, leaf, seed=seed: (abs if "var" in str(path) else np.positive)(
                normal(*leaf.shape, seed=seed + sum(map(ord, str(path)))) / 4
            ),
            shapes,
        )
        for seed in (0, 1)
    )
    if as_params:
        path = export(Block().apply, x, params=first, batch=(1, 3))
    else:
        path = export(lambda x: Block().apply(first, x), x, batch=(1, 3))
    for entry in split_file(path)[0]["entries"]:
        assert [step["op"] for step in entry["steps"]] == ["convolution"] * 4 + ["pooling"]
    program, rows = rota.load(path), normal(3, 1, 12, 12, 16)
    assert_same(program(x), jax.jit(Block().apply)(first, x), 1e-5)
    if as_params:
        program.set_params(second)
    expected = jax.jit(jax.vmap(Block().apply, (None, 0)))(second if as_params else first, rows)
    assert_same(program.map(rows), expected, 1e-5)


def test_a_network_with_its_channels_first_is_only_transposed_at_its_ends(export):
    shapes = jax.eval_shape(lambda: eqx.nn.Conv2d(16, 16, 3, padding=1, key=jax.random.key(0)))
    layer = jax.tree.map(lambda leaf: normal(*leaf.shape) / 8, shapes)
    mean, spread, gain = (abs(normal(16, 1, 1, seed=seed)) + 1 for seed in range(3))

    def fn(x):
        x = eqx.nn.MaxPool2d(2, 2)(jax.nn.relu(layer(x)))
        return jax.nn.relu(x + gain * ((layer(jax.nn.relu(layer(x))) - mean) / spread))

    x = normal(2, 16, 20, 20)
    for each, image in ((fn, x[0]), (jax.vmap(fn), x)):
        path = export(each, image)
        assert ops_of(path)[1:-1] == ["convolution", "pooling", "convolution", "convolution"]
        assert_same(rota.load(path)(image), jax.jit(each)(image), 1e-5)
