"""Plants under RK4, each written once for both JAX and CasADi."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import casadi
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

GRAVITY = 9.81
STAGES = 40


@dataclasses.dataclass(frozen=True)
class Algebra:
    """What the two libraries spell differently."""

    math: Any
    vector: Callable[[Sequence[Any]], Any]
    join: Callable[[Sequence[Any]], Any]
    matrix: Callable[[Sequence[Sequence[Any]]], Any]
    constant: Callable[[Any], Any]
    solve_positive: Callable[[Any, Any], Any]


def _ldl_solve(matrix: Any, right: Any) -> Any:
    """casadi.solve would take a QR, which is more work."""
    symmetric = casadi.triu2symm(casadi.triu(matrix))
    return casadi.ldl_solve(right, *casadi.ldl(symmetric))


JAX = Algebra(jnp, jnp.stack, jnp.concatenate, jnp.array, jnp.asarray, jnp.linalg.solve)
CASADI = Algebra(casadi, casadi.vcat, casadi.vcat, casadi.blockcat, casadi.DM, _ldl_solve)


@dataclasses.dataclass(frozen=True)
class Plant:
    rates: Callable[[Any, Any, Algebra], Any]
    states: int
    controls: int

    @property
    def size(self) -> int:
        return self.states + self.controls

    def step(self, z: Any, algebra: Algebra = JAX, h: float = 0.02) -> Any:
        """`z` is the state and then the control."""
        x, u = z[: self.states], z[self.states :]
        k1 = self.rates(x, u, algebra)
        k2 = self.rates(x + h / 2 * k1, u, algebra)
        k3 = self.rates(x + h / 2 * k2, u, algebra)
        k4 = self.rates(x + h * k3, u, algebra)
        return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def gaps(self, path: Any) -> Any:
        """The constraint of multiple shooting. Each row of `path` is a `z`."""
        return path[1:, : self.states] - jax.vmap(self.step)(path[:-1])

    def example(self) -> NDArray[np.float64]:
        return np.random.default_rng(0).uniform(0.2, 0.8, self.size)


def _cart_pole(x: Any, u: Any, algebra: Algebra) -> Any:
    sin, cos = algebra.math.sin(x[1]), algebra.math.cos(x[1])
    mass = 1 + 0.1 * sin * sin
    push = (u[0] + 0.1 * sin * (0.5 * x[3] ** 2 + GRAVITY * cos)) / mass
    swing = (-u[0] * cos - 0.05 * x[3] ** 2 * cos * sin - 1.1 * GRAVITY * sin) / (0.5 * mass)
    return algebra.vector([x[2], x[3], push, swing])


def _quadrotor(x: Any, u: Any, algebra: Algebra) -> Any:
    vx, vy, vz, qw, qx, qy, qz, wx, wy, wz = (x[i] for i in range(3, 13))
    thrust = u[0] + u[1] + u[2] + u[3]
    drag_x, drag_y = (0.1 * v * algebra.math.sqrt(v * v + 1e-3) for v in (vx, vy))
    acceleration = [
        2 * (qw * qy + qx * qz) * thrust - drag_x,
        2 * (qy * qz - qw * qx) * thrust - drag_y,
        (1 - 2 * qx * qx - 2 * qy * qy) * thrust - GRAVITY,
    ]
    turning = [
        0.5 * (-wx * qx - wy * qy - wz * qz),
        0.5 * (wx * qw + wz * qy - wy * qz),
        0.5 * (wy * qw - wz * qx + wx * qz),
        0.5 * (wz * qw + wy * qx - wx * qy),
    ]
    torque = [
        (0.2 * (u[0] - u[2]) - 0.01 * wy * wz) / 0.02,
        (0.2 * (u[1] - u[3]) + 0.01 * wx * wz) / 0.02,
        0.01 * (u[0] - u[1] + u[2] - u[3]) / 0.03,
    ]
    return algebra.vector([vx, vy, vz, *acceleration, *turning, *torque])


def _bicycle(x: Any, u: Any, algebra: Algebra) -> Any:
    """A car with Pacejka's tyres. The controls are the drive and the steering angle."""
    math, mass, inertia, front, rear = algebra.math, 3.5, 0.05, 0.16, 0.17
    heading, vx, vy, spin = (x[i] for i in range(2, 6))
    slip_front = u[1] - math.arctan2(vy + front * spin, vx)
    slip_rear = -math.arctan2(vy - rear * spin, vx)
    grip_front = 15 * math.sin(1.2 * math.arctan(2.6 * slip_front))
    grip_rear = 14 * math.sin(1.3 * math.arctan(3.4 * slip_rear))
    drive = (20 - 2 * vx) * u[0] - 0.5 - 0.03 * vx**2
    return algebra.vector(
        [
            vx * math.cos(heading) - vy * math.sin(heading),
            vx * math.sin(heading) + vy * math.cos(heading),
            spin,
            (drive - grip_front * math.sin(u[1])) / mass + vy * spin,
            (grip_rear + grip_front * math.cos(u[1])) / mass - vx * spin,
            (grip_front * front * math.cos(u[1]) - grip_rear * rear) / inertia,
        ]
    )


def _rotation(axis: int, angle: Any, algebra: Algebra) -> Any:
    sin, cos = algebra.math.sin(angle), algebra.math.cos(angle)
    rows: list[list[Any]] = [[0.0] * 3 for _ in range(3)]
    a, b = (axis + 1) % 3, (axis + 2) % 3
    rows[axis][axis], rows[a][a], rows[a][b], rows[b][a], rows[b][b] = 1.0, cos, -sin, sin, cos
    return algebra.matrix(rows)


def _arm(x: Any, u: Any, algebra: Algebra) -> Any:
    """Three links in space, with a mass at the end of each."""
    cross, links = algebra.math.cross, 3
    frame = algebra.constant(np.eye(3))
    tip = spin = spin_rate = algebra.constant(np.zeros(3))
    bias = algebra.constant(np.array([0, 0, GRAVITY]))  # the tip's acceleration, with none of q
    inertia, force = algebra.constant(0.05 * np.eye(links)), u - 0.1 * x[links:]
    joints = []
    for link, about in enumerate((2, 1, 1)):
        frame = frame @ _rotation(about, x[link], algebra)
        axis, reach = frame[:, about], 0.4 * frame[:, 0]
        joints.append((axis, tip))
        spin_rate = spin_rate + cross(spin, axis) * x[links + link]
        spin = spin + axis * x[links + link]
        bias = bias + cross(spin_rate, reach) + cross(spin, cross(spin, reach))
        tip = tip + reach
        columns = [cross(direction, tip - origin) for direction, origin in joints]
        rows = [[column[i] for i in range(3)] for column in columns]
        moves = algebra.matrix(rows + [[0.0] * 3] * (links - len(rows)))
        inertia, force = inertia + moves @ moves.T, force - moves @ bias
    return algebra.join([x[links:], algebra.solve_positive(inertia, force)])


def _chain(x: Any, u: Any, algebra: Algebra) -> Any:
    """Three masses on springs, between a wall and an end whose velocity is the control."""
    masses = 3
    points = [x[3 * i : 3 * i + 3] for i in range(masses + 1)]
    spans = [points[0], *(points[i + 1] - points[i] for i in range(masses))]
    pulls = [30 * (1 - 0.033 / algebra.math.sqrt(span.T @ span)) * span for span in spans]
    weight = algebra.constant(np.array([0, 0, GRAVITY]))
    accelerations = [pulls[i + 1] - pulls[i] - weight for i in range(masses)]
    return algebra.join([x[3 * masses + 3 :], u, *accelerations])


def _layers(*widths: int) -> list[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    rng = np.random.default_rng(1)
    return [
        (rng.standard_normal((m, n)) / np.sqrt(n), 0.1 * rng.standard_normal(m))
        for n, m in itertools.pairwise(widths)
    ]


_NETWORK = _layers(5, 64, 64, 4)


def _neural(x: Any, u: Any, algebra: Algebra) -> Any:
    """The cart-pole, with a learned correction."""
    *hidden, (last, offset) = [tuple(map(algebra.constant, layer)) for layer in _NETWORK]
    features = algebra.join([x, u])
    for weights, bias in hidden:
        features = algebra.math.tanh(weights @ features + bias)
    return _cart_pole(x, u, algebra) + last @ features + offset


CART_POLE = Plant(_cart_pole, 4, 1)
QUADROTOR = Plant(_quadrotor, 13, 4)
BICYCLE = Plant(_bicycle, 6, 2)
ARM = Plant(_arm, 6, 3)
CHAIN = Plant(_chain, 21, 3)
NEURAL = Plant(_neural, 4, 1)
