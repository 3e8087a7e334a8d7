"""Factorizations and transforms. A square matrix is padded with the identity, as a second block."""

from __future__ import annotations

from typing import Any

from rota._jax.padding import arrays
from rota._jax.padding.arrays import Array
from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.refusal import NoRuleError
from rota._jax.padding.sizes import Padded


def _with_identity(op: Operation, matrix: Padded) -> Array:
    shape = matrix.array.shape
    rows, columns = (arrays.positions(shape, len(shape) - back) for back in (2, 1))
    return op.harmless(matrix, (rows == columns).astype(matrix.dtype))


def _require_fixed_matrices(*matrices: Padded) -> None:
    if any(matrix.varying([-2, -1]) for matrix in matrices):
        raise NoRuleError("for a matrix of varying size")


@rule("cholesky")
def _cholesky(op: Operation, matrix: Padded) -> Any:
    return op.bind(_with_identity(op, matrix))


@rule("lu")
def _lu(op: Operation, matrix: Padded) -> Any:
    if not op.sizes.are_equal(*matrix.shape[-2:]):
        _require_fixed_matrices(matrix)
    return op.bind(_with_identity(op, matrix))


@rule("lu_pivots_to_permutation")
def _permutation(op: Operation, pivots: Padded) -> Any:
    unmoved = arrays.positions(pivots.array.shape, len(pivots.shape) - 1).astype(pivots.dtype)
    return op.bind(op.sizes.mask(pivots, None, unmoved), permutation_size=op.extents[-1])


@rule("triangular_solve")
def _triangular_solve(op: Operation, matrix: Padded, given: Padded) -> Any:
    return op.bind(_with_identity(op, matrix), op.sizes.mask(given, None, 0))


@rule("eig", "eigh", "svd", "schur", iterates=True)
@rule("hessenberg", "tridiagonal", "geqrf")
def _factorize(op: Operation, matrix: Padded) -> Any:
    _require_fixed_matrices(matrix)
    return op.bind(_with_identity(op, matrix))


@rule("qr")
def _qr(op: Operation, matrix: Padded) -> Any:
    """Rows of zeros below a tall matrix change none of its reflectors."""
    rows, columns = matrix.shape[-2:]
    is_thin = not op.params["full_matrices"] and op.sizes.span(rows - columns)[0] >= 0
    if matrix.varying([-1]) or not is_thin:
        _require_fixed_matrices(matrix)
    return op.bind(op.sizes.mask(matrix, None, 0))


@rule("fft")
def _fft(op: Operation, signal: Padded) -> Any:
    if signal.varying(range(-len(op.params["fft_lengths"]), 0)):
        raise NoRuleError("along a varying axis")
    return op.bind(op.sizes.mask(signal, None, 0))
