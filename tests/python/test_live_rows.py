"""Products skip their padding, and only that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, join_file, normal, split_file
from rota import _manifest
from rota._variants import call_variant, variants

W, V, SQUARE = normal(24, 48), normal(48, 24), normal(24, 24) / 5
TABLE, KERNEL = normal(50, 24), normal(3, 24, 16)
BOUND = 40


def convolve(x, kernel, stride=1, padding="SAME", groups=1):
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, kernel, (stride,), padding, None, None, numbers, groups)


def attend(x, change=jnp.asarray):
    query, key = (x @ W).reshape(-1, 2, 4, 6).swapaxes(0, 1)
    weights = jax.nn.softmax(change(jnp.einsum("qhd,khd->hqk", query, key)) / 30)
    return jnp.einsum("hqk,khd->qhd", weights, key)


def attend_apart(x):
    """In three steps, since no one step takes a sine of the scores."""
    return attend(x, jnp.sin)


def recur(x):
    return lax.scan(lambda rows, _: (jnp.tanh(rows @ SQUARE + x), None), x, length=3)[0]


def look_up(x):
    rows = jnp.asarray(TABLE)[jnp.argmax(x, -1)].at[0].add(x[0])
    return jnp.sort(jnp.cumsum(rows, -1), -1) @ W


# Each takes f32[n,24]. The axes are those that must be marked in one request's steps.
CASES = {
    "layers": (lambda x: jax.nn.relu(x @ W + W[0]) @ V, {-2}),
    "attention": (attend, {-2, -3}),
    "softmax": (attend_apart, {-2, -1, "terms"}),
    "columns": (lambda x: jnp.sin(V * x[0]) @ x.T, {-1}),
    "sum": (lambda x: x.T @ jnp.sin(x), {"terms"}),
    "inner axis": (lambda x: jnp.stack([x, 2 * x, x * x]) @ W, {-2}),
    "outer axis": (lambda x: jnp.stack([x, 2 * x, x * x], 1) @ W, {-2}),
    "batch axis": (lambda x: (y := (x @ W).reshape(-1, 4, 12)).mT @ y, {-3, -2}),
    "formula": (lambda x: jnp.concatenate([x, x[::2]]) @ W, {-2}),
    "complex": (lambda x: (y := x + 1j * x[:, ::-1]) @ y.T @ y, {-2, -1, "terms"}),
    "loop": (recur, {-2}),
    "gather": (look_up, {-2}),
    "convolution": (lambda x: convolve(x[None], KERNEL, 2), {-2}),
    "images": (lambda x: convolve(jnp.stack([x] * 4, 1), KERNEL), {-3}),
    "depthwise": (lambda x: convolve(x[None], KERNEL[:, :, :1].mT, groups=24), {-2}),
    "signal": (lambda x: jnp.convolve(x.reshape(-1), W[0, :5], "same"), {-2}),
}


def marks(path, rows=None):
    found = []
    for definition in split_file(path)[0]["entries"]:
        if rows is None or definition.get("rows") == rows:
            _manifest.map_objects(
                definition, lambda item: found.extend(item.get("live", ())) or item
            )
    return found


def without_marks(path):
    manifest, data = split_file(path)
    plain = _manifest.map_objects(manifest, lambda item: {k: item[k] for k in item if k != "live"})
    return rota.load(join_file(plain, data))


@pytest.fixture
def export_one_rung(export, monkeypatch):
    monkeypatch.setattr("rota._jax.ladder.choose", lambda bounds, *_: {"n": [BOUND]})
    return lambda fn, **options: export(
        fn, normal(7, 24), shapes=["n, _"], sizes={"n": BOUND}, **options
    )


def call_padded(program, xs):
    """Runs the variant with a row for each, on padding of NaN."""
    fitting = (each for each in variants(program) if max(each.rows, 1) == len(xs))
    variant = max(fitting, key=lambda each: each.most)
    padded = np.full((len(xs), BOUND, 24), np.nan, np.float32)
    for row, x in zip(padded, xs, strict=True):
        row[: len(x)] = x
    (out,) = call_variant(program, variant, [padded], sizes=[[len(x)] for x in xs])
    return out if variant.rows else out[None]


def assert_skips_only_padding(path, fn, batches):
    marked, unmarked = rota.load(path), without_marks(path)
    has_skipped = False
    for lengths in batches:
        xs = [normal(length, 24, seed=row) for row, length in enumerate(lengths)]
        ours, whole = call_padded(marked, xs), call_padded(unmarked, xs)
        has_skipped |= ours.tobytes() != whole.tobytes()
        for x, row, whole_row in zip(xs, ours, whole, strict=True):
            expected = jax.jit(fn)(x)
            corner = tuple(map(slice, expected.shape))
            assert_same(row[corner], expected, 1e-4)
            assert row[corner].tobytes() == whole_row[corner].tobytes()
    return has_skipped


@pytest.mark.parametrize("name", CASES)
def test_live_results_keep_their_bits(export_one_rung, name):
    fn, axes = CASES[name]
    path = export_one_rung(fn, batch=(1, 4))
    assert {mark["axis"] for mark in marks(path, rows=1)} == axes
    assert {mark["size"] for mark in marks(path, rows=4)} > {"rows"}
    batches = [[2], [17], [BOUND], [17, 2, BOUND, 9], [9, 9, 2, 17]]
    has_skipped = assert_skips_only_padding(path, fn, batches)
    # These two have zeros in the padding anyway.
    assert has_skipped or name in ("sum", "convolution")


def test_a_softmax_skips_the_rows_that_its_reader_does(export_one_rung):
    for definition in split_file(export_one_rung(attend_apart, batch=(1, 4)))[0]["entries"]:
        (step,) = (step for step in definition["steps"] if step["op"] == "softmax")
        assert "lengths" in step
        assert step["live"][-1] == {"axis": -2, "size": "n"}


def test_an_invariant_batch_skips_each_requests_padding(export_one_rung):
    path = export_one_rung(attend, batch=(1, 4), invariant=True)
    assert {mark["size"] for mark in marks(path, rows=4)} == {"rows", "n"}
    assert assert_skips_only_padding(path, attend, [[17, 2, BOUND, 9]])


@pytest.mark.parametrize("name", ["layers", "attention", "loop", "gather", "images"])
def test_requests_are_found_where_other_axes_are_as_long(export, name):
    fn, xs = CASES[name][0], normal(23, 24, 24)
    path = export(fn, xs[0], batch=(24,))
    assert {mark["size"] for mark in marks(path, rows=24)} == {"rows"}
    manifest, data = split_file(path)
    # The definition for one row is kept, but is made too dear to be chosen.
    idle = {"op": "while", "count": 10**6, "body": [manifest["entries"][0]["steps"][-1]]}
    manifest["entries"][0]["steps"].append(idle)
    assert_same(rota.load(join_file(manifest, data)).map(xs), jax.vmap(fn)(xs), 1e-4)


def test_no_request_is_skipped_if_another_may_depend_on_it(export):
    @jax.custom_batching.custom_vmap
    def double(x):
        return 2 * x

    @double.def_vmap
    def _(size, is_batched, xs):
        return 2 * ((xs[::-1] @ SQUARE)[::-1] @ np.linalg.inv(SQUARE)), True

    def settle(x):
        return lax.while_loop(lambda y: jnp.abs(y).max() > 1, lambda y: y @ SQUARE / 9, x @ SQUARE)

    for fn in (double, settle):
        path = export(fn, normal(8, 24), batch=(4,))
        assert "matmul" in str(split_file(path)[0])
        assert marks(path) == []
