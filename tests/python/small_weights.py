"""The ways in which people store small weights and multiply by them, and what export makes of
those."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from helpers import split_file
from rota._manifest import objects_in

K, N, BLOCK = 256, 192, 32
BLOCKS = K // BLOCK
BF16, F32 = jnp.bfloat16, np.float32


class Form(NamedTuple):
    """`fn(x, *arrays)` has x of f32[..., K]. `steps` are the formats of its matmuls' weights."""

    fn: Callable[..., Any]
    arrays: tuple[Any, ...]
    steps: list[str]
    as_params: list[str] | None = None  # where that differs
    tolerance: float = 2e-6


_rng = np.random.default_rng(0)


def ints(least, most, shape, dtype=np.int8):
    return _rng.integers(least, most, shape, endpoint=True).astype(dtype)


def i8(*shape):
    return ints(-128, 127, shape)


def u8(*shape):
    return ints(0, 255, shape, np.uint8)


def floats(*shape, dtype=F32):
    return _rng.uniform(0.5, 1, shape).astype(dtype) * _rng.choice([-1, 1], shape).astype(dtype)


def in_blocks(q, s):
    """[n, k] by [n, blocks]"""
    return (q.reshape(len(q), s.shape[1], -1).astype(F32) * s[:, :, None]).reshape(q.shape)


def interleaved(q):
    return jnp.stack([q & 15, q >> 4], -1).reshape(*q.shape[:-1], -1)


def signed_nibbles(q):
    return jnp.stack([(q << 4) >> 4, q >> 4], -1).reshape(*q.shape[:-1], -1)


def gguf_q4_0(q, s):
    values = jnp.concatenate([q & 15, q >> 4], -1).astype(F32) - 8
    return (values * s.astype(F32)).reshape(*q.shape[:-2], -1)


def gguf_q4_1(q, s, m):
    halves = [half.astype(F32) * s.astype(F32) + m.astype(F32) for half in (q & 15, q >> 4)]
    return jnp.concatenate(halves, -1).reshape(N, K)


def gptq(q, z, s):
    shifts = jnp.arange(0, 32, 4, dtype=np.int32)
    values = ((q[:, None] >> shifts[:, None]) & 15).reshape(K, N)
    zeros = ((z[..., None] >> shifts) & 15).reshape(BLOCKS, N) + 1
    return (values - jnp.repeat(zeros, BLOCK, 0)) * jnp.repeat(s, BLOCK, 0).astype(F32)


def sign_by_where(q):
    nibbles = interleaved(q).astype(np.int32)
    return jnp.where(nibbles > 7, nibbles - 16, nibbles)


def dot_for_each_block(x, q, s):
    blocks = x.reshape(*x.shape[:-1], BLOCKS, BLOCK)
    return (jnp.einsum("...gb,gbn->...gn", blocks, q.astype(F32)) * s).sum(-2)


def loop_over_blocks(x, q, s):
    cuts = [slice(start, start + 64) for start in range(0, K, 64)]
    return sum(x[..., cut] @ q[cut].astype(F32) * s[index] for index, cut in enumerate(cuts))


def split_in_three(x, q, s):
    return [x @ w for w in jnp.split(q.astype(F32) * s, 3, axis=1)]


def heads(x):
    return x.reshape(*x.shape[:-1], 4, K // 4)


def words(*shape):
    return ints(-(2**31), 2**31 - 1, shape, np.int32)


FORMS = {
    "bf16": Form(lambda x, w: x @ w.astype(F32), (floats(K, N, dtype=BF16),), ["bf16"]),
    "bf16 promoted": Form(lambda x, w: x @ w.T, (floats(N, K, dtype=BF16),), ["bf16"]),
    "f16": Form(lambda x, w: x @ w, (floats(K, N, dtype="f2"),), ["f16"]),
    "f16 on the left": Form(
        lambda x, w: jnp.einsum("nk,...k->n...", w, x).T, (floats(N, K, dtype="f2"),), ["f16"]
    ),
    "bf16 activations": Form(
        lambda x, w: jnp.dot(x.astype(BF16), w, preferred_element_type=F32),
        (floats(K, N, dtype=BF16),),
        ["bf16 by bf16"],
    ),
    "f32 narrowed": Form(lambda x, w: x @ w.astype(BF16), (floats(K, N),), ["bf16"]),
    "int8 by tensor": Form(lambda x, q: x @ (q * 0.01), (i8(K, N),), ["i8 scales"]),
    "int8 by channel": Form(
        lambda x, q, s: jnp.einsum("...k,nk->...n", x, q.astype(F32) * s),
        (i8(N, K), floats(N, 1)),
        ["i8 scales"],
    ),
    "int8 with bias and relu": Form(
        lambda x, q, s, b: jax.nn.relu(x @ (s * q) + b),
        (i8(K, N), floats(N), floats(N)),
        ["i8 scales"],
    ),
    "int8 scaled after": Form(lambda x, q, s: x @ q * s, (i8(K, N), floats(N)), ["i8"]),
    "int8 scaled by term": Form(lambda x, q, s: x @ (q * s), (i8(K, N), floats(K, 1)), ["i8"]),
    "int8 scaled twice": Form(
        lambda x, q, s: x @ (q / 127 * s), (i8(K, N), floats(1, N)), ["i8 scales"]
    ),
    "int8 divided": Form(lambda x, q, s: x @ (q / s), (i8(K, N), floats(N)), ["i8 scales"]),
    "int8 by block": Form(
        lambda x, q, s: x @ in_blocks(q, s).T,
        (i8(N, K), floats(N, BLOCKS, dtype="f2")),
        ["i8 scales"],
    ),
    "int8 by repeated scales": Form(
        lambda x, q, s: x @ (q * jnp.repeat(s, BLOCK, 0)),
        (i8(K, N), floats(BLOCKS, N)),
        ["i8 scales"],
    ),
    "int8 by tiles": Form(
        lambda x, q, s: x @ (q.reshape(4, 64, 3, 64) * s[:, None, :, None]).reshape(K, N),
        (i8(K, N), floats(4, 3)),
        ["i8 scales"],
    ),
    "int8 with quantized scales": Form(
        lambda x, q, s, t: x @ in_blocks(q, s * t).T,
        (i8(N, K), i8(N, BLOCKS), floats(N, 1)),
        ["i8 scales"],
    ),
    "int8 by head": Form(
        lambda x, q, s: jnp.einsum("...hd,hdn->...n", heads(x), q * s),
        (i8(4, K // 4, N), floats(4, 1, N)),
        ["i8 scales"],
    ),
    "int8 summed across": Form(
        lambda x, q, s: jnp.einsum("...hd,hnd->...n", heads(x), q * s),
        (i8(4, N, K // 4), floats(1, N, 1)),
        ["i8 scales"],
    ),
    "int8 to heads": Form(
        lambda x, q, s: jnp.einsum("...k,hkd->...hd", x, q * s),
        (i8(3, K, 64), floats(3, 1, 64)),
        ["i8 scales"],
    ),
    "int8 split": Form(split_in_three, (i8(K, N), floats(N)), ["i8 scales"] * 3),
    "int8 joined": Form(
        lambda x, p, q, s, t: x @ jnp.concatenate([p * s, q * t], 1),
        (i8(K, 128), i8(K, 64), floats(128), floats(64)),
        ["i8 scales"],
    ),
    "int8 padded": Form(
        lambda x, q, s: x @ in_blocks(q, s)[: N - 7].T,
        (i8(N, K), floats(N, BLOCKS)),
        ["i8 scales"],
    ),
    "int8 with a dot for each block": Form(
        dot_for_each_block, (i8(BLOCKS, BLOCK, N), floats(BLOCKS, N)), ["i8 scales"]
    ),
    "int8 in a loop over blocks": Form(loop_over_blocks, (i8(K, N), floats(4, N)), ["i8 scales"]),
    "int8 in bf16": Form(
        lambda x, q, s: x.astype(BF16) @ (q.astype(BF16) * s),
        (i8(K, N), floats(N, dtype=BF16)),
        ["i8 scales"],
        tolerance=1e-2,
    ),
    "int8 rounded to bf16": Form(
        lambda x, q, s: x @ (q * s).astype(BF16).astype(F32),
        (i8(K, N), floats(N)),
        ["i8 round_b scales"],
    ),
    "int8 by scales of f16": Form(
        lambda x, q, s: x @ (q * jnp.repeat(s, BLOCK, 0)),
        (i8(K, N), floats(BLOCKS, N, dtype="f2")),
        ["i8 round_b scales"],
    ),
    "int8 in int32": Form(
        lambda x, q, s: x @ (q * s),
        (ints(-128, 127, (K, N), np.int32), floats(N)),
        ["i8 scales"],
        ["f32"],
    ),
    "uint8 with zeros": Form(
        lambda x, q, z, s: x @ ((q.astype(np.int32) - z) * s),
        (u8(K, N), u8(N), floats(N)),
        ["excess128 scales zeros"],
    ),
    "uint8 about 128": Form(
        lambda x, q, s: x @ ((q.astype(F32) - 128) * s), (u8(K, N), floats(N)), ["excess128 scales"]
    ),
    "uint8 with a minimum": Form(
        lambda x, q, s, m: x @ (q * s + m),
        (u8(K, N), floats(N), floats(N)),
        ["excess128 offsets scales"],
    ),
    "int4": Form(
        lambda x, q, s: x @ in_blocks(q, s).T,
        (ints(-8, 7, (N, K), jnp.int4), floats(N, BLOCKS, dtype="f2")),
        ["int4 scales"],
    ),
    "int4 by columns": Form(
        lambda x, q, s: x @ (q.astype(F32) * s),
        (ints(-8, 7, (K, N), jnp.int4), floats(N)),
        ["int4 scales"],
    ),
    "uint4 with zeros": Form(
        lambda x, q, z, s: x @ ((q.astype(F32) - z.astype(F32)) * s).reshape(K, N),
        (
            ints(0, 15, (BLOCKS, BLOCK, N), jnp.uint4),
            ints(0, 15, (BLOCKS, 1, N), jnp.uint4),
            floats(BLOCKS, 1, N),
        ),
        ["int4 scales zeros"],
        ["excess8 scales zeros"],
    ),
    "int4 in int8": Form(
        lambda x, q, s: x @ (q * s),
        (ints(-7, 7, (K, N)), floats(N)),
        ["int4 scales"],
        ["i8 scales"],
    ),
    "int4 by bitcast": Form(
        lambda x, q, s: x @ in_blocks(lax.bitcast_convert_type(q, jnp.int4).reshape(N, K), s).T,
        (u8(N, K // 2), floats(N, BLOCKS, dtype=BF16)),
        ["int4 scales"],
    ),
    "int4 by bitcast, by columns": Form(
        lambda x, q: x @ lax.bitcast_convert_type(q, jnp.int4).mT.reshape(K, N).astype(F32),
        (i8(K // 2, N),),
        ["int4"],
    ),
    "nibbles about 8": Form(
        lambda x, q, s: x @ in_blocks(interleaved(q).astype(np.int8) - 8, s).T,
        (u8(N, K // 2), floats(N, BLOCKS, dtype="f2")),
        ["excess8 scales"],
    ),
    "nibbles by shifts": Form(
        lambda x, q, s: x @ in_blocks(signed_nibbles(q), s).T,
        (i8(N, K // 2), floats(N, 4)),
        ["int4 scales"],
    ),
    "nibbles by where": Form(
        lambda x, q, s: x @ (sign_by_where(q) * s), (u8(K, N // 2), floats(N)), ["int4 scales"]
    ),
    "Q4_0": Form(
        lambda x, q, s: x @ gguf_q4_0(q, s).T,
        (u8(N, BLOCKS, 16), floats(N, BLOCKS, 1, dtype="f2")),
        ["int4 scales"],
    ),
    "Q4_1": Form(
        lambda x, q, s, m: x @ gguf_q4_1(q, s, m).T,
        (u8(N, BLOCKS, 16), *(floats(N, BLOCKS, 1, dtype="f2") for _ in "sm")),
        ["int4 offsets scales"],
    ),
    "GPTQ": Form(
        lambda x, q, z, s: x @ gptq(q, z, s),
        (words(K // 8, N), words(BLOCKS, N // 8), floats(BLOCKS, N, dtype="f2")),
        ["int4 scales zeros"],
    ),
    "int8 by int8": Form(
        lambda x, q: jnp.dot((x * 30).astype(np.int8), q, preferred_element_type=np.int32),
        (i8(K, N),),
        ["i8 by i8"],
    ),
    "uint8 by int8, widened": Form(
        lambda x, q: abs(x * 60).astype(np.uint8).astype(np.int32) @ q.astype(np.int32).T,
        (i8(N, K),),
        ["u8 by i8"],
    ),
    "int8 by int4": Form(
        lambda x, q: jnp.dot(
            (x * 30).astype(np.int8), q.astype(np.int8), preferred_element_type=np.int32
        ),
        (ints(-8, 7, (K, N), jnp.int4),),
        ["int4"],
    ),
}

# No step has a format for these, so the loader widens them.
WIDENED_AT_LOAD = {
    "f8": Form(
        lambda x, w, s: x @ (w.astype(F32) * s),
        (floats(K, N).astype(jnp.float8_e4m3fn), floats(N)),
        ["bf16 scales"],
    ),
    "codebook": Form(
        lambda x, q, book, s: x @ in_blocks(jnp.asarray(book)[interleaved(q)], s).T,
        (u8(N, K // 2), floats(16), floats(N, BLOCKS)),
        ["f32"],
    ),
    "rounded twice": Form(
        lambda x, q, s, m: x @ (q * s + m).T,
        (i8(N, K), *(floats(N, 1, dtype=BF16) for _ in "sm")),
        ["bf16"],
    ),
    "blocks across the sum": Form(
        lambda x, q, s: x @ in_blocks(q, s), (i8(K, N), floats(K, N // BLOCK)), ["f32"]
    ),
    "two bits": Form(
        lambda x, q: x @ (jnp.concatenate([q >> n & 3 for n in range(0, 8, 2)]).astype(F32) - 1),
        (u8(K // 4, N),),
        ["int4 zeros"],
    ),
}


def element(operand):
    return operand["type"].partition("[")[0]


def format_of(step):
    name = step.get("format") or element(step["b"])
    if "a" in step and element(step["a"]) != "f32":
        name = f"{element(step['a'])} by {name}"
    return " ".join([name, *sorted({"scales", "zeros", "offsets", "round_b"} & set(step))])


class File:
    def __init__(self, path):
        self.path = path
        self.manifest, data = split_file(path)
        code = self.manifest["code"]
        self.weight_bytes = len(data) - code["text"]["size"] - code["data"]["size"]

    def steps(self, op, entry=0):
        found = objects_in(self.manifest["entries"][entry])
        return [step for step in found if step.get("op") == op]

    def formats(self, op="matmul", entry=0):
        """Of the steps, whose weights must not be made anew by each call."""
        steps = self.steps(op, entry)
        scratch = {each["name"] for each in self.manifest["entries"][entry].get("scratch", ())}
        assert not scratch & {step["b"]["buffer"] for step in steps}
        return sorted(map(format_of, steps))

    def shares_its_table(self, entry=0):
        packed = [step["b"] for step in self.steps("matmul", entry)]
        lookups = self.steps("lookup", entry)
        return bool(lookups) and all(step["b"] in packed for step in lookups)


def bytes_of(tree):
    """With four bits for each int4."""
    leaves = jax.tree.leaves(tree)
    return sum(each.nbytes // (2 if each.dtype.name.endswith("int4") else 1) for each in leaves)
