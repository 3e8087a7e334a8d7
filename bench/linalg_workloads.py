"""A filter and a controller, which live on small matrices. Call them under jax.enable_x64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from numpy.typing import NDArray

from bench.workload import Workload

Array = jax.Array


def kalman_model(rng: np.random.Generator, axes: int) -> tuple[NDArray[Any], ...]:
    dt = 0.01
    transition = np.kron([[1, dt], [0, 1]], np.eye(axes))
    process_noise = np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(axes))
    observation = np.eye(axes, 2 * axes) + 0.05 * rng.standard_normal((axes, 2 * axes))
    return transition, process_noise, observation, 0.1 * np.eye(axes)


def kalman() -> Workload:
    """Predicts and updates the position and velocity on six axes, from measured positions."""
    rng, axes = np.random.default_rng(0), 6
    transition, process_noise, observation, sensor_noise = kalman_model(rng, axes)

    def step(mean: Array, covariance: Array, measured: Array) -> tuple[Array, Array]:
        mean = transition @ mean
        covariance = transition @ covariance @ transition.T + process_noise
        innovation = observation @ covariance @ observation.T + sensor_noise
        gain = cho_solve(cho_factor(innovation, lower=True), observation @ covariance).T
        mean = mean + gain @ (measured - observation @ mean)
        return mean, covariance - gain @ innovation @ gain.T

    root = rng.standard_normal((2 * axes, 2 * axes))
    covariance = root @ root.T / (2 * axes) + np.eye(2 * axes)
    args = (rng.standard_normal(2 * axes), covariance, rng.standard_normal(axes))
    return Workload(step, args, tolerance=1e-10)


def _cart_pole(state: Array, force: Array) -> Array:
    """One Euler step. The angle is zero when the pole is upright."""
    cart_mass, pole_mass, length, gravity, dt = 1.0, 0.1, 0.5, 9.81, 0.02
    _, angle, speed, spin = state
    sin, cos, mass = jnp.sin(angle), jnp.cos(angle), cart_mass + pole_mass
    push = (force[0] + pole_mass * length * spin**2 * sin) / mass
    spin_rate = (gravity * sin - cos * push) / (length * (4 / 3 - pole_mass * cos**2 / mass))
    speed_rate = push - pole_mass * length * spin_rate * cos / mass
    return state + dt * jnp.stack([speed, spin, speed_rate, spin_rate])


def ilqr() -> Workload:
    """One iteration of iLQR on a cart-pole: roll out, linearize, sweep back, and search a line."""
    horizon = 50
    state_cost, force_cost = np.diag([1.0, 10.0, 0.1, 0.1]), 0.01 * np.eye(1)
    final_cost = 10 * state_cost

    def roll_out(start: Array, forces: Array) -> tuple[Array, Array]:
        return lax.scan(lambda x, u: (_cart_pole(x, u), x), start, forces)

    def sweep(value: tuple[Array, Array], stage: Any) -> tuple[Any, Any]:
        v_x, v_xx = value
        x, u, a, b = stage
        q_x, q_u = state_cost @ x + a.T @ v_x, force_cost @ u + b.T @ v_x
        q_xx, q_ux = state_cost + a.T @ v_xx @ a, b.T @ v_xx @ a
        q_uu = force_cost + b.T @ v_xx @ b
        offset, gain = -jnp.linalg.solve(q_uu, q_u), -jnp.linalg.solve(q_uu, q_ux)
        return (q_x + q_ux.T @ offset, q_xx + q_ux.T @ gain), (offset, gain)

    def iterate(start: Array, forces: Array) -> tuple[Array, Array]:
        last, states = roll_out(start, forces)
        a, b = jax.vmap(jax.jacfwd(_cart_pole, (0, 1)))(states, forces)
        final = (final_cost @ last, jnp.asarray(final_cost))
        _, (offsets, gains) = lax.scan(sweep, final, (states, forces, a, b), reverse=True)

        def attempt(length: Array) -> tuple[Array, Array]:
            def follow(x: Array, stage: Any) -> tuple[Array, Any]:
                planned, u, offset, gain = stage
                u = u + length * offset + gain @ (x - planned)
                return _cart_pole(x, u), (u, x @ state_cost @ x + u @ force_cost @ u)

            end, trace = lax.scan(follow, start, (states, forces, offsets, gains))
            tried, costs = trace
            return tried, (costs.sum() + end @ final_cost @ end) / 2

        tried, costs = jax.vmap(attempt)(jnp.array([1.0, 0.5, 0.25, 0.1]))
        best = jnp.argmin(costs)
        return tried[best], costs[best]

    args = (np.array([0.0, 0.1, 0.0, 0.0]), np.zeros((horizon, 1)))
    return Workload(iterate, args, tolerance=1e-8)


def _matrix(rows: int, columns: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).standard_normal((rows, columns))


def eigh(rows: int) -> Workload:
    """Without the vectors' signs, on which peers need not agree."""

    def decompose(a: Array) -> tuple[Array, Array]:
        values, vectors = jnp.linalg.eigh(a)
        return values, jnp.abs(vectors)

    return Workload(decompose, (_matrix(rows, rows),), tolerance=1e-10)


def svd(rows: int) -> Workload:
    def decompose(a: Array) -> tuple[Array, ...]:
        return tuple(map(jnp.abs, jnp.linalg.svd(a)))

    return Workload(decompose, (_matrix(rows, rows),), tolerance=1e-10)


def pinv() -> Workload:
    """Of the Jacobian of an arm with seven joints."""
    return Workload(jnp.linalg.pinv, (_matrix(6, 7),), tolerance=1e-10)
