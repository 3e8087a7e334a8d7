"""The factorizations and solves that are written out, for matrices in the last two axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from rota._xla.scalar.trace import Array, join

# Past these orders Rota's own routines are as quick. Each exchange of rows costs a select for
# every row that it might take.
LARGEST = {"potrf": 16, "trsm": 16, "getrf": 6}

_INFO = np.dtype(np.int32)


def _turned(a: Array) -> Array:
    return a.moved(np.swapaxes, -1, -2)


def _first(failures: list[Array]) -> Array:
    """LAPACK's `info`: 0, or one more than the index of the first that is true."""
    info = failures[0].trace.constant(np.zeros(failures[0].shape), _INFO)
    for index, failure in reversed(list(enumerate(failures, 1))):
        info = failure.select(info.like(index), info)
    return info


def potrf(letters: Mapping[str, str], a: Array) -> list[Array]:
    """The other triangle is left as it is."""
    upper, failures = _turned(a) if letters["uplo"] == "L" else a, []
    for k in range(a.shape[-1]):
        row = upper[..., k, k:]
        for above in range(k):
            row = row - upper[..., above, k, None] * upper[..., above, k:]
        failures.append(row[..., 0].apply("le", 0))
        root = row[..., :1].apply("sqrt")
        row = join(np.concatenate, [root, row[..., 1:] * root.reciprocal()], -1)
        upper = upper.replaced(np.s_[..., k, k:], row)
    return [_turned(upper) if letters["uplo"] == "L" else upper, _first(failures)]


def trsm(letters: Mapping[str, str], a: Array, b: Array) -> list[Array]:
    on_right = letters["side"] == "R"
    is_turned = on_right != (letters["trans_x"] != "N")
    a, b = _turned(a) if is_turned else a, _turned(b) if on_right else b
    order = range(a.shape[-1])[:: 1 if is_turned != (letters["uplo"] == "L") else -1]
    solved: dict[int, Array] = {}
    for i in order:
        row = b[..., i, :]
        for j, known in solved.items():
            row = row - a[..., i, j, None] * known
        solved[i] = row if letters["diag"] == "U" else row * a[..., i, i, None].reciprocal()
    return [join(np.stack, [solved[i] for i in sorted(solved)], -1 if on_right else -2)]


def getrf(_: Mapping[str, str], a: Array) -> list[Array]:
    """The pivot is the first of the largest in its column."""
    rows, pivots, failures = [a[..., i, :] for i in range(a.shape[-2])], [], []
    for k in range(min(a.shape[-2:])):
        pivot = a.trace.constant(np.full(a.shape[:-2], k), _INFO)
        old, largest = rows[k], rows[k][..., k].apply("abs")
        for i in range(k + 1, len(rows)):
            size = rows[i][..., k].apply("abs")
            is_larger = largest.apply("lt", size)
            largest, pivot = is_larger.select(size, largest), is_larger.select(pivot.like(i), pivot)
            rows[k] = is_larger[..., None].select(rows[i], rows[k])
        pivots.append(pivot + 1)
        failures.append(largest.apply("eq", 0))
        scale = failures[-1].select(a.like(1), rows[k][..., k]).reciprocal()
        for i in range(k + 1, len(rows)):
            row = pivot.apply("eq", i)[..., None].select(old, rows[i])
            factor = (row[..., k] * scale)[..., None]
            rest = row[..., k + 1 :] - factor * rows[k][..., k + 1 :]
            rows[i] = join(np.concatenate, [row[..., :k], factor, rest], -1)
    return [join(np.stack, rows, -2), join(np.stack, pivots, -1), _first(failures)]


ROUTINES: dict[str, Callable[..., list[Array]]] = {"potrf": potrf, "trsm": trsm, "getrf": getrf}
