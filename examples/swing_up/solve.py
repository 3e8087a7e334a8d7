"""Swings a pole up on a cart, with IPOPT. A small network has learned the friction.

Usage: python -m examples.swing_up.solve [PROGRAM]
"""

import sys
from pathlib import Path
from typing import Any

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

import rota

STAGES, DT = 50, 0.05
MOST_FORCE, HALF_TRACK = 15.0, 1.5
HANGING, UPRIGHT = np.zeros(4), np.array([0, np.pi, 0, 0])

Network = dict[str, NDArray[np.float64]]


def learn_friction(width: int = 32) -> Network:
    """Fits the last layer to noisy measurements, over a random hidden one."""
    rng = np.random.default_rng(0)
    speeds = rng.uniform(-1, 1, (2000, 2)) * [6, 14]
    measured = np.tanh(speeds / 2) * [-0.4, -0.005] + 0.002 * rng.standard_normal(speeds.shape)
    first, bias = rng.standard_normal((2, width)) / 5, rng.standard_normal(width) / 2
    last = np.linalg.lstsq(np.tanh(speeds @ first + bias), measured, rcond=1e-3)[0]
    return {"first": first, "bias": bias, "last": last}


def rates(network: Network, state: jax.Array, force: jax.Array) -> jax.Array:
    """The state is the cart's position, the pole's angle from hanging, and their speeds."""
    drag, torque = jnp.tanh(state[2:] @ network["first"] + network["bias"]) @ network["last"]
    cart, pole, length, gravity = 1.0, 0.1, 0.5, 9.81
    sin, cos = jnp.sin(state[1]), jnp.cos(state[1])
    pull = pole * sin * (length * state[3] ** 2 + gravity * cos) - torque * cos / length
    push = (force + drag + pull) / (cart + pole * sin**2)
    swing = (torque / (pole * length) - push * cos - gravity * sin) / length
    return jnp.stack([state[2], state[3], push, swing])


def step(network: Network, state: jax.Array, force: jax.Array) -> jax.Array:
    k1 = rates(network, state, force)
    k2 = rates(network, state + DT / 2 * k1, force)
    k3 = rates(network, state + DT / 2 * k2, force)
    k4 = rates(network, state + DT * k3, force)
    return state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def export(network: Network, path: Path) -> None:
    with jax.enable_x64(True):
        derivatives = ("jacobian", "hessian")
        rota.export(step, HANGING, 0.0, params=network, derivatives=derivatives, path=path)


def solve(path: Path) -> tuple[NDArray[np.float64], dict[str, Any]]:
    """The force at each stage, and IPOPT's statistics. No Python runs while it iterates."""
    steps = rota.to_casadi(path).map(STAGES)
    problem = casadi.Opti()
    states, forces = problem.variable(4, STAGES + 1), problem.variable(1, STAGES)
    problem.minimize(DT * casadi.sumsqr(forces))
    problem.subject_to(states[:, 1:] == steps(states[:, :-1], forces))
    problem.subject_to([states[:, 0] == HANGING, states[:, -1] == UPRIGHT])
    problem.subject_to(problem.bounded(-MOST_FORCE, forces, MOST_FORCE))
    problem.subject_to(problem.bounded(-HALF_TRACK, states[0, :], HALF_TRACK))
    problem.set_initial(states, np.linspace(HANGING, UPRIGHT, STAGES + 1).T)
    problem.solver(
        "ipopt", {"print_time": False, "record_time": True}, {"print_level": 0, "sb": "yes"}
    )
    solution = problem.solve()
    return np.asarray(solution.value(forces)), solution.stats()


def main(path: Path) -> None:
    export(learn_friction(), path)
    forces, stats = solve(path)
    print(f"IPOPT took {stats['iter_count']} iterations and {1000 * stats['t_wall_total']:.0f} ms.")
    program, state = rota.load(path), HANGING
    for force in forces:
        state = program(state, force)
    print(f"With at most {abs(forces).max():.1f} N, the pole ends at {np.degrees(state[1]):.1f}°.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "cart_pole.rota"))
