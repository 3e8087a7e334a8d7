"""Every lax primitive over the types that JAX takes for it, and random compositions."""

import inspect
import random
import re
import tempfile

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import lax_table
import rota
from helpers import ROOT, SAME_OPTIONS, XLA_ALONE, assert_same, normal, ops_of
from rota import _ports

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
COMPLEX = [np.complex64, np.complex128]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
ALL = [np.bool_, *INTEGERS, *FLOATS, *COMPLEX]
SHORT = [
    _ports.numpy_dtype(name)
    for name in sorted(_ports.ELEMENTS)
    if re.match("f8|f4|[iu][24]$", name)
]


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def operands(dtype, with_specials=False):
    x, y = normal(5, 7, dtype=dtype, seed=1), normal(5, 7, dtype=dtype, seed=2)
    if dtype is np.bool_:
        return normal(5, 7) > 0, normal(7, 5).T > 0
    if with_specials:
        x[1, :5] = y[1, 2:] = (
            [np.nan, np.inf, -np.inf, -0.0, 0] if dtype in FLOATS + COMPLEX else [0, 1, 2, 7, 127]
        )
    return x, y


def applicable(table, args):
    """One function with every entry that JAX accepts for these arguments, and a port can hold."""

    def is_accepted(entry):
        try:
            outputs = jax.tree.leaves(jax.jit(entry).lower(*args).out_info)
        except (TypeError, ValueError, NotImplementedError, OverflowError):
            return False
        if not any(str(output.dtype).endswith("complex32") for output in outputs):
            return True
        with (
            tempfile.TemporaryDirectory() as directory,
            pytest.raises(rota.ExportError, match="complex32, which a program cannot"),
        ):
            rota.export(entry, *args, path=f"{directory}/refused.rota")
        return False

    entries = {name: entry for name, entry in table.items() if is_accepted(entry)}
    assert entries
    return lambda *args: {name: entry(*args) for name, entry in entries.items()}


def cases(table, dtypes, quick):
    return [
        pytest.param(
            table,
            dtype,
            marks=[] if dtype in quick else [pytest.mark.long],
            id=f"{table}-{np.dtype(dtype)}",
        )
        for dtype in dtypes
    ]


@pytest.mark.parametrize(
    ("table", "dtype"),
    cases("ELEMENTWISE", ALL, ALL)
    + cases("SPECIAL", FLOATS, [np.float32])
    + cases(
        "STRUCTURAL",
        ALL,
        [np.bool_, np.int8, np.uint64, ml_dtypes.bfloat16, np.float32, np.complex128],
    ),
)
def test_bits_are_equal(load, table, dtype):
    args = operands(dtype, with_specials=table != "SPECIAL")
    fn = applicable(getattr(lax_table, table), args)
    assert_same(
        load(fn, *args, **XLA_ALONE)(*args), jax.jit(fn, compiler_options=SAME_OPTIONS)(*args)
    )


@pytest.mark.parametrize(
    ("table", "dtype"),
    [("ELEMENTWISE", np.complex128), ("ELEMENTWISE", np.float64), ("SPECIAL", np.float64)]
    + [("STRUCTURAL", dtype) for dtype in (np.float64, np.int32)],
)
def test_straight_line_code_is_within_a_few_roundings(load, table, dtype):
    args = operands(dtype, with_specials=table != "SPECIAL")
    fn = applicable(getattr(lax_table, table), args)
    assert_same(load(fn, *args)(*args), jax.jit(fn)(*args), 1e-13)


@pytest.mark.parametrize(
    ("table", "dtype", "epsilons"),
    [("PRODUCTS", dtype, 4) for dtype in ALL]
    + [("FACTORIZATIONS", dtype, 32) for dtype in FLOATS[2:] + COMPLEX],
)
def test_own_operations_are_within_a_few_roundings(load, table, dtype, epsilons):
    args = operands(dtype)
    fn = applicable(getattr(lax_table, table), args)
    tolerance = epsilons * float(jnp.finfo(dtype).eps) if dtype in FLOATS + COMPLEX else 0
    assert_same(load(fn, *args)(*args), jax.jit(fn)(*args), tolerance)


@pytest.mark.parametrize("dtype", SHORT, ids=str)
def test_short_types(load, dtype):
    x = np.abs(normal(5, 7)).clip(max=1.9).astype(dtype)
    constant = np.abs(normal(7, 5)).clip(max=1.9).astype(dtype)

    def fn(x, wide):
        return x, x.T, jnp.where(wide > 0, x.T, constant), wide.astype(dtype), x.astype(np.float32)

    args = (x, normal(7, 5))
    assert_same(load(fn, *args, check=True)(*args), jax.jit(fn)(*args))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libm_takes_denormals_as_under_jit(load, dtype):
    unary = [lax.log, lax.log1p, lax.expm1, lax.cbrt, lax.sqrt, lax.rsqrt, lax.tan, lax.asinh]

    def fn(x):
        return [f(x) for f in unary], x ** dtype(0.3), lax.rem(1 + 0 * x, x)

    x = np.finfo(dtype).tiny * dtype([0.25, -0.25, 1e-5, 0, 1])
    assert_same(load(fn, x, **XLA_ALONE)(x), jax.jit(fn, compiler_options=SAME_OPTIONS)(x))


def primitives_in(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn.primitive
        for inner in jax.tree.leaves(eqn.params):
            if hasattr(inner, "eqns"):
                yield from primitives_in(inner)


def test_the_table_and_the_docs_cover_every_primitive():
    tables = [
        value
        for value in vars(lax_table).values()
        if isinstance(value, dict) and "__name__" not in value
    ]
    used = set()
    for dtype in (np.float32, np.int32, np.complex64):
        for entry in (entry for table in tables for entry in table.values()):
            try:
                used |= set(primitives_in(jax.make_jaxpr(entry)(*operands(dtype))))
            except (TypeError, ValueError, NotImplementedError):
                continue
    every = {
        getattr(module, name)
        for module in (lax, lax.linalg)
        for name in dir(module)
        if name.endswith("_p")
    }
    every.discard(getattr(lax, "stage_p", None))  # it acts while tracing, and leaves no equation
    documented = set(re.findall(r"`(?:lax\.)?(\w+)`", (ROOT / "docs/jax-support.md").read_text()))
    assert (
        sorted(primitive.name for primitive in every - used if primitive.name not in documented)
        == []
    )


def test_an_erfc_that_no_step_takes_has_the_bits_of_jit(load):
    """Only newer JAX has a choice of accuracy."""
    has_choice = "accuracy" in inspect.signature(lax.erfc).parameters
    choices = [{}, *[{"accuracy": lax.AccuracyMode.HIGHEST}] * has_choice]

    def fn(x):
        return [lax.erfc(x, **choice) for choice in choices]

    x = 3 * normal(6, 17)
    assert_same(load(fn, x, cpu="native")(x), jax.jit(fn, compiler_options=SAME_OPTIONS)(x))


def compose(rng, depth, has_products):
    """A random function from f32[6,17] to the same."""
    weight = normal(17, 17, seed=rng.randrange(99)) / 4
    leaves = [
        jnp.sin,
        jnp.tanh,
        jax.nn.gelu,
        jax.nn.softmax,
        lambda x: x * x[::-1] / 2,
        lambda x: jnp.cumsum(x, 1) / 4,
        lambda x: x.T.reshape(x.shape),
        lambda x: x - x.mean(0),
        lambda x: x.at[1].add(x[4]),
        lambda x: jnp.roll(x, 3),
    ]
    if has_products:
        leaves[:6] = [
            jnp.tanh,
            lambda x: x @ weight + weight[0],
            lambda x: jnp.sin(x @ x.T) @ x / 4,
            lambda x: jax.vmap(lambda row: jnp.convolve(row, weight[0, :5], "same"))(x),
            lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * weight[0, :9], 17),
            lambda x: jnp.linalg.solve(x @ x.T / 17 + jnp.eye(6, dtype=x.dtype), x),
        ]
    if depth == 0:
        return rng.choice(leaves)
    f, g = compose(rng, depth - 1, has_products), compose(rng, rng.randrange(depth), has_products)
    return rng.choice(
        [
            lambda x: g(f(x)),
            # With -x, an odd f would cancel, and leave mostly rounding to compare.
            lambda x: jax.vmap(f)(jnp.stack([x, g(x), 1 - x])).mean(0),
            lambda x: lax.scan(
                lambda c, scale: (f(c) * scale, None), g(x), np.float32([0.5, -0.7])
            )[0],
            lambda x: lax.cond(x[0, 0] > x[1, 1], f, g, x),
            lambda x: jax.grad(lambda x: (f(x) * g(x)).sum() / 4)(x),
        ]
    )


@pytest.mark.parametrize("has_products", [False, True])
@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.long] if seed >= 8 else []) for seed in range(30)],
)
def test_random_compositions(export, seed, has_products):
    fn = compose(random.Random(seed), 3, has_products)
    path = export(fn, normal(6, 17), cpu="native")
    is_xla_alone = set(ops_of(path)) <= {"kernel", "copy", "while", "conditional", "call"}
    assert is_xla_alone or has_products
    program, reference = rota.load(path), jax.jit(fn, compiler_options=SAME_OPTIONS)
    exactly = None if has_products else rota.load(export(fn, normal(6, 17), **XLA_ALONE))
    for x in (normal(6, 17, seed=1), -normal(6, 17, seed=1)):
        if exactly:
            assert_same(exactly(x), reference(x))
        exact = np.asarray(reference(x.astype(np.float64)))
        assert_same(program(x), exact.astype(np.float32), 2e-5)
