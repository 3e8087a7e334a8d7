"""sentence-transformers/all-MiniLM-L6-v2 in plain JAX, on its published weights."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Padding, Tokenizer, Truncation

import rota

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS = 6, 12
MOST_TOKENS = 256

Weights = Mapping[str, jax.Array]


def load_weights() -> Weights:
    arrays = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return {name: jnp.asarray(array) for name, array in arrays.items() if array.dtype.kind == "f"}


@functools.cache
def _tokenizer() -> Any:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()


def tokenize(sentence: str, most: int = MOST_TOKENS) -> NDArray[Any]:
    (encoding,) = _tokenizer().encode_batch([sentence], padding=None, truncation=Truncation(most))
    return np.array(encoding.ids, np.int32)


def tokenize_padded(sentences: Sequence[str], length: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Token ids and their mask, each cut or padded to [len(sentences), length]."""
    encodings = _tokenizer().encode_batch(
        list(sentences), padding=Padding(length=length), truncation=Truncation(length)
    )
    ids = np.array([encoding.ids for encoding in encodings], np.int32)
    return ids, np.array([encoding.attention_mask for encoding in encodings], np.int32)


def _dense(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _normalize(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-12)
    return scaled * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]


def _attend(weights: Weights, name: str, x: jax.Array, mask: jax.Array | None) -> jax.Array:
    query, key, value = (
        _dense(weights, f"{name}.self.{part}", x).reshape(*x.shape[:-1], HEADS, -1)
        for part in ("query", "key", "value")
    )
    scores = jnp.einsum("...qhd,...khd->...hqk", query, key) / np.sqrt(query.shape[-1])
    if mask is not None:
        scores = jnp.where(mask[:, None, None, :] > 0, scores, -1e30)
    mixed = jnp.einsum("...hqk,...khd->...qhd", jax.nn.softmax(scores), value).reshape(x.shape)
    return _normalize(weights, f"{name}.output", x + _dense(weights, f"{name}.output.dense", mixed))


def _gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def embed(weights: Weights, ids: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """A unit vector of 384 numbers for a sentence. Only a stack of padded ones needs a mask."""
    x = (
        weights["embeddings.word_embeddings.weight"][ids]
        + weights["embeddings.position_embeddings.weight"][: ids.shape[-1]]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    x = _normalize(weights, "embeddings", x)
    for index in range(LAYERS):
        layer = f"encoder.layer.{index}"
        x = _attend(weights, f"{layer}.attention", x, mask)
        hidden = _gelu(_dense(weights, f"{layer}.intermediate.dense", x))
        x = _normalize(
            weights, f"{layer}.output", x + _dense(weights, f"{layer}.output.dense", hidden)
        )
    pooled = (x if mask is None else x * mask[:, :, None]).sum(-2)
    return jnp.asarray(pooled / jnp.linalg.norm(pooled, axis=-1, keepdims=True).clip(1e-12))


def export(weights: Weights, path: str | os.PathLike[str], **options: Any) -> None:
    """The program takes the tokens of one sentence, of any length."""
    example = tokenize("A sentence of any length will do.")
    sizes = {"n": MOST_TOKENS}
    rota.export(embed, example, params=weights, shapes=["n"], sizes=sizes, path=path, **options)
