"""`rota.to_casadi`, against CasADi's own derivatives of the same function."""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import casadi
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import BUILD

BOTH = ("jacobian", "hessian")
X, M, P = np.array([0.3, -0.7, 1.1]), np.arange(6).reshape(2, 3) / 5 - 0.3, 1.5


def model(x, m, p, math=jnp):
    scaled = m * m[0, 2] * p
    return math.sin(m @ x) * x[0], scaled.T * x[1], x[2] ** 3 * p


def in_casadi():
    x, m, p = casadi.SX.sym("x", 3), casadi.SX.sym("m", 2, 3), casadi.SX.sym("p")
    return casadi.Function("f", [x, m, p], model(x, m, p, casadi))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("casadi") / "model.rota"
    with jax.enable_x64(True):
        entries = {
            "main": rota.Entry(model, X, M, P, derivatives=BOTH),
            "first": rota.Entry(model, X, M, P, derivatives="jacobian", wrt="x"),
            "fixed": rota.Entry(model, X, M, P, derivatives=BOTH, wrt="x"),
            "plain": rota.Entry(lambda x, n: (x[n], n > 0), np.float32(X), np.int32(0)),
            "half": rota.Entry(lambda x: x, np.float16(1)),
            "second": rota.Entry(jnp.sin, 1.0, derivatives="hessian"),
        }
        rota.export_module(entries, path=path, check=False)
    return path


def assert_alike(ours, theirs, *arguments):
    arguments = arguments or (X, M, P)
    for a, b in zip(ours.call(arguments), theirs.call(arguments), strict=True):
        np.testing.assert_allclose(a.full(), b.full(), rtol=1e-12, atol=1e-14)


def derived(f, derive):
    """A function of the model's arguments, from its results and its arguments as vectors."""
    symbols = f.mx_in()
    y, z = casadi.veccat(*f.call(symbols)), casadi.veccat(*symbols)
    return casadi.Function("derived", symbols, [derive(y, z)])


def weighted(y):
    return casadi.dot(np.linspace(1, 2, y.numel()), y)


DERIVED = {
    "value": lambda y, z: y,
    "jacobian": lambda y, z: casadi.jacobian(y, z),
    "jacobian in reverse": lambda y, z: casadi.jacobian(y, z, {"allow_forward": False}),
    "gradient": lambda y, z: casadi.gradient(weighted(y), z),
    "hessian": lambda y, z: casadi.hessian(weighted(y), z)[0],
    "hessian of squares": lambda y, z: casadi.hessian(casadi.sumsqr(y), z)[0],
    "hessian of one result": lambda y, z: casadi.hessian(y[-1], z)[0],
    "jacobian twice": lambda y, z: casadi.jacobian(casadi.jacobian(y, z), z),
}


@pytest.mark.parametrize("name", DERIVED)
def test_derivatives_are_casadis_own(path, name):
    ours, theirs = (derived(f, DERIVED[name]) for f in (rota.to_casadi(path), in_casadi()))
    assert_alike(ours, theirs)
    if name in ("jacobian", "hessian"):
        assert ours.sparsity_out(0) == theirs.sparsity_out(0)


def test_ports_keep_their_names_and_shapes(path):
    f = rota.to_casadi(path)
    assert (f.name_in(), f.name_out()) == (["x", "m", "p"], ["out.0", "out.1", "out.2"])
    assert [f.size_out(i) for i in range(3)] == [(2, 1), (3, 2), (1, 1)]
    assert f.jacobian().name_out(1) == "jac_out.0_m"


def test_null_arguments_are_zeros_and_null_results_are_skipped(path):
    for f in rota.to_casadi(path), rota.to_casadi(path).reverse(1).jacobian():
        buffer, run = f.buffer()
        result = np.ones(f.nnz_out(0))
        buffer.set_arg(0, memoryview(X))
        buffer.set_res(0, memoryview(result))
        run()
        assert buffer.ret() == 0 and not result.any()


def test_the_derivatives_along_inputs_outside_wrt_are_nan(path):
    f = rota.to_casadi(path, "first")
    assert (f.name_in(), f.name_out()) == (["x", "m", "p"], ["out.0", "out.1", "out.2"])
    assert_alike(f, in_casadi())
    assert_alike(f, in_casadi(), X, M, np.inf)

    def of_x(y, z):
        return casadi.jacobian(y, z, {"allow_reverse": False})[:, :3]

    assert_alike(derived(f, of_x), derived(in_casadi(), of_x))
    forward = derived(f, lambda y, z: casadi.jacobian(y, z, {"allow_reverse": False}))
    assert np.isnan(forward(X, M, P).full()[:, 3:]).all()


@pytest.mark.parametrize("way", ["direct", "wrapped", "expanded"])
@pytest.mark.parametrize("is_constrained", [False, True])
def test_a_solver_takes_an_input_outside_wrt_only_as_a_constant_or_a_parameter(
    path, capfd, way, is_constrained
):
    f = rota.to_casadi(path, "fixed")
    x, p = casadi.MX.sym("x", 3), casadi.MX.sym("p")
    if way == "wrapped":
        f = casadi.Function("wrapped", f.mx_in(), f.call(f.mx_in()))

    def solve(f, variables, given, **more):
        first, second, third = f(x, M, given)
        problem = {"x": variables, "f": casadi.sumsqr(second - 1) + casadi.sumsqr(x), **more}
        problem |= {"g": first[1] + third} if is_constrained else {}
        quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
        solver = casadi.nlpsol("solver", "ipopt", problem, quiet | {"expand": way == "expanded"})
        found = solver(x0=1, p=P, lbg=1, ubg=1)["x"].full()
        return found, solver.stats()["return_status"]

    expected, _ = solve(in_casadi(), x, P)
    for found, status in solve(f, x, P), solve(f, x, p, p=p):
        assert status == "Solve_Succeeded"
        np.testing.assert_allclose(found, expected, atol=1e-10)
    assert capfd.readouterr() == ("", "")
    assert solve(f, casadi.vertcat(x, p), p)[1] == "Invalid_Number_Detected"


def test_an_input_outside_wrt_may_have_the_name_of_an_output(export):
    f = rota.to_casadi(export(lambda x, out: x * out, 1.0, 1.0, derivatives="jacobian", wrt="x"))
    assert float(f(2, 3)) == 6


def test_a_derivative_that_was_not_exported_is_an_error(path):
    for entry, name in ("first", "hessian"), ("plain", "jacobian"):
        with pytest.raises(RuntimeError, match="Derivatives cannot be calculated"):
            derived(rota.to_casadi(path, entry), DERIVED[name])


def test_other_types_are_converted_and_a_failed_call_is_an_error(path):
    f = rota.to_casadi(path, "plain")
    for index in 0.5, 2.0**31, np.nan:
        with pytest.raises(RuntimeError, match="Evaluation failed"):
            f(X, index)
    assert [float(result) for result in f(X, 2)] == [np.float32(X[2]), 1]


def test_what_casadi_cannot_call_is_refused(path, export):
    with pytest.raises(rota.InputError, match=r'"x" is f16\[\], and CasADi'):
        rota.to_casadi(path, "half")
    with pytest.raises(rota.InputError, match="needs the Jacobian too"):
        rota.to_casadi(path, "second")
    with pytest.raises(rota.UnknownNameError, match='no entry is named "third"'):
        rota.to_casadi(path, "third")
    with pytest.raises(rota.InputError, match="expected a path, got Program"):
        rota.to_casadi(rota.load(path))
    with pytest.raises(rota.InputError, match="without state="):
        rota.to_casadi(export(lambda total, x: (total + x, total), 1.0, state=0.0))


def test_entries_that_only_have_the_names_of_derivatives_are_refused(export_module):
    pattern = {"indices": [7], "indptr": [0, 1], "input_starts": [0], "output_starts": [0]}
    arrays = {name: np.int32(values) for name, values in {**pattern, "shape": [1, 1]}.items()}
    for sparsity in (lambda: arrays), (lambda: arrays["shape"]):
        entries = dict.fromkeys(("main", "jacobian"), rota.Entry(jnp.sin, np.float32([1])))
        with pytest.raises(rota.InputError, match="not one that derivatives= added"):
            rota.to_casadi(export_module({**entries, "jacobian_sparsity": sparsity}))


def test_each_function_has_its_own_program(export):
    path = export(lambda a, x: a * x**2, 1.0, params=2.0, derivatives=BOTH)
    functions = [rota.to_casadi(path), rota.to_casadi(path, params=5.0)]
    path.unlink()
    jacobians = [f.jacobian() for f in functions]
    del functions
    gc.collect()
    assert [float(jacobian(3, 0)) for jacobian in jacobians] == [12, 30]


def test_the_last_function_unloads_its_library(path):
    def copies():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("rota-casadi-")

    before, hessian = copies(), derived(rota.to_casadi(path), DERIVED["hessian"])
    assert copies() > before
    del hessian
    assert copies() == before


def test_threads(path):
    ours, theirs = (derived(f, DERIVED["hessian"]) for f in (rota.to_casadi(path), in_casadi()))
    many = np.random.default_rng(0).standard_normal((3, 2000))
    assert_alike(ours.map(2000, "thread", 8), theirs.map(2000), many, M, P)
    with ThreadPoolExecutor(4) as pool:
        values = pool.map(lambda _: float(rota.to_casadi(path)(X, M, P)[2]), range(4))
    assert list(values) == pytest.approx([X[2] ** 3 * P] * 4)


def test_ipopt_takes_the_same_steps(path):
    def solve(f):
        x = casadi.MX.sym("x", 3)
        first, second, third = f(x, M, P)
        problem = {"x": x, "f": casadi.sumsqr(second - 1) + casadi.sumsqr(x), "g": first[1] + third}
        options = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}
        solver = casadi.nlpsol("solver", "ipopt", problem, options)
        found = solver(x0=X, lbg=1, ubg=1)["x"].full()
        assert solver.stats()["success"]
        return found, solver.stats()["iter_count"]

    (ours, steps), (theirs, their_steps) = solve(rota.to_casadi(path)), solve(in_casadi())
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert steps == their_steps


def test_one_copy_of_the_library_serves_one_function(path):
    def external(name, *words):
        return casadi.external(name, str(BUILD / "librota_casadi.so"), {"config_args": words})

    for name, words in ("rota2", [str(path), "first"]), ("rota0", ["missing.rota"]):
        with pytest.raises(RuntimeError):
            external(name, *words)
    f = external("rota2", str(path))
    with pytest.raises(RuntimeError):
        external("rota0", str(path), "plain")
    assert_alike(external("rota1", str(path)), f)
    del f
    assert external("rota0", str(path), "plain").n_in() == 2
