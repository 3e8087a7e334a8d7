"""Drives eight simulated robots to goals of their own, and then again with stiffer gains.

Usage: python -m examples.policy.drive

It exports policy.rota.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rota
from examples.policy import model

ROBOTS, STEPS, DT = 8, 100, 0.01


def episode(program: rota.Program, robots: Sequence[Any]) -> NDArray[Any]:
    """Where each robot is after a second, from rest at the origin. Their steps share a batch."""
    for robot in robots:
        robot["reset"]()
    position, velocity = np.zeros((2, len(robots), 2), np.float32)
    for _ in range(STEPS):
        velocity += DT * program["step"].map(np.hstack([position, velocity]), sessions=robots)
        position += DT * velocity
    return np.asarray(position)


def main() -> None:
    model.export("policy.rota")
    program = rota.load("policy.rota")
    angles = np.linspace(0, 2 * np.pi, ROBOTS, endpoint=False)
    goals = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    with contextlib.ExitStack() as stack:
        robots = [stack.enter_context(program.session()) for _ in goals]
        for robot, goal in zip(robots, goals, strict=True):
            robot["set_goal"](goal)
        for kp, kd in [(4, 3), (36, 12)]:
            program.set_params({"kp": kp, "kd": kd})
            worst = np.linalg.norm(episode(program, robots) - goals, axis=1).max()
            print(f"kp {kp:2}, kd {kd:2}: the furthest robot is {worst:.3f} from its goal")


if __name__ == "__main__":
    main()
