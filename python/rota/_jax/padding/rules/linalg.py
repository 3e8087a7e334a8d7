"""Factorizations and transforms. A square matrix is padded with the identity, as a second block."""

from __future__ import annotations

from typing import Any

from rota._jax.padding import arrays, dims
from rota._jax.padding.arrays import Array
from rota._jax.padding.dims import Dim
from rota._jax.padding.operation import MARGINS, Operation, rule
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


@rule("eig", "eigh", "schur", needs_true_data=True)
@rule("hessenberg", "tridiagonal", "geqrf")
def _factorize(op: Operation, matrix: Padded) -> Any:
    _require_fixed_matrices(matrix)
    return op.bind(_with_identity(op, matrix))


def _spare_length(eqn: Any) -> Dim:
    """Negative unless each matrix is fixed, or thin enough that zeros at its end change nothing.

    Rows of zeros change none of a tall matrix's reflectors. LAPACK's SVD starts with those only for
    a long enough matrix, and its other way gives other signs.
    """
    rows, columns = eqn.invars[0].aval.shape[-2:]
    if not dims.varies(rows) and not dims.varies(columns):
        return 0
    is_svd = eqn.primitive.name == "svd"
    if is_svd and not dims.varies(rows):
        rows, columns = columns, rows
    has_vectors = eqn.params.get("compute_uv", True)
    if dims.varies(columns) or (has_vectors and eqn.params["full_matrices"]):
        return -1
    return rows - columns * (2 if is_svd and has_vectors else 1)


MARGINS.update(qr=_spare_length, svd=_spare_length)


@rule("qr")
@rule("svd", needs_true_data=True)
def _factorize_thin(op: Operation, matrix: Padded) -> Any:
    if op.sizes.span(_spare_length(op.eqn))[0] < 0:
        raise NoRuleError("for a varying matrix, unless it is long and thin, without full_matrices")
    return op.bind(op.harmless(matrix, 0))


@rule("fft")
def _fft(op: Operation, signal: Padded) -> Any:
    if signal.varying(range(-len(op.params["fft_lengths"]), 0)):
        raise NoRuleError("along a varying axis")
    return op.bind(op.sizes.mask(signal, None, 0))
