"""The sparse `Matrix`, and the compressed sparse rows (CSR) that it is made from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Numbers, plain
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.errors import BadDataError

MAX_COLUMNS = 2**26  # One centre then takes 512 MiB. Feature hashing seldom goes past 2 ** 24.


@dataclass(frozen=True)
class SparseValues:
    """CSR under SciPy's names. The arrays may be the user's, so they are never written.

    Until they are validated, a row's columns may be out of order, repeated, or out of range.
    """

    data: Numbers
    indices: Numbers
    indptr: Numbers
    shape: tuple[int, int]

    ndim = 2

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseValues":
        """Take a SciPy matrix or array of any format. One with a single dimension is a column."""
        if matrix.ndim > 2:
            raise BadDataError(f"A matrix has one or two dimensions, not {matrix.ndim}.")
        rows = (matrix if matrix.ndim == 2 else matrix.reshape(matrix.shape[0], 1)).tocsr()
        n_values = rows.indptr[-1]  # The arrays may have room for more.
        return cls(rows.data[:n_values], rows.indices[:n_values], rows.indptr, (int(rows.shape[0]), int(rows.shape[1])))

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.data, self.indices, self.indptr), self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def itemsize(self) -> int:
        return self.data.itemsize

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    @cached_property
    def n_used_columns(self) -> int:
        return int(np.count_nonzero(self.mark_used_columns()))

    def check_structure(self) -> None:
        """Check all that a kernel takes on trust."""
        (n_rows, n_features), indptr, indices = self.shape, self.indptr, self.indices
        if self.dtype.kind not in "fiub":
            raise BadDataError(f"A matrix holds real numbers, not {str(self.dtype)[:40]}.")
        if not n_rows or not n_features:
            raise BadDataError(f"The data has no {'columns' if n_rows else 'rows'}.")
        if n_features > MAX_COLUMNS:
            raise BadDataError(f"The sparse matrix has {n_features:,} columns; the limit is {MAX_COLUMNS:,}.")
        has_shapes = indptr.shape == (n_rows + 1,) and indices.shape == self.data.shape == (self.nnz,)
        if not has_shapes or indptr[0] or indptr[-1] != self.nnz or (indptr[1:] < indptr[:-1]).any():
            raise BadDataError("The sparse matrix is damaged: its rows do not divide up its values.")
        if self.nnz and not 0 <= indices.min() <= indices.max() < n_features:
            raise BadDataError(f"The sparse matrix is damaged: it has a value outside its {n_features:,} columns.")

    def mark_used_columns(self) -> Numbers:
        is_used = np.zeros(self.shape[1], np.bool_)
        is_used[self.indices] = True
        return is_used

    def count_empty_rows(self) -> int:
        """A row of stored zeros is empty too."""
        bounds = self.indptr if self.data.all() else np.flatnonzero(self.data).searchsorted(self.indptr)
        return int(np.count_nonzero(bounds[1:] == bounds[:-1]))

    def list_rows(self) -> Indices:
        """Return the row of each stored value."""
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    def select(self, which: Indices | slice) -> "SparseValues":
        starts = self.indptr[:-1][which]
        lengths = self.indptr[1:][which] - starts
        indptr = np.append(0, np.cumsum(lengths, dtype=np.int64))
        places = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return SparseValues(self.data[places], self.indices[places], indptr, (len(starts), self.shape[1]))

    def to_dense(self) -> Floats:
        dense = np.zeros(self.shape)
        np.add.at(dense, (self.list_rows(), self.indices), self.data)
        return dense


Values = DenseValues | SparseValues


@dataclass(frozen=True)
class SparseMatrix:
    """`validate_sparse` makes one. It is never scaled, since centring would make it dense."""

    values: SparseValues  # float64, int32 and int64; no value is 0, and each row's columns ascend
    weights: Floats | None
    width: int  # the user's columns, of which those with no values may have been dropped
    lengths: Floats | None = None  # (n_rows,), under cosine: what each row was divided by

    origin_spacing = 0.0

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_features(self) -> int:
        return self.values.shape[1]

    @cached_property
    def low(self) -> Floats:
        return self._reduce_columns(np.minimum, np.inf)

    @cached_property
    def high(self) -> Floats:
        return self._reduce_columns(np.maximum, -np.inf)

    @property
    def origin(self) -> Floats:
        return np.zeros(self.n_features)

    def take(self, which: Indices | slice) -> Floats:
        return self.values.select(which).to_dense()

    def take_unscaled(self, which: Indices) -> Floats:
        return self.subset(which, None).without_unit_length().take(slice(None))

    def subset(self, which: Indices | slice, weights: Floats | None) -> "SparseMatrix":
        lengths = None if self.lengths is None else self.lengths[which]
        return SparseMatrix(self.values.select(which), weights, self.width, lengths)

    def weights_of(self, which: Indices | slice) -> Floats | None:
        return None if self.weights is None else self.weights[which]

    def scaled(self, values: Numbers) -> Floats:
        return plain(values)

    def without_unit_length(self) -> "SparseMatrix":
        if self.lengths is None:
            return self
        data = self.values.data * np.repeat(self.lengths, np.diff(self.values.indptr))
        return SparseMatrix(replace(self.values, data=data), self.weights, self.width)

    def pass_work(self, k: int) -> int:
        """The centres are dense between passes, so their size counts too."""
        return (self.values.nnz + 2 * self.n_rows + 16 * self.n_features) * (k + 4)

    def keep_columns(self, is_kept: Numbers) -> "SparseMatrix":
        """Drop the other columns, which must hold no values."""
        renumbered = np.cumsum(is_kept, dtype=np.int32) - 1
        shape = self.n_rows, int(renumbered[-1]) + 1
        return replace(self, values=replace(self.values, indices=renumbered[self.values.indices], shape=shape))

    def _reduce_columns(self, reduce: np.ufunc, identity: float) -> Floats:
        is_full = np.bincount(self.values.indices, minlength=self.n_features) == self.n_rows
        reduced = np.where(is_full, identity, 0.0)
        reduce.at(reduced, self.values.indices, self.values.data)
        return reduced
