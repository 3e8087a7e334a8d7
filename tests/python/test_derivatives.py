"""The entries that `derivatives=` adds, the page on solvers, and its example."""

import subprocess
from pathlib import Path

import casadi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import rota
from examples.swing_up import solve as swing_up
from helpers import BUILD
from pages import blocks
from rota._jax import derivatives

BOTH = ("jacobian", "hessian")
X = np.float32([0.5, -1, 2])


def dense(program, name, *args, **kwargs):
    return program.sparsity(name).to_dense(program[name](*args, **kwargs))


def test_parts_of_pytrees_with_parameters_and_state(export_module):
    def fn(params, state, x, index, *, multipliers):
        cost = (params * x["pos"] ** 3).sum() * state
        gaps = jnp.sin(x["pos"][:2] * multipliers) + x["vel"][index]
        return state + 1, {"cost": cost, "count": index + 1, "gaps": gaps}

    x, scale, weights = {"pos": X, "vel": 2 * X}, np.float32(3), np.float32([2, -1, 4])
    entry = rota.Entry(fn, x, 1, multipliers=scale, derivatives=BOTH, wrt=("multipliers", "x.pos"))
    program = rota.load(export_module({"step": entry}, params=np.float32([1, 0, 0]), state=2.0))
    program.set_params(X)
    program["step"](x, 1, scale)

    def rows(z):
        _, out = fn(X, 3.0, {**x, "pos": z[:3]}, 1, multipliers=z[3])
        return ravel_pytree((out["cost"], out["gaps"]))[0]

    z = np.append(X, scale)
    np.testing.assert_allclose(
        dense(program, "step_jacobian", x, 1, scale), jax.jacobian(rows)(z), 1e-5
    )
    np.testing.assert_allclose(
        dense(program, "step_hessian", x, 1, scale, multipliers_=weights),
        jax.hessian(lambda z: weights @ rows(z))(z),
        1e-5,
    )
    pattern = program.sparsity("step_hessian")
    assert (pattern.indices <= pattern.columns).all() and len(pattern.indices) == 6
    assert pattern.input_starts.tolist() == [0, -1, -1, 3]
    assert pattern.output_starts.tolist() == [0, -1, 1]
    assert program.state == 3


def test_batches_and_mixed_types(export):
    def fn(x, y):
        return x[:2] * x[1:] * y

    with jax.enable_x64(True):
        path = export(fn, X, np.float64(2), derivatives="jacobian", batch=(1, 4), check=True)
    program, xs = rota.load(path), np.outer(np.arange(5, dtype=np.float32), X)
    assert program.entries == ("main", "jacobian", "jacobian_sparsity")
    assert program["jacobian"].batch_sizes == (1, 4) and program(X, 2).tolist() == [-1, -4]
    found = program.sparsity("jacobian").to_dense(program["jacobian"].map(xs, np.ones(5)))
    by_x, by_y = jax.vmap(jax.jacobian(fn, (0, 1)))(xs, np.ones(5, np.float32))
    assert found.dtype == np.float64
    np.testing.assert_array_equal(found, np.concatenate([by_x, by_y[..., None]], -1))


def test_a_loop_over_stages(export):
    """Nine stages do not fill the loop's last turn."""
    network = swing_up.learn_friction(3)

    def gaps(z):
        return (
            z[1:, :4] - jax.vmap(lambda z: swing_up.rates(network, z[:4], z[4]))(z[:-1])
        ).ravel()

    rng = np.random.default_rng(0)
    z, weights = rng.standard_normal((10, 5)), rng.standard_normal(36)
    with jax.enable_x64(True):
        program = rota.load(export(gaps, 0 * z, derivatives=BOTH))
        first = jax.jit(jax.jacobian(gaps))(z).reshape(36, 50)
        second = jax.jit(jax.hessian(lambda z: weights @ gaps(z)))(z).reshape(50, 50)
    np.testing.assert_allclose(dense(program, "jacobian", z), first, 1e-10, 1e-12)
    np.testing.assert_allclose(dense(program, "hessian", z, weights), second, 1e-10, 1e-12)


def test_a_linear_function_has_a_hessian_with_no_nonzeros(export):
    path = export(lambda x, y: 2 * x + y, X, X, derivatives=BOTH, wrt=0, check=True)
    program = rota.load(path)
    assert program["hessian"](X, X, X).shape == (0,)
    np.testing.assert_array_equal(dense(program, "jacobian", X, X), 2 * np.eye(3))
    x = casadi.MX.sym("x", 3)
    assert casadi.hessian(rota.to_casadi(path)(x, 1)[0], x)[0].nnz() == 0
    with pytest.raises(rota.InputError, match="expected 3 nonzeros"):
        program.sparsity("jacobian").to_dense(np.ones(4))
    with pytest.raises(rota.UnknownNameError, match="name a derivative"):
        program.sparsity("main")


def test_a_jaxpr_that_cannot_be_differentiated_is_refused(export):
    with pytest.raises(rota.ExportError, match="JAX cannot find the function's Jacobian"):
        export(lambda x: jnp.nextafter(x, 2 * x), X, derivatives="jacobian")


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X, 1), {"derivatives": True}, 'must be "jacobian", "hessian" or both'),
        ((X, 1), {"derivatives": None, "wrt": "x"}, "wrt= goes with derivatives="),
        ((X, 1), {"wrt": "z"}, r"'z', which is no input \(inputs: x, n\)"),
        ((X, 1), {"wrt": 2}, "2, which is no input"),
        ((X, 1), {"wrt": "n"}, '"n", which holds no floating-point'),
        ((1, 1), {}, "needs an input of floating-point"),
        ((X * 1j, 1), {}, '"x" is complex'),
        ((X, 1), {"shapes": ["m", None], "sizes": {"m": 4}}, "cannot go with sizes="),
        ((X, 1), {"quantize": "int8"}, "cannot go with quantize="),
        ((np.zeros(derivatives.MOST_JACOBIAN_SIDE + 1), 1), {}, "past the limit of 131,072 rows"),
    ],
)
def test_refusals(export, args, options, message):
    with pytest.raises(rota.ExportError, match=message):
        export(lambda x, n: x * n, *args, **{"derivatives": BOTH, **options})


def test_too_many_nonzeros_are_refused(export):
    with pytest.raises(rota.ExportError, match="past the limit of 16,777,216 nonzeros"):
        export(jax.nn.softmax, np.zeros(4097), derivatives="jacobian")


def test_an_added_name_must_be_free_and_short(export_module):
    entry = rota.Entry(jnp.sin, X, derivatives="jacobian")
    with pytest.raises(rota.ExportError, match='adds the entry "f_jacobian"'):
        export_module({"f": entry, "f_jacobian": rota.Entry(jnp.cos, X)})
    with pytest.raises(rota.ExportError, match="past the limit of 63 characters"):
        export_module({"f" * 50: entry})


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)  # it would outlast the test
    names = {}
    with jax.enable_x64(True):
        exec("\n".join(blocks("docs/solvers.md", "python")), names)
    xs, us = np.split(names["solution"]["x"].full().ravel(), [80])
    assert np.abs(names["program"](xs.reshape(2, 40).T, us, [1, 0])[1]).max() < 1e-8

    (sample,), home = blocks("docs/solvers.md", "cpp"), Path(casadi.__file__).parent
    Path("main.cpp").write_text(
        f"#include <casadi/core/external.hpp>\nint main() {{\n{sample}\n"
        "return f.jacobian().nnz_out() != 396;\n}"
    )
    flags = [f"-I{home}/include", f"-L{home}", f"-Wl,-rpath,{home}", "-lcasadi"]
    subprocess.check_call(["c++", "main.cpp", *flags])
    subprocess.check_call(["./a.out"], env={"LD_LIBRARY_PATH": str(BUILD)})


def test_the_swing_up(tmp_path, capsys):
    path = tmp_path / "cart_pole.rota"
    swing_up.main(path)
    assert "the pole ends at 180.0°" in capsys.readouterr().out

    forces, stats = swing_up.solve(path)
    assert stats["success"] and stats["n_call_nlp_hess_l"] > 0
    network = swing_up.learn_friction()
    with jax.enable_x64(True):
        end, _ = jax.lax.scan(
            lambda x, u: (swing_up.step(network, x, u), 0), swing_up.HANGING, forces
        )
    np.testing.assert_allclose(end, swing_up.UPRIGHT, atol=1e-4)
