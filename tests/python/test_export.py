"""Functions of many kinds give JAX's answers, on arguments other than the examples."""

import functools
import os

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rota
from helpers import (
    SAME_OPTIONS,
    XLA_ALONE,
    assert_same,
    normal,
    ops_of,
    python,
    split_file,
    steps_of,
)
from rota._jax.lowering import Function

KERNELS_ONLY = {
    "elementwise": lambda x: (jnp.tanh(x) * x + 1).sum(),
    "libm": lambda x: (
        jnp.sin(x),
        jnp.arctan2(x, 2),
        jnp.abs(x) ** 1.3,
        jnp.fmod(x, 0.3),
        jnp.cbrt(x),
    ),
    "softmax": lambda x: jax.nn.softmax(x, axis=0),
    "transpose": lambda x: x.reshape(5, 8, 33).transpose(2, 0, 1),
    "gather and scatter": lambda x: x.at[jnp.argmax(x, 0)].add(x[:33] * 2),
    "cumulative": lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0)),
    "scan": lambda x: lax.scan(lambda c, row: (jnp.sin(c) + row, c.sum()), x[0], x),
    "while": lambda x: lax.while_loop(lambda y: jnp.abs(y).max() > 0.1, lambda y: y * 0.7, x),
    "small while": lambda x: lax.while_loop(
        lambda y: y < 100, lambda y: y * 1.5 + 1, jnp.abs(x[0, 0])
    ),
    "cond": lambda x: [lax.cond(s * x[0, 0] > 0, jnp.exp, jnp.negative, x) for s in (1, -1)],
    "switch": lambda x: lax.map(
        lambda i: lax.switch(i, [jnp.sin, jnp.cos, jnp.abs], x), jnp.arange(-1, 4) + (x[0, 0] > 9)
    ),
    "gradient": jax.grad(lambda x: jnp.sum(jax.nn.logsumexp(x, 1) ** 2)),
    "input, constant and twin as outputs": lambda x: (x, np.arange(3.0), 2, y := x + 1, y),
    "denormals": lambda x: x * 1e-30 * (x * 1e-9),
    "nothing": lambda x: (),
}


@pytest.mark.parametrize("name", KERNELS_ONLY)
def test_kernels_give_jaxs_bits(load, name):
    fn = KERNELS_ONLY[name]
    program = load(fn, normal(40, 33), **XLA_ALONE)
    reference = jax.jit(fn, compiler_options=SAME_OPTIONS)
    for seed in (1, 2):
        assert_same(program(normal(40, 33, seed=seed)), reference(normal(40, 33, seed=seed)))


@pytest.mark.parametrize(
    "dtype",
    [
        np.bool_,
        np.int8,
        np.int16,
        np.int32,
        np.int64,
        np.uint8,
        np.uint16,
        np.uint32,
        np.uint64,
        np.float16,
        ml_dtypes.bfloat16,
        np.float32,
        np.float64,
        np.complex64,
        np.complex128,
    ],
)
def test_every_element_type_crosses_the_boundary(load, dtype):
    constant, x = normal(3, 5, dtype=dtype, seed=1), normal(5, 3, dtype=dtype)
    with jax.enable_x64():

        def fn(x, wide):
            return x.T * constant, wide.astype(dtype)

        args = (x, np.abs(normal(9, dtype=np.float64)))
        assert_same(load(fn, *args)(*args), jax.jit(fn)(*args))


def test_large_kernels_are_split_and_any_thread_count_agrees(export):
    x = normal(1024, 1024)
    path = export(lambda x: jnp.sin(jnp.exp(x)) @ x[:, :70], x)
    assert max(step.get("grid", [1])[0] for step in steps_of(path)) > 1
    results = [rota.load(path, threads=threads)(x) for threads in (1, 2, 5)]
    assert_same(results[0], jnp.sin(jnp.exp(x)) @ x[:, :70], 1e-5)
    assert_same(results[1:], results[:1] * 2)


def test_scalars_empty_arrays_and_unused_arguments(load):
    def fn(scale, count, flag, empty, unused):
        return jnp.where(flag, scale * count, empty.sum()), empty.T, jnp.float16(2) * scale

    program = load(fn, 1.0, 1, True, np.zeros((0, 3)), np.zeros(4))
    assert [port.type for port in program.inputs] == [
        "f32[]",
        "i32[]",
        "bool[]",
        "f32[0,3]",
        "f32[4]",
    ]
    args = (2.5, 3, True, np.zeros((0, 3)), np.ones(4))
    assert_same(program(*args), jax.jit(fn)(*args))
    assert load(lambda: jnp.arange(3))().tolist() == [0, 1, 2]


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_prng_keys(load, make_key):
    def fn(key):
        first, second = jax.random.split(key)
        return first, jax.random.randint(second, (50,), 0, 1000), jax.random.bits(make_key(9), (3,))

    program = load(fn, make_key(0))
    key, *draws = jax.jit(fn)(make_key(7))
    expected = (jax.random.key_data(key), *draws)
    assert_same(program(make_key(7)), expected)
    assert_same(program(np.array([0, 7], np.uint32)), expected)


def test_weights_are_stored_once_and_folded(export):
    weight = jnp.asarray(normal(300, 200))
    inner = jax.jit(lambda x: x @ (2 * weight.T))

    def fn(x):
        return inner(x), inner(x + 1)

    path = export(fn, normal(4, 200))
    assert weight.nbytes < path.stat().st_size < 1.1 * weight.nbytes
    assert sorted(ops_of(path)) == ["kernel", "matmul", "matmul"]
    assert_same(rota.load(path)(normal(4, 200, seed=1)), fn(normal(4, 200, seed=1)), 1e-5)


def test_names_follow_the_parameters(load):
    def fn(params, out, *rest, scale=2):
        return {"b": params["w"] * scale, "a": [out, rest[0]]}

    program = load(fn, {"w": 1.0, "layers": [(2.0,)]}, 3.0, 4.0)
    assert [port.name for port in program.inputs] == [
        "params.layers.0.0",
        "params.w",
        "out",
        "rest.0",
    ]
    assert [port.name for port in program.outputs] == ["out.a.0", "out.a.1", "out.b"]
    assert [port.name for port in load(functools.partial(jnp.add, 1), 1.0).outputs] == ["out"]
    assert [port.name for port in load(lambda out: (out, out), 1.0).outputs] == ["out.0", "out.1"]


def test_the_file_records_only_instructions_that_it_uses(export):
    x = normal(64)
    features = split_file(export(lambda x: x * x + 1, x))[0]["cpu"]["features"]
    assert set(features) <= {"avx", "avx2", "fma"}
    assert split_file(export(lambda x: x * x + 1, x, cpu="x86-64-v2"))[0]["cpu"]["features"] == []
    with pytest.raises(rota.ExportError, match="x86-64-v3"):
        export(jnp.sin, x, cpu="pentium")


def test_what_cannot_run_is_refused_with_its_source_line(export, tmp_path):
    def fn(x):
        y = x + 1
        return jax.pure_callback(np.sin, y, y)

    line = fn.__code__.co_firstlineno + 2
    with pytest.raises(rota.ExportError, match=rf"pure_callback.*test_export\.py:{line}"):
        export(fn, normal(3))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fn", "args", "options", "message"),
    [
        (lambda x, mode: x, (1.0, "fast"), {}, "\"mode\" is 'fast'"),
        (lambda x: x if x > 0 else -x, (1.0,), {}, "cannot trace"),
        (lambda s, x: s + x, (1.0,), {"state": 0.0}, "must return a pair"),
        (
            lambda s, x: (s + x, x),
            (1.5,),
            {"state": 0},
            r'"state" goes in as i32\[\], and comes back as f32\[\]',
        ),
        (lambda s, x: ([s], x), (1.5,), {"state": 0.0}, "comes back as"),
        (lambda x: x, (1.0,), {"in_place": True}, "goes with state"),
        (jnp.exp, (np.ones(9, np.float16),), {"cpu": "avx"}, "cannot compile f16 for avx"),
        (3, (), {}, "expected a function"),
    ],
)
def test_mistakes_are_named(export, fn, args, options, message):
    with pytest.raises(rota.ExportError, match=message):
        export(fn, *args, **options)


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(rota.ExportError, match=r"absent/f\.rota: No such file"):
        rota.export(jnp.sin, 1.0, path=tmp_path / "absent/f.rota")


def test_export_needs_no_compiler(tmp_path):
    source = """
        import os, sys
        os.environ["PATH"] = ""
        import jax.numpy as jnp, rota
        rota.export(jnp.exp, 1.0, path=sys.argv[1])
        print(rota.load(sys.argv[1])(0.0))
    """
    assert python(source, tmp_path / "f.rota") == "1.0\n"


def test_exporting_over_a_loaded_file_leaves_it_running(tmp_path):
    path = tmp_path / "f.rota"
    rota.export(lambda x: x + np.arange(3.0), np.zeros(3), path=path)
    first = rota.load(path)
    rota.export(lambda x: x - np.arange(3.0), np.zeros(3), path=path)
    assert first(np.zeros(3)).tolist() == [0, 1, 2]
    assert os.listdir(tmp_path) == ["f.rota"]


def test_jit_keeps_a_program_for_each_signature(monkeypatch):
    exports = []
    monkeypatch.setattr(
        Function, "_lower", lambda *args, lower=Function._lower: exports.append(1) or lower(*args)
    )

    @rota.jit
    def scale(x, by=2):
        return {"y": x * by}

    for _ in range(2):
        assert_same(scale(np.ones(2, np.float32)), {"y": np.float32([2, 2])})
        assert_same(scale(np.ones(3, np.int32)), {"y": np.int32([2, 2, 2])})
        assert_same(scale(jnp.ones(2, "float32"), by=0.5), {"y": np.float32([0.5, 0.5])})
        assert_same(scale(np.ones(2, np.float32), by=4.0), {"y": np.float32([4, 4])})
    assert len(exports) == 3


def test_jit_follows_jaxs_configuration_and_can_be_traced():
    draw, key = rota.jit(jax.random.uniform), jax.random.key(0)
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            assert_same(draw(key), jax.random.uniform(key))
    assert jax.grad(rota.jit(jnp.sin))(0.0) == 1


def test_replacing_a_file_follows_its_link_and_keeps_its_mode(tmp_path):
    (tmp_path / "real.rota").touch(0o600)
    (tmp_path / "link.rota").symlink_to("real.rota")
    rota.export(jnp.negative, 1.0, path=tmp_path / "link.rota")
    assert rota.load(tmp_path / "real.rota")(10**20) == np.float32(-1e20)
    assert (tmp_path / "real.rota").stat().st_mode & 0o777 == 0o600
