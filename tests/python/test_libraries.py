"""Programs from libraries that we did not write."""

import equinox as eqx
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx

import rota
from bench import library_workloads as workloads
from helpers import assert_same, normal, ops_of, python, steps_of


@pytest.mark.parametrize(
    ("make", "tolerance"),
    [(workloads.flax_cnn, 1e-5), (workloads.diffrax_solve, 1e-4), (workloads.mjx_step, 1e-4)],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_against_jit(load, make, tolerance):
    work = make()
    program = load(work.closed, *work.args, check=True)
    args = [arg * np.float32(0.99) for arg in work.args]
    assert_same(program(*args), jax.jit(work.closed)(*args), tolerance)


def test_a_solver_that_gives_up_fails_the_call(load):
    work = workloads.diffrax_solve()
    program = load(work.fn, *work.args)
    with pytest.raises(
        rota.CallError, match=r"library_workloads\.py:\d+: The maximum number of solver"
    ):
        program(work.args[0], work.args[1] * 1e6)


def test_optax_trains_with_its_state_in_the_instance(load):
    work = workloads.train_step()
    program, step, state = (
        load(work.fn, *work.args, state=work.state, check=True),
        jax.jit(work.fn),
        work.state,
    )
    losses = []
    for _ in range(5):
        state, loss = step(state, *work.args)
        losses.append(program(*work.args))
        assert_same(losses[-1], loss, 1e-5)
    assert losses == sorted(losses, reverse=True)
    assert_same(program.state, state, 2e-3)


def test_an_equinox_module_closed_over_or_as_an_argument(load):
    cell = eqx.nn.GRUCell(40, 24, key=jax.random.key(0))
    head = eqx.nn.MLP(24, 3, 32, 2, activation=jax.nn.gelu, key=jax.random.key(1))

    def fn(cell, inputs):
        last = jax.lax.scan(
            lambda hidden, x: (cell(x, hidden), None), np.zeros(24, np.float32), inputs
        )[0]
        return head(last), jax.tree.map(lambda weight: weight / 2, cell)

    other = eqx.nn.GRUCell(40, 24, key=jax.random.key(2))
    assert_same(
        load(fn, cell, normal(9, 40), check=True)(other, normal(9, 40)),
        jax.jit(fn)(other, normal(9, 40)),
        1e-5,
    )


def test_an_equinox_module_comes_back_as_itself_in_another_process(export):
    path = export(lambda: eqx.nn.Linear(2, 3, use_bias=False, key=jax.random.key(0)))
    source = """
        import sys, equinox, numpy, rota
        layer = rota.load(sys.argv[1])()
        print(type(layer).__name__, layer.in_features, layer(numpy.zeros(2)))
    """
    assert python(source, path) == "Linear 2 [0. 0. 0.]\n"


def test_resnet18_matches_jax_and_onnx_runtime(export):
    work = workloads.resnet18()
    path = export(work.closed, *work.args, check=True)
    assert ops_of(path).count("convolution") == 20
    logits = rota.load(path)(*work.args)
    assert_same(logits, jax.jit(work.fn)(work.weights, *work.args), 1e-5)
    assert_same(logits, work.other_peers["ONNX Runtime"](), 1e-5)


def from_linen():
    model = nn.Sequential([nn.Dense(40), nn.LayerNorm(), nn.relu, nn.Dense(3)])
    return model.apply, model.init(jax.random.key(0), normal(64))


def from_nnx():
    graph, params = nnx.split(nnx.Linear(64, 40, rngs=nnx.Rngs(0)))
    return lambda p, x: nnx.merge(graph, p)(x), params


def from_equinox():
    params, rest = eqx.partition(eqx.nn.MLP(64, 3, 40, 2, key=jax.random.key(0)), eqx.is_array)
    return lambda p, x: eqx.combine(p, rest)(x), params


@pytest.mark.parametrize("make", [from_linen, from_nnx, from_equinox])
def test_a_librarys_weights_can_be_parameters(load, make):
    fn, params = make()
    program = load(fn, normal(64), params=params)
    assert_same(program(normal(64)), fn(params, normal(64)), 1e-5)
    others = jax.tree.map(lambda leaf: normal(*leaf.shape, seed=7), params)
    program.set_params(others)
    assert_same(program(normal(64)), fn(others, normal(64)), 1e-5)


def test_flaxs_attention_is_one_step(export):
    x, counts = normal(2, 30, 16), np.array([12, 30], np.int32)
    in_linen = nn.MultiHeadDotProductAttention(2)
    params = jax.jit(in_linen.init)(jax.random.key(0), x)
    in_nnx = nnx.MultiHeadAttention(2, 16, decode=False, rngs=nnx.Rngs(0))

    def attend(x, counts):
        valid = np.arange(30) < counts[:, None]
        masks = nn.make_causal_mask(valid), nn.make_attention_mask(valid, valid)
        return in_nnx(in_linen.apply(params, x, mask=nn.combine_masks(*masks)), mask=masks[0])

    path = export(attend, x, counts)
    assert ["mask" in step for step in steps_of(path) if step["op"] == "attention"] == [False] * 2
    assert_same(rota.load(path)(x, counts), jax.jit(attend)(x, counts), 1e-5)


def test_flax_normalizations_are_fusions(export):
    x, gain = 3 * normal(6, 50, 140), normal(140)
    variables = {"params": {"scale": gain, "bias": -gain}}

    def fn(x, y, z):
        norms = (nn.LayerNorm(), nn.RMSNorm(), nn.GroupNorm(14))
        return [norm.apply(variables, each) for norm, each in zip(norms, (x, y, z), strict=True)]

    path = export(fn, x, x, x)
    assert "fusion" in ops_of(path)
    assert not any("reduce-window" in step.get("kernel", "") for step in steps_of(path))
    assert_same(rota.load(path)(x, x, x), jax.jit(fn)(x, x, x), 2e-6)
