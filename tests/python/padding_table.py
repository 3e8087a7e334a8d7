"""Functions of inputs of varying size: at least one for each rule, and each of its branches."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from padding_check import KINDS

FINITE = KINDS[:3]
TABLE = np.linspace(-1, 1, 36, dtype=np.float32).reshape(12, 3)
KERNEL = np.linspace(-1, 2, 18, dtype=np.float32).reshape(3, 3, 2)


class Case(NamedTuple):
    types: str
    fn: object
    kinds: tuple = KINDS


def conv(x, stride=1, padding="SAME", **options):
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(
        x[None], KERNEL, (stride,), padding, dimension_numbers=numbers, **options
    )


def pool(x, start, combine, width=3, stride=2, padding="SAME", **options):
    return lax.reduce_window(x, start, combine, (width, 1), (stride, 1), padding, **options)


def kernel_gradient(x, stride):
    def loss(kernel):
        numbers = ("NWC", "WIO", "NWC")
        y = lax.conv_general_dilated(x[None], kernel, (stride,), "SAME", dimension_numbers=numbers)
        return (y * jnp.arange(1, y.shape[1] + 1)[:, None]).sum()

    return jax.grad(loss)(KERNEL)


def attention(x):
    x = x + jnp.asarray(TABLE)[: x.shape[0]]
    scores = jnp.where(jnp.tril(jnp.ones((x.shape[0],) * 2, bool)), x @ x.T, -1e30)
    mixed = jnp.einsum("qk,kd->qd", jax.nn.softmax(scores), x)
    return jax.nn.standardize(mixed + x).mean(0)


def recurrent(x, reverse=False):
    return lax.scan(lambda h, row: (jnp.tanh(h + row), h * row), jnp.ones(3), x, reverse=reverse)


def halvings(value):
    """Never ends for an infinity."""
    return lax.while_loop(lambda s: s[0] > 0.3, lambda s: (s[0] / 2, s[1] + 1), (abs(value), 0))[1]


def gram(x):
    return x @ x.T + 3 * jnp.eye(x.shape[0])


def key():
    return jax.random.key(7)


def summed(fn):
    return lambda x: sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(fn(x)))


def larger(a, b):
    return jnp.maximum(a[0], b[0]), a[1] + b[1]


@jax.custom_vjp
def centred(x):
    return x - x.mean(0)


centred.defvjp(lambda x: (centred(x), None), lambda _, g: (g * g.shape[0],))

X, V = "f32[n,3]", "f32[n]"
# fmt: off
CASES = {
    "elementwise": Case(X, lambda x: (jnp.where(x > 0, jnp.exp(x), x**2), x.astype(int) // 2)),
    "series": Case(V, lambda x: jax.scipy.special.gammainc(abs(x) + 1, abs(x)), FINITE),
    "size as a number": Case(X, lambda x: (x / x.shape[0], jnp.arange(x.shape[0]) % x.shape[0])),
    "reductions": Case(X, lambda x: (x.sum(0), x.max(0), x.min(), x.prod(0), x.mean(), x.max(1))),
    "integer reductions": Case("i32[n] u8[n] bool[n]", lambda i, u, b: (
        i.max(), i.min(), u.min(), u.max(), b.all(), b.any(), b.argmax(), b.argmin(),
        jnp.bitwise_and.reduce(i), jnp.bitwise_or.reduce(u), jnp.bitwise_xor.reduce(i))),
    "half reductions": Case("bf16[n] f16[n]", lambda a, b: (a.max(), b.min(), a.sum(), b.argmax())),
    "complex": Case(V, lambda x: ((x + 1j).sum(), jnp.sort(x * 1j + 1), (x - 1j).max()), FINITE),
    "own reducer": Case(V, lambda x: lax.reduce((x, x), (-np.inf, 0.0), larger, [0])),
    "argmax": Case(X, lambda x: (x.argmax(0), x.argmin(0), x.argmax(), jnp.nanargmax(x, 0))),
    "statistics": Case(X, lambda x: (x.var(0), x.std(ddof=1), jnp.nanmean(x, 0), jnp.ptp(x))),
    "median": Case(X, lambda x: (jnp.median(x, 0), jnp.quantile(x, 0.3), jnp.nanmedian(x, 0))),
    "softmax": Case(X, lambda x: (jax.nn.softmax(x, 0), jax.nn.logsumexp(x, 0))),
    "products": Case("f32[n,3] f32[m,3]", lambda a, b: (a.T @ a, a @ b.T, (a @ b.T) @ b)),
    "attention": Case(X, attention),
    "library attention": Case("f32[n,2,4]", lambda x: jax.nn.dot_product_attention(
        x, x, x, is_causal=True), FINITE),
    "cumulative": Case(V, lambda x: [f(x, reverse=r) for r in (False, True) for f in (
        lax.cumsum, lax.cumprod, lax.cummax, lax.cummin)]),
    "cumlogsumexp": Case(V, lambda x: lax.cumlogsumexp(x, reverse=True), FINITE),
    "sort": Case(X, lambda x: (jnp.sort(x, 0), jnp.argsort(x, 0, descending=True), x.sort(1))),
    "sort by keys": Case("i32[n] f32[n]", lambda i, x: jnp.lexsort((x, i // 6))),
    "top_k": Case("f32[n] i32[n] bf16[n]", lambda *xs: [lax.top_k(x, 3) for x in xs]),
    "top_k of a share": Case(V, lambda x: lax.top_k(x, (x.shape[0] + 1) // 2)),
    "slices": Case(X, lambda x: (x[0], x[-1], x[1:], x[:-1], x[::2], x[::-1], x[-3:], x[:4, 1])),
    "halves": Case(V, lambda x: (x[: x.shape[0] // 2], x[x.shape[0] // 2 :].sum(), x[1::3])),
    "lax.slice": Case(V, lambda x: lax.slice(x, [x.shape[0] // 3], [x.shape[0]], [2]).sum()),
    "rest of a table": Case(V, lambda x: jnp.asarray(TABLE)[x.shape[0] :].sum(0)),
    "dynamic slice": Case("f32[n,3] i32[]", lambda x, i: (
        x[i], lax.dynamic_slice_in_dim(x, i, 2), lax.dynamic_slice_in_dim(TABLE, i, x.shape[0]))),
    "dynamic update": Case("f32[n,3] i32[]", lambda x, i: (
        lax.dynamic_update_slice(x, TABLE[:2], (i, 0)), lax.dynamic_update_slice(TABLE, x, (i, 0)),
        lax.dynamic_update_slice(x, x[:, :1] + 1, (i, i)))),
    "gather": Case("f32[n,3] i32[m]", lambda x, i: (
        x[i], jnp.take(x, i, 0), jnp.take(x, i, 0, mode="clip"),
        x.T[:, i], x[i, i], jnp.take(x, i, 0, mode="wrap"), jnp.asarray(TABLE)[i])),
    "gather by bytes": Case("f32[n] u8[m] u32[m]", lambda x, i, j: (x[i], jnp.take(x, j))),
    "gather of windows": Case("f32[n] i32[3]", lambda x, i: jax.vmap(
        lambda at: lax.dynamic_slice(x, [at], [(x.shape[0] + 1) // 2]))(i)),
    "take along": Case("f32[n,3] i32[n,3]", lambda x, i: (
        jnp.take_along_axis(x, i, 0), jnp.take_along_axis(x, i, 1))),
    "scatter": Case("f32[n] i32[m] f32[m]", lambda x, i, u: (
        x.at[i].add(u), x.at[i].set(u), x.at[i].mul(u), x.at[i].max(u, mode="clip"),
        x.at[i].min(u), x.at[i].subtract(u, mode="promise_in_bounds"), x.at[i].apply(jnp.sin))),
    "scatter of windows": Case(X, lambda x: (
        x.at[1:].set(x[:-1]), x.at[:, 1].add(2), x.at[-1].set(0), x.at[::2].mul(3),
        jnp.asarray(TABLE).at[: x.shape[0]].set(x), x.at[:-1, 1:].add(x[1:, :2]))),
    "segments": Case("f32[n,3] i32[n]", lambda x, i: (
        jax.ops.segment_sum(x, i, 4), jax.ops.segment_max(x, i, x.shape[0]),
        jnp.bincount(i, length=5), jax.nn.one_hot(i, x.shape[0]))),
    "searchsorted": Case(V, lambda x: (
        jnp.searchsorted(TABLE[:, 0], x), jnp.searchsorted(jnp.sort(x), TABLE, "right"))),
    "len": Case(V, lambda x: (
        x.sum() / len(x), x * len(x) ** -0.5, x / np.sqrt(len(x)), x * math.log(len(x)),
        x[len(x) // 2], x.at[len(x) - 1].set(0), jnp.pad(x, (2, 9), "wrap"),
        jnp.convolve(x, TABLE[0], "same")), FINITE),
    "squeeze": Case("f32[n,1]", lambda x: x.squeeze().ravel()),
    "associative scan": Case(X, lambda x: (
        lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x, x + 1)),
        lax.associative_scan(jnp.maximum, x.T, True, 1)), FINITE),
    "size among arrays": Case("i32[n]", lambda i: (len(i) == i, len(i) != i[0], len(i) > i)),
    "pad": Case(X, lambda x: (
        jnp.pad(x, 2, constant_values=5), lax.pad(x, 1.0, [(1, 2, 2), (0, -1, 0)]),
        jnp.pad(x, ((x.shape[0], 1), (0, 0))), jnp.pad(x, 1, "edge"),
        jnp.pad(x, ((0, 9 - x.shape[0]), (0, 0))), lax.pad(x[1:], 2.0, [(1, 0, 1), (0, 0, 0)]))),
    "reflect": Case(V, lambda x: jnp.pad(x, 2, "reflect")),
    "concatenate": Case("f32[n,3] f32[m,3]", lambda a, b: (
        jnp.concatenate([TABLE[:1], a, b, TABLE[:2], a]), jnp.hstack([a, a]), jnp.stack([b, b]))),
    "split": Case("f32[2*n,3]", lambda x: (jnp.split(x, 2), jnp.split(x, [1]), jnp.unstack(x.T))),
    "roll": Case("f32[n,3] i32[]", lambda x, i: (jnp.roll(x, 2, 0), jnp.roll(x, i, 0))),
    "diff": Case(X, lambda x: (jnp.diff(x, axis=0), jnp.diff(x, 2, 0).sum(), jnp.flip(x))),
    "tile": Case(X, lambda x: (jnp.tile(x, (2, 2)), jnp.repeat(x, 2, 0), jnp.tile(x[0], x.size))),
    "reshape": Case("f32[n,4]", lambda x: (
        x.ravel(), x.reshape(-1, 2), x.reshape(2, -1), x.T.ravel(), x.reshape(4, -1),
        x.reshape(1, -1, 2, 2), x.ravel("F"), lax.reshape(x, (x.size,), (1, 0)))),
    "reshape of two sizes": Case("f32[n,m]", lambda x: (x.ravel(), x.reshape(x.shape[::-1]))),
    "frames": Case(V, lambda x: jnp.pad(x, (0, -x.shape[0] % 3)).reshape(-1, 3).max(1)),
    "square": Case("f32[n,n]", lambda x: (jnp.trace(x), jnp.diag(x), jnp.triu(x, 1), x @ x)),
    "convolution": Case(X, lambda x: (
        conv(x), conv(x, 2), conv(x, 3, rhs_dilation=(2,)), conv(x, 1, "VALID"),
        conv(x, 2, [(2, 3)], lhs_dilation=(2,)), conv(x, 2, [(-1, 2)], lhs_dilation=(2,)))),
    "transposed convolution": Case(X, lambda x: lax.conv_transpose(x[None], KERNEL, (2,), "SAME")),
    "convolution's gradients": Case(X, lambda x: (
        kernel_gradient(x, 1), kernel_gradient(x, 2), jax.grad(summed(lambda x: conv(x, 2)))(x)),
        FINITE),
    "varying kernel": Case("f32[n] f32[m]", lambda x, k: lax.conv_general_dilated(
        x[None, None], abs(jnp.nan_to_num(k, posinf=1, neginf=1))[None, None] + 1, (1,), "SAME")),
    "pooling": Case(X, lambda x: (
        pool(x, -np.inf, lax.max), pool(x, np.inf, lax.min, 2, 2, "VALID"), pool(x, 0.0, lax.add),
        pool(x, 0.0, lax.add, 2, 1, ((1, 2), (0, 0)), base_dilation=(2, 1), window_dilation=(2, 1)),
        pool(x, 1.0, lax.mul), pool(x, -np.inf, lax.max, x.shape[0], x.shape[0], "VALID"))),
    "pooling's gradients": Case(X, lambda x: [jax.grad(summed(f))(x) for f in (
        lambda x: pool(x, -np.inf, lax.max), lambda x: pool(x, np.inf, lax.min, 3, 1),
        lambda x: pool(x, 0.0, lax.add))], FINITE),
    "pooling's choice": Case(X, lambda x: jax.grad(lambda x: pool(x, -np.inf, lax.max).sum())(x)),
    "pooling's tangent": Case(X, lambda x: jax.jvp(
        lambda x: pool(x, -np.inf, lax.max), [x], [x * 2]), FINITE),
    "scan": Case(X, lambda x: (recurrent(x), recurrent(x, reverse=True))),
    "scan with a varying carry": Case(V, lambda x: (
        lax.scan(lambda c, a: (c + a * c.mean(), c.max()), x, x),
        lax.scan(lambda c, _: (c - c.max(), c), x, length=2)), FINITE),
    "counted loops": Case(V, lambda x: (
        lax.scan(lambda c, _: (c * 2, c), x[0], length=len(x), reverse=True),
        lax.scan(lambda c, ab: (c + ab[0] * ab[1], c), 0.0, (x[1:], x[:-1])),
        jax.grad(lambda x: lax.fori_loop(2, len(x), lambda i, s: s * x[i], 1.0))(x)), FINITE),
    "loops": Case(V, lambda x: (
        lax.fori_loop(x.argmax(), x.shape[0], lambda i, s: s * 2 + x[i], 0.0),
        lax.while_loop(lambda y: abs(y).max() > 0.3, lambda y: y / 2, x)), FINITE),
    "loop for each row": Case(V, lambda x: (jax.vmap(halvings)(x), lax.map(halvings, x)), FINITE),
    "branches": Case(V, lambda x: (
        lax.cond(x.sum() > 0, jnp.cumsum, jnp.flip, x),
        lax.switch(x.shape[0] % 3, [jnp.max, jnp.min, jnp.sum], x))),
    "calls": Case(X, lambda x: (
        jax.checkpoint(centred)(x), jax.nn.relu(x).sum(), jax.grad(summed(centred))(x)), FINITE),
    "gradients": Case(X, lambda x: [jax.grad(summed(f))(x) for f in (
        attention, recurrent, lambda x: x.max(0), lambda x: jnp.sort(x, 0)[::2],
        lambda x: jnp.concatenate([x[1:], x]).cumsum(0))], FINITE),
    "random": Case(X, lambda x: (
        jax.random.normal(key(), x.shape), jax.random.bits(key(), x.T.shape, np.uint8),
        jax.random.randint(key(), (4,), 0, x.shape[0]), jax.random.categorical(key(), x, 0)),
        FINITE),
    "keys": Case(V, lambda x: (
        jax.vmap(jax.random.uniform)(jax.random.split(key(), x.shape[0])[::-1]),
        lax.scan(lambda _, k: (None, jax.random.bits(k)), None,
                 jax.random.split(key(), x.shape[0])))),
    "gamma": Case(V, lambda x: jax.random.gamma(key(), abs(x) + 0.5), FINITE),
    "solve": Case(X, lambda x: (
        jnp.linalg.solve(gram(x)[::-1], x), jnp.linalg.slogdet(gram(x)), jnp.linalg.inv(gram(x)),
        jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(gram(x)), True), x)), FINITE),
    "many small matrices": Case("f32[n,2,2]", lambda x: (
        jnp.linalg.eigvalsh(x), jnp.linalg.svd(x, compute_uv=False), jnp.fft.rfft(x)), FINITE),
    "least squares": Case("f32[n]", lambda y: jnp.linalg.lstsq(
        jnp.vander(jnp.arange(len(y), dtype=float), 2), y)[0], FINITE),
    "tall qr": Case(X, lambda x: jnp.linalg.qr(jnp.vstack([9 * jnp.eye(3), x])), FINITE),
}
# fmt: on
