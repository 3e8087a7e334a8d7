"""A controller's functions, from C, against CasADi's generated code, MuJoCo and Eigen."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import casadi
import jax
import numpy as np
from numpy.typing import NDArray

import rota
from bench import control_workloads as plants
from bench import linalg_workloads
from bench.compiled_peer import CPU, SOURCES, CasadiPeer, CompiledPeer, library
from bench.control_workloads import CASADI, Plant
from bench.from_c import CLoop
from bench.harness import ROUNDS, Case, Row, Timer, race, seconds_a_call

jax.config.update("jax_enable_x64", True)

ROUND_SECONDS = 0.02
TAIL_CALLS = 2000
MEAN_SPEEDUP = 1.3
COMPILERS = {"gcc": ("gcc", "-O3"), "clang": ("clang", "-O3")}

NOTE = (
    f"All is f64, for {CPU}, on one thread. A peer has the fastest of its forms and compilers. "
    f"A round's p99 and worst are of {TAIL_CALLS:,} calls timed singly, with the clock's own time."
)


def _ours(fn: Callable[..., Any], inputs: Sequence[Any], path: Path) -> CLoop:
    rota.export(fn, *inputs, cpu=CPU, path=path)
    return CLoop(path, inputs, threads=1)


def _tails(name: str, peer: str, timers: Sequence[Timer]) -> Iterator[Row]:
    rounds: tuple[list[list[float]], ...] = ([], [])
    for _ in range(ROUNDS):
        for timer, found in zip(timers, rounds, strict=True):
            timer(TAIL_CALLS // 10)
            found.append([timer(1) * 1e6 for _ in range(TAIL_CALLS)])
    ours, theirs = ([statistics.quantiles(times, n=100)[-1] for times in found] for found in rounds)
    yield Row(f"{name}-p99", peer, ours, theirs)
    ours, theirs = (list(map(max, found)) for found in rounds)
    yield Row(f"{name}-worst", peer, ours, theirs)


def _compare(
    name: str,
    ours: CLoop,
    peer: str,
    forms: Mapping[str, CompiledPeer],
    target: float | None,
    answers: Sequence[NDArray[Any]] | None = None,
    tolerance: float = 1e-10,
) -> Iterator[Row]:
    for form, timer in forms.items():
        for mine, theirs in zip(answers or ours.result(), timer.result(), strict=True):
            np.testing.assert_allclose(mine, theirs, tolerance, tolerance, err_msg=form)
    timers: dict[str, Timer] = {f"{peer}/{form}": timer for form, timer in forms.items()}
    times = race({"ours": ours, **timers}, ROUND_SECONDS, pause_seconds=0)
    yield Row(name, peer, times["ours"], times[peer], target)
    fastest = min(forms.values(), key=lambda timer: seconds_a_call(timer, ROUND_SECONDS))
    yield from _tails(name, peer, (ours, fastest))


def _generated(
    symbols: Sequence[Any], results: Mapping[str, Any], inputs: Sequence[Any]
) -> dict[str, CompiledPeer]:
    return {
        f"{form} {name}": CasadiPeer(
            casadi.Function("f", symbols, [result], {"cse": True}), inputs, compiler
        )
        for form, result in results.items()
        for name, compiler in COMPILERS.items()
    }


def _plant(plant: Plant, order: int, target: float | None) -> Case:
    """The step, its Jacobian, or the Hessian of a weighted sum of it."""

    def weighted_hessian(z: jax.Array, weights: jax.Array) -> Any:
        return jax.hessian(lambda z: weights @ plant.step(z))(z)

    def run(name: str, scratch: Path) -> Iterator[Row]:
        z, weights = casadi.SX.sym("z", plant.size), casadi.SX.sym("weights", plant.states)
        step, count = casadi.cse(plant.step(z, CASADI)), 2 if order == 2 else 1
        if order == 2:
            results = {"SX": casadi.hessian(casadi.dot(weights, step), z)[0]}
        else:
            results = {"SX": casadi.jacobian(step, z) if order else step}
        inputs = [plant.example(), np.linspace(0.5, 1.5, plant.states)][:count]
        fns: list[Callable[..., Any]] = [plant.step, jax.jacfwd(plant.step), weighted_hessian]
        ours = _ours(fns[order], inputs, scratch / f"{name}.rota")
        forms = _generated([z, weights][:count], results, inputs)
        yield from _compare(name, ours, "CasADi", forms, target)

    return run


def _sparse_jacobian(name: str, scratch: Path) -> Iterator[Row]:
    """CasADi differentiates a map of the step, or maps the columns of one stage, in order."""
    plant, stages, file = plants.QUADROTOR, plants.STAGES, scratch / f"{name}.rota"
    example = np.random.default_rng(0).uniform(0.2, 0.8, (stages + 1, plant.size))
    rota.export(plant.gaps, example, derivatives="jacobian", cpu=CPU, path=file)
    ours = CLoop(file, [example], threads=1, entry="jacobian")

    z, path = casadi.SX.sym("z", plant.size), casadi.MX.sym("path", plant.size, stages + 1)
    step = casadi.cse(plant.step(z, CASADI))
    own = casadi.jacobian(-step, z)
    with_previous = casadi.vertcat(casadi.jacobian(z[: plant.states], z), own)
    stage, first, later = (
        casadi.Function("stage", [z], [result], {"cse": True})
        for result in (step, own.nz[:], with_previous.nz[:])
    )
    whole = casadi.jacobian(path[: plant.states, 1:] - stage.map(stages)(path[:, :-1]), path)
    columns = first(path[:, 0]), later.map(stages - 1)(path[:, 1:-1]), np.ones(plant.states)
    results = {
        "whole": whole,
        "blocks": casadi.sparsity_cast(casadi.veccat(*columns), whole.sparsity()),
    }
    forms = _generated([path], results, [example.T])
    answer = rota.load(file).sparsity("jacobian").to_dense(ours.result()[0])
    yield from _compare(name, ours, "CasADi", forms, 1, [answer])


def _neural_jacobian(name: str, scratch: Path) -> Iterator[Row]:
    """CasADi's form is MX. SX has 200,000 operations, and at gcc's -O1 runs slower."""
    plant = plants.NEURAL
    inputs, z = [plant.example()], casadi.MX.sym("z", plant.size)
    ours = _ours(jax.jacfwd(plant.step), inputs, scratch / f"{name}.rota")
    step = plant.step(z, CASADI)
    modes = {
        mode: casadi.jacobian(step, z, {f"allow_{mode}": False}) for mode in ("forward", "reverse")
    }
    forms = _generated([z], modes, inputs)
    yield from _compare(name, ours, "CasADi", forms, 3)


def _humanoid(name: str, scratch: Path) -> Iterator[Row]:
    with contextlib.redirect_stdout(None):  # it lists the optional packages that it lacks
        import mujoco
        from mujoco import mjx

    package = Path(mujoco.__file__).parent
    model = mujoco.MjModel.from_xml_path(str(package / "mjx/test_data/humanoid/humanoid.xml"))
    data = mujoco.MjData(model)
    data.ctrl[:] = np.random.default_rng(0).uniform(-0.05, 0.05, model.nu)
    while data.ncon < 4:  # it starts just above the floor
        mujoco.mj_step(model, data)
    inputs = [x.copy() for x in (data.qpos, data.qvel, data.ctrl, data.qacc_warmstart)]
    jax_model = mjx.put_model(model, impl="jax")
    blank = mjx.make_data(jax_model, impl="jax")

    def step(qpos: jax.Array, qvel: jax.Array, ctrl: jax.Array, warm: jax.Array) -> Any:
        after = mjx.step(
            jax_model, blank.replace(qpos=qpos, qvel=qvel, ctrl=ctrl, qacc_warmstart=warm)
        )
        return after.qpos, after.qvel

    (runtime,) = package.glob("libmujoco.so*")
    path = library(
        (SOURCES / "mujoco_step.c").read_text(),
        [*COMPILERS["gcc"], f"-I{package}/include"],
        [str(runtime), f"-Wl,-rpath,{package}"],
    )
    peer = CompiledPeer(path, [*inputs, model._address, data._address], [model.nq, model.nv])
    ours = _ours(step, inputs, scratch / f"{name}.rota")
    yield from _compare(name, ours, "mj_step", {"C": peer}, 1, tolerance=1e-6)


def _kalman(name: str, scratch: Path) -> Iterator[Row]:
    work = linalg_workloads.kalman()
    model = linalg_workloads.kalman_model(np.random.default_rng(0), len(work.args[2]))
    source = (SOURCES / "kalman.cpp").read_text()
    forms = {
        f"{compiler} {products}": CompiledPeer(
            library(source, [compiler, "-O3", products, "-I/usr/include/eigen3"]),
            [*work.args, *model],
            [x.shape for x in work.args[:2]],
        )
        for compiler in ("g++", "clang++")
        for products in ("-DLAZY", "-ULAZY")
    }
    ours = _ours(work.fn, work.args, scratch / f"{name}.rota")
    yield from _compare(name, ours, "Eigen", forms, 1)


def _orders(name: str, plant: Plant, target: float | None) -> dict[str, Case]:
    endings = ("", "-jacobian", "-hessian")
    return {name + ending: _plant(plant, order, target) for order, ending in enumerate(endings)}


_IN_MEAN = {
    **_orders("cart-pole", plants.CART_POLE, 1),
    **_orders("quadrotor", plants.QUADROTOR, 1),
}

CASES = {
    **_IN_MEAN,
    "sparse-jacobian": _sparse_jacobian,
    "neural-jacobian": _neural_jacobian,
    "mjx-humanoid": _humanoid,
    "kalman": _kalman,
    **_orders("bicycle", plants.BICYCLE, None),
    **_orders("arm", plants.ARM, None),
    **_orders("chain", plants.CHAIN, None),
}


def summarize(rows: Sequence[Row]) -> Row | None:
    counted = [row for row in rows if row.case in _IN_MEAN]
    if len(counted) < len(_IN_MEAN):
        return None
    ours, theirs = (
        statistics.geometric_mean(map(statistics.median, side))
        for side in zip(*((row.ours, row.theirs) for row in counted), strict=True)
    )
    return Row("geometric-mean", "CasADi", [ours], [theirs], MEAN_SPEEDUP)
