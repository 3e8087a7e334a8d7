"""Small weights as qwix and Flax make them."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import qwix
from qwix._src.core import dot_general, qarray

import rota
from helpers import assert_same, normal
from small_weights import File, bytes_of

pytestmark = pytest.mark.filterwarnings("ignore:'VariableState' was removed")

WIDTH, WORDS = 256, 320
IDS = np.array([5, 0, WORDS - 1], np.int32)


class Block(nn.Module):
    dtype: object
    param_dtype: object

    @nn.compact
    def __call__(self, x, _):
        types = {"dtype": self.dtype, "param_dtype": self.param_dtype}
        heads = nn.DenseGeneral((4, WIDTH // 4), **types)(nn.RMSNorm(**types)(x))
        return x + nn.DenseGeneral(WIDTH, (-2, -1), **types)(nn.gelu(heads)), None


class Model(nn.Module):
    dtype: object = np.float32
    param_dtype: object = np.float32
    is_scanned: bool = False

    @nn.compact
    def __call__(self, ids):
        table = nn.Embed(WORDS, WIDTH, dtype=self.dtype, param_dtype=self.param_dtype)
        layers = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "length": 2}
        block = nn.scan(nn.remat(Block), **layers) if self.is_scanned else Block
        x, _ = block(self.dtype, self.param_dtype)(table(ids), None)
        return table.attend(x)


def random_params(model):
    shapes = jax.eval_shape(model.init, jax.random.key(0), IDS)["params"]
    return jax.tree.map(lambda s: jnp.asarray((normal(*s.shape) / 16).astype(s.dtype)), shapes)


@pytest.mark.parametrize(
    ("dtype", "name", "tolerance"),
    [
        (np.float32, "bf16", 1e-5),
        pytest.param(jnp.bfloat16, "bf16 by bf16", 3e-2, marks=pytest.mark.long),
    ],
)
def test_flax_with_a_param_dtype(export, dtype, name, tolerance):
    model = Model(dtype, jnp.bfloat16, is_scanned=True)
    variables = {"params": random_params(model)}
    file = File(export(model.apply, IDS, params=variables))
    assert file.formats() == [name] * 5
    assert file.shares_its_table()
    assert_same(rota.load(file.path)(IDS), jax.jit(model.apply)(variables, IDS), tolerance)


RULES = {
    "int8": ({"weight_qtype": "int8"}, "i8"),
    "int4 by block": ({"weight_qtype": "int4", "tile_size": 32}, "int4 scales"),
    "int4 with zeros": (
        {"weight_qtype": "int4", "tile_size": 64, "weight_calibration_method": "minmax"},
        "int4 scales zeros",
    ),
    "activations too": ({"weight_qtype": "int8", "act_qtype": "int8"}, "i8 by i8"),
    "int4 and activations": ({"weight_qtype": "int4", "act_qtype": "int8"}, "int4"),
}


@pytest.mark.parametrize(
    "rule",
    [name if "block" in name else pytest.param(name, marks=pytest.mark.long) for name in RULES],
)
@pytest.mark.parametrize("as_params", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_model_that_qwix_has_quantized(export, rule, as_params):
    options, name = RULES[rule]
    provider = qwix.PtqProvider([qwix.QuantizationRule(module_path="Block.*", **options)])
    model = qwix.quantize_model(Model(), provider)
    shapes = jax.eval_shape(model.init, jax.random.key(0), IDS)["params"]
    quantize = jax.jit(lambda params: qwix.quantize_params(params, shapes))
    variables = {"params": quantize(random_params(Model()))}
    if as_params:
        file = File(export(model.apply, IDS, params=variables))
    else:
        file = File(export(functools.partial(model.apply, variables), IDS))
    assert file.formats() == sorted(["f32", name, name])
    assert file.weight_bytes < 1.03 * bytes_of(variables)
    assert_same(rota.load(file.path)(IDS), jax.jit(model.apply)(variables, IDS), 1e-4)


def test_each_of_qwixs_three_products_is_one_step(export):
    x, axes = normal(3, 512), (((1,), (0,)), ((), ()))
    forms = (
        dot_general._slow_dot_general,
        dot_general._fast_dot_general,
        dot_general.loop_dot_general,
    )
    ways = [
        qarray.HowToQuantize(qtype=q, channelwise_axes=[1], tiled_axes={0: 128})
        for q in ("int8", "int4")
    ]
    weights = jax.jit(lambda w: [qarray.quantize(w, way) for way in ways])(normal(512, 64))

    def fn(x):
        return [form(x + index, w, axes) for index, form in enumerate(forms) for w in weights]

    file = File(export(fn, x))
    assert file.formats() == ["i8 scales"] * 3 + ["int4 scales"] * 3
    assert file.weight_bytes < 1.05 * bytes_of(weights)
    assert_same(rota.load(file.path)(x), jax.jit(fn)(x), 2e-6)
