"""The pattern of a Jacobian or a Hessian that was exported with `derivatives=`."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rota._errors import InputError

KINDS = ("jacobian", "hessian")
SPARSITY = "_sparsity"  # ends the name of the entry that gives a pattern


def derivative_name(entry: str, kind: str) -> str:
    return kind if entry == "main" else f"{entry}_{kind}"


@dataclasses.dataclass(frozen=True, eq=False)
class Sparsity:
    """Where a matrix's nonzeros are, in compressed columns, with SciPy's names: those of column `j`
    are from `indptr[j]` to `indptr[j + 1]`, and `indices` has their rows.

    is_symmetric: whether it is a Hessian's, of which only the upper triangle is listed.
    input_starts: the first column of each of the function's inputs, or -1 if it has none.
    output_starts: the same for the outputs, and the Jacobian's rows.
    """

    shape: tuple[int, int]
    indptr: NDArray[np.int32]
    indices: NDArray[np.int32]
    is_symmetric: bool
    input_starts: NDArray[np.int32]
    output_starts: NDArray[np.int32]

    @property
    def columns(self) -> NDArray[np.int32]:
        """Each nonzero's column, as `indices` has its row."""
        return np.repeat(np.arange(self.shape[1], dtype=np.int32), np.diff(self.indptr))

    def to_dense(self, nonzeros: ArrayLike) -> NDArray[Any]:
        """The whole matrix, with both triangles of a Hessian. Leading axes, as of a map, stay."""
        values = np.asarray(nonzeros)
        if values.shape[-1:] != self.indices.shape:
            raise InputError(f"expected {len(self.indices)} nonzeros, got the shape {values.shape}")
        dense, columns = np.zeros((*values.shape[:-1], *self.shape), values.dtype), self.columns
        dense[..., self.indices, columns] = values
        if self.is_symmetric:
            dense[..., columns, self.indices] = values
        return dense
