"""A recurrent policy for a point mass: three entries over one state, with a session a robot."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rota

OBSERVED = 4  # position and velocity, in a plane

Tree = dict[str, Any]


def make_params(width: int, seed: int = 0) -> Tree:
    """The gains steer. The GRU is untrained, and adds only a small correction."""
    rng = np.random.default_rng(seed)

    def matrix(rows: int, columns: int) -> Any:
        return (rng.standard_normal((rows, columns)) / np.sqrt(rows)).astype(np.float32)

    return {
        "kp": 4.0,
        "kd": 3.0,
        "gru": {
            "input": matrix(OBSERVED, 3 * width),
            "hidden": matrix(width, 3 * width),
            "bias": np.zeros(3 * width, np.float32),
        },
        "head": 0.05 * matrix(width, 2),
    }


def make_state(width: int) -> Tree:
    return {"hidden": np.zeros(width, np.float32), "goal": np.zeros(2, np.float32)}


def _gru(weights: Tree, hidden: jax.Array, x: jax.Array) -> jax.Array:
    seen = jnp.split(x @ weights["input"] + weights["bias"], 3)
    kept = jnp.split(hidden @ weights["hidden"], 3)
    forget, update = jax.nn.sigmoid(seen[0] + kept[0]), jax.nn.sigmoid(seen[1] + kept[1])
    return update * hidden + (1 - update) * jnp.tanh(seen[2] + forget * kept[2])


def step(params: Tree, state: Tree, obs: jax.Array) -> tuple[Tree, jax.Array]:
    error, velocity = state["goal"] - obs[:2], obs[2:]
    hidden = _gru(params["gru"], state["hidden"], jnp.concatenate([error, velocity]))
    force = params["kp"] * error - params["kd"] * velocity + hidden @ params["head"]
    return {**state, "hidden": hidden}, force


def set_goal(params: Tree, state: Tree, goal: jax.Array) -> tuple[Tree, None]:
    return {**state, "goal": goal}, None


def reset(params: Tree, state: Tree) -> tuple[Tree, None]:
    """Forgets the episode, and keeps the goal."""
    return {**state, "hidden": jnp.zeros_like(state["hidden"])}, None


def export(
    path: str | os.PathLike[str], width: int = 64, batch: tuple[int, ...] = (1, 4, 16)
) -> None:
    rota.export_module(
        {
            "step": rota.Entry(step, np.ones(OBSERVED, np.float32), batch=batch),
            "set_goal": rota.Entry(set_goal, np.ones(2, np.float32)),
            "reset": rota.Entry(reset),
        },
        params=make_params(width),
        state=make_state(width),
        sessions=True,
        path=path,
    )
