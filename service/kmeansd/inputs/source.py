"""A source is what a reader returns: a dense or sparse matrix, a table or a picture. Its `rows` each get a label."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeansd.schema.errors import BadInputError, kernel_errors_translated
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues

if TYPE_CHECKING:
    import pyarrow as pa

# Arrow's and Python's objects take this much beside the cells, as measured on tables of 100,000 columns.
COLUMN_BYTES, CHUNK_BYTES = 1200, 500
RECORDS_PER_BATCH = 512  # Only this many records are Python objects at once.
_PIXELS_AT_ONCE = 2**18


@dataclass(frozen=True, slots=True)
class Matrix:
    values: DenseValues  # (rows, columns), of any real type; often a view of the body
    true_centers: Floats | None = None  # of generated blobs

    @classmethod
    def of(cls, array: Numbers | DeviceValues) -> Matrix:
        if array.dtype.kind not in "fiub":
            raise BadInputError(f"A matrix holds real numbers, not {str(array.dtype)[:40]}.")
        if array.ndim not in (1, 2):
            raise BadInputError(f"A matrix has one or two dimensions, not {array.ndim}.")
        if not array.size:
            raise BadInputError(f"The data has no {'columns' if len(array) else 'rows'}.")
        if isinstance(array, DeviceValues):
            return cls(array if array.ndim == 2 else array.reshape(-1, 1))
        if array.dtype.kind == "b":
            array = array.view(np.uint8)
        elif array.itemsize > 8:
            array = array.astype(np.float64)
        elif not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return cls(array if array.ndim == 2 else array[:, None])

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def names(self) -> list[str]:
        return [f"#{index}" for index in range(self.values.shape[1])]


@dataclass(frozen=True, slots=True)
class Sparse:
    values: SparseValues
    first_index: int | None = None  # of a LIBSVM file: the index that column 0 has there
    states_first_index: bool = False  # in a comment

    @classmethod
    def of(cls, matrix: Any, first_index: int | None = None, states_first_index: bool = False) -> Sparse:
        """Take `SparseValues`, or a SciPy matrix or array."""
        with kernel_errors_translated():
            values = matrix if isinstance(matrix, SparseValues) else SparseValues.from_scipy(matrix)
            values.check_structure()
        return cls(values, first_index, states_first_index)

    @property
    def rows(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def names(self) -> list[str]:
        """Labelled rows have their number in place of their values, which would be written dense."""
        return ["row"]


@dataclass(frozen=True, slots=True)
class Table:
    """The data rows of a file. Cells are as the file has them: strings from text, the file's own types otherwise."""

    cells: pa.Table  # Its column names are trimmed and unique; one with no heading is "#" and its index.
    headings: list[str] | None = None  # the header row as written; None if there was none
    delimiter: str | None = None  # of a text file
    decimal: str | None = None  # the decimal mark, if the caller named it
    warnings: tuple[str, ...] = ()
    has_bom: bool = False  # a text file opened with a byte-order mark

    @property
    def rows(self) -> int:
        return int(self.cells.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.cells.schema.names)

    @property
    def dtypes(self) -> dict[str, pa.DataType]:
        return dict(zip(self.names, self.cells.schema.types, strict=True))

    @property
    def nbytes(self) -> int:
        n_chunks = sum(column.num_chunks for column in self.cells.columns)
        return int(self.cells.nbytes + COLUMN_BYTES * self.cells.num_columns + CHUNK_BYTES * n_chunks)


@dataclass(frozen=True, slots=True)
class Picture:
    """An upright image, held as its distinct colours and each pixel's index among them."""

    colors: Numbers  # (distinct colours, 3), from 0 to 255: bytes, or floats for 16-bit grey
    counts: Floats  # (distinct colours,): the pixels that show each; fully transparent ones count for nothing
    inverse: NDArray[np.int32]  # (height, width): each pixel's row in `colors`
    alpha: NDArray[np.uint8] | None = None  # (height, width); None if every pixel is opaque
    icc_profile: NDArray[np.uint8] | None = None  # what the colours mean, where the file says

    @property
    def rows(self) -> int:
        return self.inverse.size

    @property
    def nbytes(self) -> int:
        arrays = self.colors, self.counts, self.inverse, self.alpha, self.icc_profile
        return sum(array.nbytes for array in arrays if array is not None)

    @property
    def names(self) -> list[str]:
        return ["red", "green", "blue"]

    def first_pixels(self, colors: Indices) -> Indices:
        """Return the first pixel that shows each of these rows of `colors`."""
        is_wanted = np.zeros(len(self.colors), bool)
        is_wanted[colors] = True
        inverse, first = self.inverse.ravel(), np.full(len(self.colors), self.rows)
        for start in range(0, self.rows, _PIXELS_AT_ONCE):
            pixels = start + np.flatnonzero(is_wanted[inverse[start : start + _PIXELS_AT_ONCE]])
            np.minimum.at(first, inverse[pixels], pixels)
        return first[colors]


Source = Matrix | Sparse | Table | Picture
