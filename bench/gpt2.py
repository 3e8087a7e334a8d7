"""distilbert/distilgpt2 in plain JAX, on its published weights: greedy text, a token at a step."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import rota

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS = 6, 12
END_OF_TEXT = 50256

PROMPT_TOKENS, NEW_TOKENS = 16, 64
# Up to six rows cost little more than one, which has to read all the weights. By 24 the step is
# bound by arithmetic, and a larger batch gains nothing.
BATCH = (1, 6, 12, 18, 24)

Weights = Mapping[str, jax.Array]
Cache = tuple[jax.Array, jax.Array]  # a layer's keys and values, each [heads, positions, 64]


class State(NamedTuple):
    caches: list[Cache]
    token: jax.Array  # the latest, which is not in the caches yet
    position: jax.Array  # of that token
    limit: jax.Array
    tokens: jax.Array  # the new ones, and -1 after them
    written: jax.Array


def load_weights() -> Weights:
    arrays = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return {
        name.removeprefix("transformer."): jnp.asarray(array)
        for name, array in arrays.items()
        if not name.endswith(".attn.bias")  # the causal mask
    }


@lru_cache
def _tokenizer() -> Any:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()


def tokenize(
    prompts: Sequence[str], length: int = PROMPT_TOKENS
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each prompt's last `length` tokens, padded to [len(prompts), length], and their counts."""
    encodings = _tokenizer().encode_batch(list(prompts))
    rows = [list(encoding.ids)[-length:] or [END_OF_TEXT] for encoding in encodings]
    padded = [row + [END_OF_TEXT] * (length - len(row)) for row in rows]
    return np.array(padded, np.int32), np.array(list(map(len, rows)), np.int32)


def _dense(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _normalize(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _project(weights: Weights, layer: int, x: jax.Array) -> tuple[jax.Array, Cache]:
    """Some tokens' queries, [heads, tokens, 64], and their part of the cache."""
    mixed = _dense(weights, f"h.{layer}.attn.c_attn", _normalize(weights, f"h.{layer}.ln_1", x))
    query, key, value = (part.reshape(len(x), HEADS, -1) for part in jnp.split(mixed, 3, -1))
    return query.swapaxes(0, 1), (key.swapaxes(0, 1), value.swapaxes(0, 1))


def _finish_layer(
    weights: Weights, layer: int, x: jax.Array, query: jax.Array, cache: Cache, positions: jax.Array
) -> jax.Array:
    keys, values = cache
    scores = jnp.einsum("hqd,hkd->hqk", query, keys) / np.sqrt(query.shape[-1])
    is_visible = jnp.arange(keys.shape[1]) <= positions[:, None]
    odds = jax.nn.softmax(jnp.where(is_visible, scores, -1e30))
    attended = jnp.einsum("hqk,hkd->qhd", odds, values).reshape(x.shape)
    x += _dense(weights, f"h.{layer}.attn.c_proj", attended)
    hidden = _dense(weights, f"h.{layer}.mlp.c_fc", _normalize(weights, f"h.{layer}.ln_2", x))
    return x + _dense(weights, f"h.{layer}.mlp.c_proj", jax.nn.gelu(hidden))


def begin(weights: Weights, prompt: jax.Array, length: jax.Array, limit: jax.Array) -> State:
    """Reads the first `length` tokens of `prompt`. At most `limit` follow, and at most NEW_TOKENS.

    The last of them is left to the first step, which shares the largest matmul with its batch.
    What the padding leaves in the caches is overwritten before it comes into view.
    """
    positions = jnp.arange(len(prompt))
    x = weights["wte.weight"][prompt] + weights["wpe.weight"][: len(prompt)]
    caches = []
    for layer in range(LAYERS):
        query, (keys, values) = _project(weights, layer, x)
        spare = ((0, 0), (0, NEW_TOKENS), (0, 0))
        caches.append((jnp.pad(keys, spare), jnp.pad(values, spare)))
        x = _finish_layer(weights, layer, x, query, (keys, values), positions)
    last = jnp.clip(length, 1, len(prompt)) - 1
    tokens = jnp.full(NEW_TOKENS, -1, jnp.int32)
    return State(caches, prompt[last], last, jnp.clip(limit, 1, NEW_TOKENS), tokens, jnp.int32(0))


def step(weights: Weights, state: State) -> tuple[State, jax.Array, jax.Array]:
    """Chooses one token. The output is all the new tokens so far."""
    x = (weights["wte.weight"][state.token] + weights["wpe.weight"][state.position])[None]
    caches = []
    for layer, (keys, values) in enumerate(state.caches):
        query, (key, value) = _project(weights, layer, x)
        keys = jax.lax.dynamic_update_slice_in_dim(keys, key, state.position, 1)
        values = jax.lax.dynamic_update_slice_in_dim(values, value, state.position, 1)
        caches.append((keys, values))
        x = _finish_layer(weights, layer, x, query, (keys, values), state.position[None])
    # With `.T` the file would hold the embeddings twice.
    logits = jnp.einsum("d,vd->v", _normalize(weights, "ln_f", x[0]), weights["wte.weight"])
    token = logits.argmax().astype(jnp.int32)
    tokens, written = state.tokens.at[state.written].set(token), state.written + 1
    done = (written >= state.limit) | (token == END_OF_TEXT)
    return State(caches, token, state.position + 1, state.limit, tokens, written), tokens, done


def export(weights: Weights, path: Path) -> None:
    """The program takes a prompt, its length and a limit of new tokens."""
    prompts, lengths = tokenize(["The capital of France is"])
    rota.export_iterative(
        partial(begin, weights),
        partial(step, weights),
        prompts[0],
        lengths[0],
        np.int32(NEW_TOKENS),
        path=path,
        batch=BATCH,
        max_steps=NEW_TOKENS,
        check=False,
    )
