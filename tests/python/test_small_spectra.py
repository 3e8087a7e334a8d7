"""Rota's own eigh and SVD: against NumPy in float64, against jit's signs, and in the self-check."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import rota
from helpers import assert_same, normal, python
from rota._xla import own_spectra
from test_self_check import miscompile

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def _x64_and_no_openblas(monkeypatch):
    monkeypatch.setenv("ROTA_OPENBLAS", "/missing.so")
    with jax.enable_x64():
        yield


def hard_matrices(m, n, dtype, rounds=2):
    """Symmetric, if they are square."""
    rng = np.random.default_rng([m, n])
    info, k = np.finfo(dtype), min(m, n)
    reach = np.log10(info.max) - 3  # in decades, either way
    down, across = np.linspace(-1, 1, m)[:, None], np.linspace(-1, 1, n)
    above = np.eye(m, n, 1)

    def with_values(values):
        u, v = (np.linalg.qr(rng.standard_normal((size, k)))[0] for size in (m, n))
        return u * values @ (u if m == n else v).T

    def kinds():
        a = rng.standard_normal((m, n))
        yield from (a, a * 10**reach, a / 10**reach, np.zeros((m, n)), np.ones((m, n)))
        yield from (np.eye(m, n), above, above + np.diag(np.arange(m) - m // 2) ** 2 @ np.eye(m, n))
        yield rng.integers(-1, 2, (m, n)) * (rng.random((m, n)) < 0.3)
        yield with_values(np.arange(k) < 2)
        yield with_values(rng.integers(0, 3, k))
        yield with_values(1 + 30 * info.eps * rng.standard_normal(k))
        yield with_values(np.logspace(0, -20, k))
        for decades in (4, reach / 2, reach):
            wild = a * 10 ** rng.uniform(-decades, decades, (m, n))
            yield from (wild, wild * above, wild * (above + np.eye(m, n)))
            for slope in (lambda x: x, lambda x: 2 * abs(x) - 1, lambda x: 1 - 2 * abs(x)):
                graded = a * 10 ** (decades / 2 * (slope(down) + slope(across)))
                yield from (graded, graded * (above + np.eye(m, n)))

    stack = np.array([a for _ in range(rounds) for a in kinds()], dtype)
    stack[abs(stack) < info.tiny] = 0
    return np.triu(stack) + np.triu(stack, 1).mT if m == n else stack


def assert_decomposes(a, u, values, vt, expected_values):
    """Each matrix is measured in its own norm, which results that underflow may miss."""
    info, k = np.finfo(a.dtype), values.shape[-1]
    unit = np.maximum(abs(a).max((1, 2), keepdims=True).astype(float), info.tiny / info.eps)
    a, values, u, vt = a / unit, values / unit[:, 0], u.astype(float), vt.astype(float)
    expected = expected_values(a)
    norm = np.maximum(abs(expected).max(1, keepdims=True), 1)
    tolerance = info.eps * (12 if info.bits == 32 else 80)
    assert (abs(values - expected) / norm).max() <= tolerance
    product = u[..., :k] * values[:, None] @ vt[:, :k]
    assert (abs(product - a) / norm[..., None]).max() <= tolerance
    for q in (u, vt.mT):
        assert abs(q.mT @ q - np.eye(q.shape[-1])).max() <= tolerance


def check_eigh(load, dtype, sizes, rounds):
    def fn(stacks):
        eigh = functools.partial(linalg.eigh, symmetrize_input=False)
        return [(eigh(jnp.tril(a)), eigh(jnp.triu(a), lower=False)) for a in stacks]

    stacks = [hard_matrices(n, n, dtype, rounds) for n in sizes]
    for a, halves in zip(stacks, load(fn, stacks)(stacks), strict=True):
        for v, w in halves:
            assert (np.diff(w) >= 0).all()
            assert_decomposes(a, v, w, v.mT, lambda a: np.linalg.eigh(a)[0])


def check_svd(load, dtype, shapes, rounds):
    def fn(stacks):
        by_qr = functools.partial(linalg.svd, algorithm=linalg.SvdAlgorithm.QR)
        thin = [linalg.svd(a, full_matrices=False) for a in stacks]
        return thin, list(map(by_qr, stacks)), list(map(jnp.linalg.svdvals, stacks))

    stacks = [hard_matrices(m, n, dtype, rounds) for m, n in shapes]
    for a, thin, full, alone in zip(stacks, *load(fn, stacks)(stacks), strict=True):
        assert_same(alone, thin[1], 0)
        for u, s, vt in (thin, full):
            assert (np.diff(s) <= 0).all() and not np.signbit(s).any()
            assert_decomposes(a, u, s, vt, np.linalg.svdvals)


@both_types
def test_eigh_of_hard_matrices(load, dtype):
    check_eigh(load, dtype, [1, 2, 3, 7, 26, 64], rounds=2)


@both_types
def test_svd_of_hard_matrices(load, dtype):
    shapes = [(1, 1), (1, 5), (2, 2), (4, 3), (6, 7), (3, 9), (40, 21), (63, 64), (6, 270)]
    check_svd(load, dtype, shapes, rounds=1)


@pytest.mark.long
@both_types
def test_hard_matrices_of_every_size(load, dtype):
    check_eigh(load, dtype, range(1, 65), rounds=4)
    check_svd(load, dtype, [(n, 1 + n * 37 % 130) for n in range(1, 65)], rounds=2)


def test_the_longest_svd(export, load):
    a = normal(1, 4096, 5, dtype=np.float64)
    thin = functools.partial(jnp.linalg.svd, full_matrices=False)
    assert_decomposes(a, *load(thin, a)(a), np.linalg.svdvals)
    for shape in [(4097, 5), (65, 65)]:
        with pytest.raises(rota.LoadError, match="needs OpenBLAS"):
            rota.load(export(thin, normal(*shape)))


def test_tiny_singular_values_of_a_bidiagonal_matrix_keep_their_digits(load):
    """Their product is the determinant."""
    diagonal = np.logspace(0, -100, 12)
    a = np.diag(diagonal) + np.diag(diagonal[:-1], 1)
    values = load(jnp.linalg.svdvals, a)(a)
    assert abs(np.log(values / diagonal).sum()) < 1e-12


@both_types
def test_what_is_built_on_them(load, dtype):
    def fn(a, b, library=jnp):
        norms = [library.linalg.norm(a, order) for order in (2, "nuc")]
        rank = library.linalg.matrix_rank(a).astype(np.int32)
        solved = library.linalg.pinv(a, rtol=1e-4), library.linalg.lstsq(a, b, rcond=1e-4)[0]
        return norms, rank, solved, library.linalg.cond(b)

    whole = np.random.default_rng(0).integers(-3, 4, (2, 40, 5))
    a, b = (whole[0] @ whole[1, :30].T).astype(dtype), normal(40, 3, dtype=dtype)
    ours = load(fn, a, b)(a, b)
    exact = fn(a.astype(float), b.astype(float), np)
    assert ours[1] == 5
    for found, expected in zip(*map(jax.tree.leaves, (ours, exact)), strict=True):
        assert abs(found - expected).max() <= 32 * np.finfo(dtype).eps * abs(expected).max()


@both_types
def test_nan_and_infinity_give_what_jax_gives(load, dtype):
    def fn(with_nan, with_infinity):
        values = [jnp.linalg.eigvalsh(a) for a in with_infinity]
        return [(jnp.linalg.eigh(a), jnp.linalg.svd(a)) for a in with_nan], values

    def spoiled(bad):
        dense = [np.where(np.eye(n, k=n // 2), bad, normal(n, n)) for n in (2, 5, 25)]
        apart = [[[bad]], np.diag([3, bad, 2]), [[1, 1, 0], [1, 2, 0], [0, 0, bad]]]
        return [np.array(a, dtype) for a in dense + apart]

    # JAX may not return from an SVD of infinity. Above 25 rows, its eigh leaves stray numbers.
    args = spoiled(np.nan), spoiled(np.inf)
    assert_same(load(fn, *args)(*args), jax.jit(fn)(*args), 8 * np.finfo(dtype).eps)
    large = np.array([np.diag([*range(29), bad]) for bad in (np.nan, np.inf)], dtype)
    others = load(lambda a, b: (jnp.linalg.eigh(a), [*map(jnp.linalg.svd, b)]), large, args[1])
    assert all(np.isnan(x).all() for x in jax.tree.leaves(others(large, args[1])))


def vectors(a):
    """By every path that chooses signs. The vectors are columns."""
    n = a.shape[-1] // 2
    square = a[:, :n, :n]
    found = [jnp.linalg.eigh(square, UPLO=half, symmetrize_input=False)[1] for half in "LU"]
    for rows, columns in [(n, n), (n + 1, n), (n, n + 1), (2 * n, n), (n, 2 * n)]:
        u, _, vt = jnp.linalg.svd(a[:, :rows, :columns])
        found.append(u if rows >= columns else vt.mT)
    return [*found, linalg.svd(square, algorithm=linalg.SvdAlgorithm.QR)[0]]


@pytest.mark.parametrize(
    ("dtype", "n", "least"),
    [
        ("f8", 1, 1),
        ("f8", 2, 1),
        ("f8", 12, 0.99),
        ("f8", 33, 0.98),
        ("f8", 55, 0.98),
        ("f4", 3, 0.99),
        ("f4", 6, 0.98),
        ("f4", 30, 0.95),
    ],
)
def test_signs_are_nearly_always_jits(load, dtype, n, least):
    a = normal(max(600 // n, 20), 2 * n, 2 * n, dtype=dtype)
    for ours, theirs in zip(load(vectors, a)(a), jax.jit(vectors)(a), strict=True):
        assert ((ours * np.asarray(theirs)).sum(1) > 0.9).mean() >= least


@both_types
def test_plain_examples_have_jits_vectors(load, dtype):
    """These are what people export with. They are full of ties."""

    def fn(matrices):
        return [(jnp.linalg.eigh(a), jnp.linalg.svd(a)) for a in matrices]

    plain = [np.eye(4), np.zeros((3, 3)), np.diag([1, -2, 3]), np.diag([2, 1, 2, 0, 1]), np.eye(30)]
    plain += [[[2, 1], [1, 2]], [[2, -1], [-1, 2]], [[1, 2], [3, 4]], [[-3, 1], [1, -1]]]
    plain = [np.array(a, dtype) for a in plain]
    assert_same(load(fn, plain)(plain), jax.jit(fn)(plain), 16 * np.finfo(dtype).eps)


def test_openblas_is_never_opened(export, monkeypatch):
    monkeypatch.delenv("ROTA_OPENBLAS")
    source = """
        import sys, numpy as np, rota
        for path, n in zip(sys.argv[1:], (64, 65)):
            rota.load(path)(np.eye(n))
            print("libopenblas" in open("/proc/self/maps").read())
    """

    def fn(a):
        return jnp.linalg.eigh(a), jnp.linalg.pinv(a), jnp.linalg.inv(a), jnp.linalg.cholesky(a)

    assert python(source, export(fn, np.eye(64)), export(fn, np.eye(65))) == "False\nTrue\n"


def mixed_vectors(a):
    """No change of the result's signs undoes a change of a vector's."""
    u, _, vt = jnp.linalg.svd(a)
    return jnp.sin(jnp.linalg.eigh(a)[1] + 1).sum(-1), (u + 2 * vt).sum(-1)


@pytest.mark.parametrize(
    "a", [normal(8, 25, 25), np.ones((6, 6))], ids=["other signs", "other bases"]
)
def test_the_self_check_takes_rotas_vectors(export, a):
    with pytest.warns(UserWarning, match="The program is right, and jit may be too.*the signs"):
        export(mixed_vectors, a, check=True)


def test_the_self_check_catches_a_wrong_function_of_vectors(export, monkeypatch):
    miscompile(monkeypatch, "stablehlo.sine", "stablehlo.cosine")
    with pytest.raises(rota.ExportError, match="Rota is off"):
        export(mixed_vectors, normal(6, 6), check=True)


def test_a_flipped_sign_does_not_excuse_a_wrong_vector(export, monkeypatch):
    def fn(a):
        return jnp.sin(jnp.linalg.eigh(a @ a.mT)[1])

    a = normal(8, 25, 25)
    with pytest.warns(UserWarning, match="JAX leaves the signs"):
        export(fn, a, check=True)
    miscompile(monkeypatch, "stablehlo.sine", "stablehlo.cosine")
    with pytest.raises(rota.ExportError, match="Rota is off"):
        export(fn, a, check=True)


def test_the_self_check_allows_for_signs_in_loops_and_in_constants(export):
    data = jnp.asarray(normal(8, 25, 25))

    def fn(a):
        looped = jax.lax.map(lambda x: jnp.linalg.eigh(x)[1].sum(0), a)
        return looped, a[0] @ jnp.linalg.eigh(data @ data.mT)[1]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*JAX leaves the signs")
        assert export(fn, normal(8, 25, 25, seed=1), check=True).exists()


def test_the_second_opinion_takes_no_wrong_decomposition():
    a = normal(5, 4, 3)
    u, s, vt = np.linalg.svd(a)
    ours = {"u": u.copy(), "values": s.copy(), "vt": vt.copy()}
    ours["u"][:2, :, 0] *= -1
    ours["vt"][0, 0] *= -1
    ours["u"][2, :, 3] *= 2
    ours["values"][3] = np.nan
    ours["u"][4, :, :3], ours["values"][4], ours["vt"][4] = u[4, :, 2::-1], s[4, ::-1], vt[4, ::-1]
    right = own_spectra.is_right({"routine": "gesdd"}, a, ours, s)
    assert right.tolist() == [True, False, False, False, False]
