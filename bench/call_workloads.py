"""The functions of the `call` suite."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.harness import THREADS
from bench.workload import Workload, normal

Array = jax.Array


def tiny() -> Workload:
    return Workload(lambda x, y: (jnp.tanh(x) * y + 1).sum(), (normal(64), normal(64)))


def apply_mlp(layers: Any, x: Array) -> Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return jnp.asarray(x @ layers[-1][0] + layers[-1][1])


def mlp(batch: int) -> Workload:
    layers = [
        (normal(m, n, scale=m**-0.5), normal(n)) for m, n in itertools.pairwise((64, 128, 128, 10))
    ]
    return Workload(apply_mlp, (normal(batch, 64),), layers)


def scan() -> Workload:
    def lorenz(p: Array) -> Array:
        x, y, z = p
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def rk4(p: Array, _: None, h: float = 0.005) -> tuple[Array, Array]:
        k1 = lorenz(p)
        k2 = lorenz(p + h / 2 * k1)
        k3 = lorenz(p + h / 2 * k2)
        k4 = lorenz(p + h * k3)
        p = p + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return p, p

    return Workload(lambda p: jax.lax.scan(rk4, p, length=1000)[1], (np.ones(3, np.float32),))


def decode(width: int = 128, heads: int = 4, context: int = 128) -> Workload:
    def normalize(x: Array) -> Array:
        return (x - x.mean()) * jax.lax.rsqrt(x.var() + 1e-5)

    def step(w: Any, cache: Any, x: Array) -> tuple[Any, Array]:
        query, key, value = (normalize(x) @ w["qkv"]).reshape(3, heads, -1)
        at = cache["position"]
        keys, values = cache["keys"].at[:, at].set(key), cache["values"].at[:, at].set(value)
        scores = jnp.einsum("hd,htd->ht", query, keys) / np.sqrt(query.shape[-1])
        attention = jax.nn.softmax(jnp.where(jnp.arange(context) <= at, scores, -jnp.inf))
        x = x + jnp.einsum("ht,htd->hd", attention, values).reshape(-1) @ w["out"]
        x = x + jax.nn.gelu(normalize(x) @ w["up"]) @ w["down"]
        return {"keys": keys, "values": values, "position": (at + 1) % context}, x

    shapes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 4), "down": (4, 1)}
    weights = {
        name: normal(m * width, n * width, scale=(m * width) ** -0.5)
        for name, (m, n) in shapes.items()
    }
    cache: dict[str, Any] = {
        name: normal(heads, context, width // heads) for name in ("keys", "values")
    }
    return Workload(step, (normal(width),), weights, {**cache, "position": np.int32(40)})


def render(size: int = 256) -> Workload:
    def distance(p: Array) -> Array:
        ball = jnp.linalg.norm(p - jnp.array([0.0, 1.0, 5.0])) - 1
        ring = jnp.hypot(jnp.hypot(p[0], p[2] - 5) - 2, p[1] - 0.4) - 0.3
        return jnp.minimum(jnp.minimum(ball, ring), p[1])

    def pixel(eye: Array, u: Array, v: Array) -> Array:
        ray = jnp.stack([u, -v - 0.2, 1.0])
        ray /= jnp.linalg.norm(ray)
        depth = jax.lax.fori_loop(
            0, 48, lambda _, t: jnp.minimum(t + distance(eye + t * ray), 30.0), 0.0
        )
        light = jax.grad(distance)(eye + depth * ray) @ jnp.array([0.5, 0.7, -0.5])
        return jnp.maximum(light, 0.1) * jnp.exp(-0.1 * depth)

    def image(eye: Array) -> Array:
        axis = jnp.linspace(-0.7, 0.7, size)
        return jax.vmap(lambda v: jax.vmap(lambda u: pixel(eye, u, v))(axis))(axis)

    return Workload(image, (np.array([0.3, 2.0, 0.0], np.float32),), tolerance=1e-2)


def minilm(batch: int, tokens: int) -> Workload:
    from examples.minilm import model, onnx_peer, rank

    ids, mask = model.tokenize_padded(
        [" ".join(rank.SAMPLE[i % 5 :] * 4) for i in range(batch)], tokens
    )
    peer = onnx_peer.embedder(THREADS)
    return Workload(
        model.embed,
        (ids, mask),
        model.load_weights(),
        other_peers={"ONNX Runtime": lambda: peer(ids, mask)},
    )
