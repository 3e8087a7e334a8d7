"""Linear algebra, against jax.jit."""

import copy
import ctypes
import functools
import inspect
import itertools
import subprocess

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
from jax.lax import linalg

import rota
from helpers import BUILD, assert_same, command, join_file, normal, python, split_file, steps_of

TYPES = [np.float32, np.float64, np.complex64, np.complex128]
every_type = pytest.mark.parametrize("dtype", TYPES)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64():
        yield


def ulps(count, dtype):
    """A tolerance, in roundings of each result's largest element."""
    return count * float(np.finfo(dtype).eps)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def definite(*shape, dtype):
    a = normal(*shape, dtype=dtype)
    return (a @ adjoint(a) / shape[-1] + np.eye(shape[-1])).astype(dtype)


def each(fn):
    return lambda cases: [fn(case) for case in cases]


def printed(capfd):
    """LAPACK complains through C's buffers."""
    ctypes.CDLL(None).fflush(None)
    return "".join(capfd.readouterr())


@pytest.fixture
def both(export, capfd):
    """Rota's results and JAX's. The program must have called the routines that are named."""

    def run(fn, *args, calls=""):
        path = export(fn, *args)
        assert {step.get("routine") for step in steps_of(path)} >= set(calls.split())
        printed(capfd)
        ours = rota.load(path, threads=3)(*args)
        assert printed(capfd) == ""
        return ours, jax.tree.map(np.asarray, jax.jit(fn)(*args))

    return run


@every_type
def test_factorizations(both, dtype):
    def fn(squares, rectangles):
        return (
            each(linalg.cholesky)(squares),
            each(linalg.lu)(rectangles),
            [linalg.qr(a, full_matrices=i % 2 == 0) for i, a in enumerate(rectangles)],
            [linalg.qr(a, pivoting=True, full_matrices=False) for a in rectangles[:2]],
        )

    squares = [definite(*batch, n, n, dtype=dtype) for *batch, n in [(2, 3, 5), (64,), (2, 65)]]
    shapes = [(2, 3, 7, 4), (3, 9), (32, 32), (64, 40), (2, 65, 20), (5, 70), (20, 130)]
    if np.dtype(dtype).kind == "c":  # these have no small limit to be on both sides of
        squares, shapes = squares[:1], shapes[:2]
    rectangles = [normal(*shape, dtype=dtype) for shape in shapes]
    results = both(fn, squares, rectangles, calls="potrf getrf geqrf orgqr geqp3")
    assert_same(*results, ulps(64, dtype))


@every_type
def test_every_form_of_triangular_solve(both, dtype):
    names = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
    forms = [
        dict(zip(names, flags, strict=True))
        for flags in itertools.product([False, True], repeat=5)
        if flags[2] or not flags[3]
    ]

    def solve(case):
        a, left, right = case
        return [linalg.triangular_solve(a, left if f["left_side"] else right, **f) for f in forms]

    cases = [
        (
            definite(2, n, n, dtype=dtype),
            normal(2, n, sides, dtype=dtype),
            normal(2, sides, n, dtype=dtype),
        )
        for n, sides in [(6, 35), (65, 2)]
    ]
    assert_same(*both(each(solve), cases, calls="trsm"), ulps(8, dtype))


@every_type
def test_reductions_and_tridiagonal_systems(both, dtype):
    def fn(squares, systems):
        return (
            each(linalg.hessenberg)(squares),
            [linalg.tridiagonal(a + adjoint(a), lower=i == 0) for i, a in enumerate(squares)],
            [linalg.tridiagonal_solve(*system) for system in systems],
        )

    squares = [normal(*shape, dtype=dtype) for shape in [(2, 5, 5), (6, 6), (1, 1)]]
    systems = [
        [normal(2, n, dtype=dtype, seed=seed) for seed in range(3)] + [normal(2, n, 3, dtype=dtype)]
        for n in (1, 2, 40)
    ]
    assert_same(*both(fn, squares, systems, calls="gehrd sytrd gtsv"), ulps(32, dtype))


@every_type
def test_multiplying_by_reflectors(both, dtype):
    def fn(a, tau, b):
        products = [linalg.householder_product(a, tau), linalg.householder_product(a, tau[:, :1])]
        if hasattr(linalg, "ormqr"):
            products += [
                linalg.ormqr(a, tau, b if left else adjoint(b), left=left, transpose=transpose)
                for left, transpose in itertools.product([False, True], repeat=2)
            ]
        return products

    args = [normal(*shape, dtype=dtype) for shape in [(2, 6, 4), (2, 4), (2, 6, 3)]]
    assert_same(*both(fn, *args, calls="orgqr"), ulps(8, dtype))


@every_type
def test_singular_values(both, dtype):
    def fn(a):
        by_qr = linalg.SvdAlgorithm.QR
        return linalg.svd(a, compute_uv=False), [
            linalg.svd(a, full_matrices=full, algorithm=algorithm)
            for full, algorithm in itertools.product([False, True], [None, by_qr])
        ]

    cases = [normal(*shape, dtype=dtype) for shape in [(2, 7, 3), (30, 41), (66, 65)]]
    results = both(each(fn), cases, calls="gesdd gesvd")
    tolerance = ulps(32, dtype)
    for a, ours, theirs in zip(cases, *results, strict=True):
        assert_same(ours[0], theirs[0], tolerance)
        # Each pair of vectors is free up to a phase, so they are held to their definition.
        for u, s, vt in ours[1]:
            k = s.shape[-1]
            assert_same(s, theirs[0], tolerance)
            assert_same(u[..., :k] * s[..., None, :] @ vt[..., :k, :], a, 2 * tolerance)
            assert_orthonormal(u, tolerance)
            assert_orthonormal(adjoint(vt), tolerance)


def assert_orthonormal(q, tolerance):
    assert np.abs(adjoint(q) @ q - np.eye(q.shape[-1])).max() <= tolerance


@every_type
def test_eigenvalues(both, dtype):
    def fn(a):
        return {
            "eigh": [linalg.eigh(a, lower=lower, symmetrize_input=False) for lower in (1, 0)],
            "eig": linalg.eig(a),
            "eigvals": jnp.linalg.eigvals(a),
            "schur": linalg.schur(a),
            "form": linalg.schur(a, compute_schur_vectors=False)[0],
        }

    cases = [normal(*shape, dtype=dtype) for shape in [(2, 5, 5), (34, 34), (65, 65)]]
    results = both(each(fn), cases, calls="syevd geev gees")
    tolerance = ulps(64, dtype)
    for a, ours, theirs in zip(cases, *results, strict=True):
        diagonal = a.real * np.eye(a.shape[-1], dtype=a.real.dtype)
        halves = [np.tril(a, -1), np.triu(a, 1)]
        for half, (v, w), expected in zip(halves, ours["eigh"], theirs["eigh"], strict=True):
            assert_same(w, expected[1], tolerance)
            assert_same((half + adjoint(half) + diagonal) @ v, v * w[..., None, :], tolerance)
            assert_orthonormal(v, tolerance)

        w, left, right = ours["eig"]
        assert_same(a @ right, right * w[..., None, :], tolerance)
        assert_same(adjoint(a) @ left, left * w.conj()[..., None, :], tolerance)
        assert np.abs(np.linalg.norm([left, right], axis=-2) - 1).max() <= tolerance
        t, z = ours["schur"]
        assert_same(z @ t @ adjoint(z), a, tolerance)
        assert_orthonormal(z, tolerance)
        assert not np.tril([t, ours["form"]], -2).any()
        # The order of eigenvalues depends on the version of LAPACK.
        for values in (w, ours["eigvals"], np.linalg.eigvals(ours["form"])):
            distances = np.abs(values[..., None] - theirs["eigvals"][..., None, :])
            assert distances.min(-2).max() <= tolerance * np.abs(values).max()


def test_what_is_built_on_them_and_gradients(both):
    def loss(a, b):
        total = jsl.cho_solve(jsl.cho_factor(a), b).sum() + jnp.linalg.qr(b)[1].sum()
        return total + jnp.linalg.eigvalsh(a)[0] + jnp.linalg.norm(b, "nuc")

    def fn(a, b):
        return (
            jax.value_and_grad(loss, (0, 1))(a, b),
            jax.jvp(lambda a: (jnp.linalg.solve(a, b), jnp.linalg.slogdet(a)[1]), [a], [a @ a]),
            jnp.linalg.lstsq(b, a)[0],
            jsl.expm(a),
            jsl.solve_triangular(a, a),
            linalg.triangular_solve(twice := 2 * a, twice),
        )

    args = definite(6, 6, dtype=np.float64), normal(6, 3, dtype=np.float64)
    assert_same(*both(fn, *args), ulps(32, np.float64))


def types_and_sizes(*quick):
    """Every type on both sides of the small limit. Only those listed run without --long."""
    cases = [
        pytest.param(*case, marks=[] if case in quick else [pytest.mark.long])
        for case in itertools.product(TYPES, [4, 40, 70])
    ]
    return pytest.mark.parametrize(("dtype", "n"), cases)


@types_and_sizes((np.float32, 4), (np.float64, 40), (np.float64, 70), (np.complex64, 4))
def test_singular_and_indefinite_matrices(both, dtype, n):
    def fn(a):
        b = jnp.ones_like(a[..., :2])
        bands = [jnp.diagonal(jnp.roll(a, shift, -1), 0, -2, -1) for shift in (1, 0, -1)]
        solved = jnp.linalg.solve(a, b), jsl.solve_triangular(a, b)
        return (
            linalg.cholesky(a),
            linalg.lu(a),
            jnp.linalg.slogdet(a),
            linalg.tridiagonal_solve(*bands, b),
            [jnp.isfinite(x).all((-1, -2)) for x in solved],
        )

    a = definite(5, n, n, dtype=dtype)
    a[0] = 0
    a[1, 2, :] = a[1, :, 2] = 0
    a[2, 1, 1] = -1
    a[3] = 1
    ours, theirs = both(fn, a)
    assert_same(ours, theirs, ulps(32, dtype))
    assert np.isnan(ours[0]).any((-1, -2)).tolist() == [True, True, True, True, False]


@types_and_sizes((np.float32, 4), (np.complex128, 40))
def test_nan_and_infinity_stay_in_their_matrix_and_nothing_is_printed(load, capfd, dtype, n):
    def direct(a):
        return [jnp.linalg.cholesky(a), jnp.linalg.inv(a), jnp.linalg.qr(a)[1]]

    def iterative(a):
        return [
            jnp.linalg.svd(a)[1],
            linalg.svd(a, algorithm=linalg.SvdAlgorithm.QR)[1],
            jnp.linalg.eigh(a)[0],
            abs(jnp.linalg.eig(a)[0]).max(-1),
            jnp.trace(linalg.schur(a)[0], 0, -2, -1).real,
        ]

    a = definite(3, n, n, dtype=dtype)
    a[0, 1, 1] = np.nan
    a[1, 1, 1] = np.inf
    factors, spectra = load(lambda a: (direct(a), iterative(a)), a)(a)
    assert printed(capfd) == ""
    assert all(np.isnan(x[:2]).all() for x in spectra)
    # JAX itself may not return from iterating on infinity, so it is spared that matrix.
    expected = jax.jit(direct)(a) + jax.jit(iterative)(a[::2])
    for ours, theirs in zip(factors + [x[::2] for x in spectra], expected, strict=True):
        assert_same(ours[-1:], theirs[-1:], ulps(64, dtype))
        # Which elements stay finite depends on the version of OpenBLAS, so matrices are compared.
        assert [np.isfinite(x).all() for x in ours] == [np.isfinite(x).all() for x in theirs]
    if n == 4:
        first = int(jax.__version_info__ >= (0, 12, 2))  # which fills that Cholesky factor with NaN
        assert_same(factors[0][first:], expected[0][first:], ulps(8, dtype))
        assert_same(factors[2], expected[2], ulps(8, dtype))


def precise_q(a):
    """By reflections in long double. JAX's own is up to 6 epsilons from it here."""
    r, q = a.astype(np.longdouble), np.eye(len(a), dtype=np.longdouble)
    for k in range(a.shape[1]):
        v = r[:, k] * (np.arange(len(a)) >= k)
        v[k] += np.copysign(np.sqrt(v @ v), v[k])
        reflection = np.eye(len(a)) - 2 * np.outer(v, v) / (v @ v)
        r, q = reflection @ r, q @ reflection
    return q.astype(a.dtype)


def test_qr_of_huge_and_tiny_numbers(both):
    cases = [
        normal(5, 4, dtype=dtype) * dtype(scale)
        for dtype, scales in [(np.float32, [1e30, 1e-30]), (np.float64, [1e300, 1e-290])]
        for scale in scales
    ]
    for a, (q, r), (their_q, their_r) in zip(cases, *both(each(linalg.qr), cases), strict=True):
        assert_same((q, r), (precise_q(a), their_r), ulps(8, a.dtype))
        if jax.__version_info__ < (0, 12, 2):
            assert_same(q, their_q, ulps(8, a.dtype))


def test_empty_matrices_and_batches(both, monkeypatch):
    def fn(squares, rectangles):
        return (
            [(linalg.cholesky(a), linalg.eigh(a), linalg.eig(a)) for a in squares],
            [(linalg.lu(a), linalg.qr(a), linalg.svd(a)) for a in rectangles],
        )

    monkeypatch.setenv("ROTA_OPENBLAS", "/missing.so")
    squares = [normal(2, 0, 0), normal(0, 40, 40)]
    assert_same(*both(fn, squares, [normal(3, 0), normal(2, 0, 3), normal(0, 40, 3)]))


def operand(buffer, type_, strides=None, offset=0):
    given = {"buffer": buffer, "type": type_, "offset": offset}
    return given if strides is None else {**given, "strides": strides}


def matrix(buffer, rows, columns, element="f32", offset=0):
    return operand(buffer, f"{element}[{rows},{columns}]", [1, rows], offset)


@pytest.fixture
def with_step(export):
    """Loads one step, between the input "x" and the output "y", which are both f32[4096]."""
    manifest, data = split_file(export(jnp.negative, normal(4096)))

    def load(step):
        changed = copy.deepcopy(manifest)
        entry = changed["entries"][0]
        entry["inputs"][0]["id"], entry["outputs"][0]["id"] = "x", "y"
        entry["scratch"] = [{"name": "t", "type": "u8[1073741824]" if "u" in step else "u8[4096]"}]
        entry["steps"] = [{"op": "lapack", **{k: v for k, v in step.items() if v is not None}}]
        return rota.load(join_file(changed, data))

    return load


INFO = operand("t", "i32[]")
POTRF = {"routine": "potrf", "a": matrix("x", 3, 3), "out": matrix("y", 3, 3), "info": INFO}


def test_a_result_elsewhere_starts_as_a_copy(with_step):
    for n, lower in itertools.product([3, 40], [False, True]):
        a = definite(n, n, dtype=np.float32)
        step = {**POTRF, "a": matrix("x", n, n), "out": matrix("y", n, n), "lower": lower}
        result = with_step(step)(np.resize(a.T, 4096))[: n * n].reshape(n, n).T
        factor = np.linalg.cholesky(a)
        expected = factor + np.triu(a, 1) if lower else factor.T + np.tril(a, -1)
        assert_same(result, expected, ulps(4, np.float32))


def test_what_jax_does_not_ask_for(with_step):
    a = definite(4, 4, dtype=np.float32)
    values = {"routine": "syevd", "a": matrix("x", 4, 4), "values": operand("y", "f32[4]")}
    result = with_step({**values, "info": INFO})(np.resize(a, 4096))
    assert_same(result[:4], np.linalg.eigvalsh(a), ulps(8, np.float32))

    empty = {"routine": "gesdd", "a": matrix("x", 3, 0), "values": operand("y", "f32[0]")}
    vectors = {"full": True, "u": matrix("y", 3, 3), "vt": matrix("y", 0, 0), "info": INFO}
    result = with_step({**empty, **vectors})(normal(4096))
    assert_same(result[:9].reshape(3, 3), np.eye(3, dtype=np.float32))


def test_a_wrong_step_is_refused(with_step):
    tau = operand("x", "f32[3]")
    orgqr = {"routine": "orgqr", "info": None, "tau": tau}
    trsm = {"routine": "trsm", "info": None, "b": matrix("x", 3, 3)}
    spectral = {"out": None, "values": operand("y", "f32[3]")}
    long = 2**24 + 1
    for change, words in [
        ({"routine": "gels"}, 'no routine "gels"'),
        ({"routine": 3}, "must name a routine"),
        ({"info": None}, '"info"'),
        ({"full": True}, '"full"'),
        ({"lower": "L"}, '"lower"'),
        ({"a": tau}, "not a matrix"),
        ({"a": matrix("x", 3, 3, "i32")}, "not a matrix"),
        ({"a": matrix("x", 3, 3, "f16")}, "not a matrix"),
        ({"a": matrix("x", 4, 3)}, r"must be f32\[3,3\]"),
        ({"out": matrix("y", 3, 3, "f64")}, r"must be f32\[3,3\]"),
        ({"info": operand("t", "i32[1]")}, r"must be i32\[\]"),
        ({"a": operand("x", "f32[3,3]")}, "column-major"),
        ({"out": operand("y", "f32[3,3]", [1, 4])}, "column-major"),
        ({"out": matrix("x", 3, 3)}, "cannot be written"),
        ({"a": matrix("y", 3, 3, offset=4)}, '"out" overlaps "a"'),
        ({"info": operand("y", "i32[]")}, '"info" overlaps "out"'),
        ({**trsm, "a": matrix("y", 3, 3)}, '"out" overlaps "a"'),
        ({**trsm, "a": matrix("x", 2, 2)}, r"must be f32\[3,3\]"),
        ({**trsm, "transpose": True, "adjoint": True}, "exclude each other"),
        ({**orgqr, "a": matrix("x", 3, 2), "out": matrix("y", 3, 2)}, "more reflectors"),
        ({**orgqr, "a": matrix("x", 3, 4), "out": matrix("y", 3, 4)}, "more columns"),
        ({**trsm, **orgqr, "routine": "ormqr", "a": matrix("x", 3, 2)}, "more reflectors"),
        ({**spectral, "routine": "geev"}, 'needs "imaginary"'),
        ({**spectral, "routine": "gesdd", "vt": matrix("t", 3, 3, offset=64)}, "go together"),
        (
            {
                "routine": "gesdd",
                "a": matrix("t", long, 1, offset=64),
                "out": None,
                "values": operand("y", "f32[1]"),
                "u": matrix("t", long, 1, offset=2**29),
                "vt": matrix("y", 1, 1, offset=64),
            },
            "too large",
        ),
    ]:
        with pytest.raises(rota.LoadError, match=words):
            with_step({**POTRF, **change})


def test_openblas_is_needed_only_to_run_what_calls_it(export, monkeypatch):
    monkeypatch.setenv("ROTA_OPENBLAS", "/missing.so")
    path = export(jnp.linalg.cholesky, normal(65, 65))
    assert "OpenBLAS" in command("inspect", path)
    with pytest.raises(rota.LoadError, match="install libopenblas0"):
        rota.load(path)
    monkeypatch.setenv("ROTA_OPENBLAS", "libm.so.6")
    with pytest.raises(rota.LoadError, match="is not OpenBLAS"):
        rota.load(path)


def openblas_build(name):
    (path,) = BUILD.glob(f"tools/usr/lib/*/{name}/libopenblas*.so.0")
    return str(path)


@pytest.mark.parametrize("build", ["openblas-openmp", "openblas-serial"])
def test_other_builds_of_openblas_keep_to_one_thread_and_to_a_memory_limit(
    export, monkeypatch, build
):
    a = normal(2, 600, 600)
    path = export(jnp.linalg.svdvals, a)
    np.save(path.with_suffix(".npy"), a)
    monkeypatch.setenv("ROTA_OPENBLAS", openblas_build(build))
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    source = """
        import ctypes, os, sys, numpy as np, rota
        a = np.load(sys.argv[2])
        exact = np.linalg.svdvals(a.astype(float))
        openmp = ctypes.CDLL("libgomp.so.1")
        program = rota.load(sys.argv[1], threads=2)
        threads = len(os.listdir("/proc/self/task"))
        print(np.allclose(program(a), exact, atol=1e-3), openmp.omp_get_max_threads())
        print(len(os.listdir("/proc/self/task")) - threads)
        worker = rota.load(sys.argv[1], backend="process", memory=400 << 20, timeout=60)
        print(np.allclose(worker(a), exact, atol=1e-3))
        try:
            rota.load(sys.argv[1], backend="process", memory=100 << 20)
        except rota.LoadError as error:
            print("OpenBLAS reserves" in str(error))
    """
    assert python(source, path, path.with_suffix(".npy")).split() == [
        "True",
        "7",
        "0",
        "True",
        "True",
    ]


def test_openblas_with_64_bit_integers_is_refused(export, monkeypatch):
    path = export(jnp.linalg.cholesky, normal(65, 65))
    monkeypatch.setenv("ROTA_OPENBLAS", openblas_build("openblas64-pthread"))
    assert "OpenBLAS with 64-bit integers" in command("run", path, "[]", status=3)
    with pytest.raises(rota.LoadError, match="OpenBLAS with 64-bit integers"):
        rota.load(path, backend="process")


def test_small_matrices_are_quiet_and_need_no_openblas(export, monkeypatch):
    def fn(a, b):
        solved = jsl.cho_solve(jsl.cho_factor(a), b), jnp.linalg.solve(a, b), jnp.linalg.inv(a)
        factors = jnp.linalg.qr(a), jnp.linalg.qr(b), linalg.lu(b), jnp.linalg.det(a)
        spectra = jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.pinv(b), jnp.linalg.cond(a)
        return solved, factors, spectra, jnp.linalg.lstsq(b.mT[0], b[0, 0])

    monkeypatch.setenv("ROTA_OPENBLAS", "/missing.so")
    path = export(fn, normal(4, 64, 64, dtype=np.float64), normal(4, 64, 99, dtype=np.float64))
    assert "OpenBLAS" not in command("inspect", path)
    for threads in [[], ["3"]]:
        assert subprocess.call([BUILD / "tests/c/check_quiet_call", path, *threads]) == 0


def test_concurrent_calls_and_forks_beside_numpy(export):
    path = export(jnp.linalg.inv, normal(4, 72, 72, dtype=np.float64))
    script = """
        import os, sys, threading, warnings
        import numpy as np
        import rota

        warnings.simplefilter("ignore")
        a = np.random.default_rng(0).standard_normal((4, 72, 72))
        program = rota.load(sys.argv[1], threads=2)
        expected = program(a)
        assert np.abs(expected - np.linalg.inv(a)).max() < 1e-10
        agreed = []

        def call():
            agreed.append(all(np.array_equal(program(a), expected) for _ in range(20)))

        threads = [threading.Thread(target=call) for _ in range(30)]
        for thread in threads:
            thread.start()
        for _ in range(5):
            if os.fork() == 0:
                os._exit(not np.array_equal(rota.load(sys.argv[1])(a), expected))
            assert os.wait()[1] == 0
        for thread in threads:
            thread.join()
        print(sum(agreed))
    """
    assert python(script, path) == "30\n"


def test_what_needs_sort_or_complex_matmul(load):
    a, b = normal(6, 6) + 4 * np.eye(6, dtype=np.float32), normal(6, 4, dtype=np.complex64)

    def fn(a, b):
        return jax.grad(lambda a: jnp.linalg.solve(a, b.real).sum())(a), jnp.linalg.pinv(b)

    assert_same(load(fn, a, b)(a, b), jax.jit(fn)(a, b), 1e-5)


if "perturb_singular" in inspect.signature(jax.lax.linalg.tridiagonal_solve).parameters:

    def test_perturbed_tridiagonal_solves(load):
        def fn(bands, b):
            solve = functools.partial(jax.lax.linalg.tridiagonal_solve, perturb_singular=True)
            singular = solve(*np.float32([[0, 1], [1, 1], [1, 0]]), b[0, :2, :1].real)
            values, vectors = jax.scipy.linalg.eigh_tridiagonal(
                bands[1, 0].real, bands[0, 0, 1:].real
            )
            return solve(*bands, b), singular / jnp.abs(singular).max(), values, jnp.abs(vectors)

        args = normal(3, 2, 7, dtype=np.complex64), normal(2, 7, 3, dtype=np.complex64)
        assert_same(load(fn, *args)(*args), jax.jit(fn)(*args), 1e-4)
