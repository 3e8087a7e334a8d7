"""HuggingFaceTB/SmolLM2-135M-Instruct in plain JAX, on its published weights: greedy text, a token
at a step."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import rota

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HEADS, KEY_HEADS, HEAD_WIDTH = 30, 9, 3, 64
EPSILON, ROTARY_BASE = 1e-5, 100000.0
END_OF_TURN = 2

ROOM = 8192  # for a prompt and its reply: all that the model was trained on
CHUNK = 64  # the tokens of a prompt that are read at once
BATCH = (1, 2, 4, 8)

Weights = Mapping[str, jax.Array]
Caches = list[tuple[jax.Array, jax.Array]]  # each layer's keys and values: [positions, heads, 64]


class Stream(NamedTuple):
    caches: Caches
    token: jax.Array  # the latest, which is not in the caches yet
    position: jax.Array  # of that token
    left: jax.Array  # the most tokens that may still come


def load_weights() -> Weights:
    """They are bf16."""
    arrays = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return {
        name.removeprefix("model.").removesuffix(".weight"): jnp.asarray(array)
        for name, array in arrays.items()
    }


def empty_caches(room: int, dtype: Any = jnp.float16) -> Caches:
    zeros = jnp.zeros((room, KEY_HEADS, HEAD_WIDTH), dtype)
    return [(zeros, zeros)] * LAYERS


def _linear(weight: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.einsum("td,od->to", x, weight.astype(jnp.float32))


def _normalize(gain: jax.Array, x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain


def _rotate(x: jax.Array, positions: jax.Array) -> jax.Array:
    rates = ROTARY_BASE ** (-np.arange(0, HEAD_WIDTH, 2, dtype=np.float32) / HEAD_WIDTH)
    angles = positions[:, None, None] * rates
    cos, sin, (a, b) = jnp.cos(angles), jnp.sin(angles), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def _append(cache: jax.Array, new: jax.Array, start: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(cache, new.astype(cache.dtype), start, 0)


def read(
    weights: Weights, caches: Caches, tokens: jax.Array, start: jax.Array
) -> tuple[Caches, jax.Array]:
    """Puts the tokens in the caches from `start` on. Also gives what `logits` needs for each."""
    positions = start + jnp.arange(len(tokens))
    x = weights["embed_tokens"][tokens].astype(jnp.float32)
    updated = []
    for layer, (keys, values) in enumerate(caches):
        prefix = f"layers.{layer}."
        own = {name.split(".")[-1]: w for name, w in weights.items() if name.startswith(prefix)}
        h = _normalize(own["input_layernorm"], x)
        q, k, v = (_linear(own[f"{p}_proj"], h).reshape(len(h), -1, HEAD_WIDTH) for p in "qkv")
        keys, values = _append(keys, _rotate(k, positions), start), _append(values, v, start)
        updated.append((keys, values))
        is_visible = (jnp.arange(len(keys)) <= positions[:, None])[None]
        mixed = jax.nn.dot_product_attention(
            _rotate(q, positions), keys.astype(q.dtype), values.astype(q.dtype), mask=is_visible
        )
        x += _linear(own["o_proj"], mixed.reshape(x.shape))
        h = _normalize(own["post_attention_layernorm"], x)
        gated = jax.nn.silu(_linear(own["gate_proj"], h)) * _linear(own["up_proj"], h)
        x += _linear(own["down_proj"], gated)
    return updated, x


def logits(weights: Weights, x: jax.Array) -> jax.Array:
    return _linear(weights["embed_tokens"], _normalize(weights["norm"], x))


def begin(weights: Weights, prompt: jax.Array, limit: jax.Array, room: int = ROOM) -> Stream:
    """Reads the prompt, but for its last token, which is left to the first step. What the last
    chunk's padding leaves in the caches is overwritten before it comes into view."""
    last = jnp.int32(prompt.shape[0] - 1)
    padded = jnp.pad(prompt, (0, room - prompt.shape[0]))

    def read_chunk(index: jax.Array, caches: Caches) -> Caches:
        tokens = jax.lax.dynamic_slice_in_dim(padded, index * CHUNK, CHUNK)
        return read(weights, caches, tokens, index * CHUNK)[0]

    caches = jax.lax.fori_loop(0, (last + CHUNK - 1) // CHUNK, read_chunk, empty_caches(room))
    return Stream(caches, padded[last], last, jnp.minimum(limit, room - last))


def step(weights: Weights, stream: Stream) -> tuple[Stream, jax.Array, jax.Array]:
    """The output is the next token."""
    caches, x = read(weights, stream.caches, stream.token[None], stream.position)
    token = logits(weights, x)[0].argmax().astype(jnp.int32)
    done = (stream.left <= 1) | (token == END_OF_TURN)
    return Stream(caches, token, stream.position + 1, stream.left - 1), token, done


def export(
    weights: Weights, path: Path, batch: Sequence[int] = BATCH, room: int = ROOM, **options: Any
) -> None:
    """The program takes a prompt of up to `room` tokens, which is a multiple of CHUNK, and a limit
    of new ones."""
    rota.export_iterative(
        partial(begin, weights, room=room),
        partial(step, weights),
        np.arange(1000, 1012, dtype=np.int32),
        np.int32(room),
        path=path,
        shapes=["n", None],
        sizes={"n": (room,)},
        batch=batch,
        max_steps=room,
        **options,
    )
