"""Reads the vector files of nearest-neighbour benchmarks as views of the body. Only a suffix tells them apart.

In .fvecs and .bvecs, each row follows its own length. An .fbin file opens with the numbers of rows and columns.
"""

import struct

import numpy as np

from kmeansd.inputs.body import Buffer
from kmeansd.schema.errors import BadInputError
from kmeansd_kernels.arrays import Numbers

VECTOR_TYPES: dict[str, np.dtype] = {".fvecs": np.dtype("<f4"), ".bvecs": np.dtype("u1"), ".fbin": np.dtype("<f4")}
# A row of another length shifts all that follow, so a sample finds it without a pass over the file.
_CHECKED_ROWS = 2**12


def read_vectors(body: Buffer, suffix: str) -> Numbers:
    """The matrix may have no rows."""
    dtype = VECTOR_TYPES[suffix]
    if suffix == ".fbin":
        return _read_counted_once(body, dtype)
    return _read_counted_rows(body, dtype) if len(body) else np.empty((0, 0), dtype)


def _read_counted_once(body: Buffer, dtype: np.dtype) -> Numbers:
    if len(body) < 8:
        raise BadInputError("The file is truncated: it lacks its numbers of rows and columns.")
    n_rows, width = struct.unpack_from("<II", body)
    if (held := len(body) - 8) != (promised := n_rows * width * dtype.itemsize):
        cause = "is truncated" if held < promised else "is damaged"
        raise BadInputError(
            f"The file {cause}: it has {held:,} bytes of values, but {n_rows:,} rows of {width:,} take {promised:,}."
        )
    return np.frombuffer(body, dtype, offset=8).reshape(n_rows, width)


def _read_counted_rows(body: Buffer, dtype: np.dtype) -> Numbers:
    width = int.from_bytes(body[:4], "little", signed=True)
    if width < 1:
        raise BadInputError(f"The file is damaged: its first row has length {width}.")
    row_bytes = 4 + width * dtype.itemsize
    n_rows, left_over = divmod(len(body), row_bytes)
    widths = np.ndarray(n_rows, "<i4", body, strides=row_bytes)
    checked = np.linspace(0, n_rows - 1, min(n_rows, _CHECKED_ROWS)).astype(np.int64)
    if len(wrong := checked[widths[checked] != width]):
        start = checked[checked.searchsorted(wrong[0]) - 1]
        row = start + (widths[start : wrong[0] + 1] != width).argmax()
        raise BadInputError(f"Row {row} has length {widths[row]}, but row 0 has length {width}.")
    if left_over:
        raise BadInputError(
            f"The file is truncated, or its last row has another length: it has {left_over:,} of {row_bytes:,} bytes."
        )
    return np.ndarray((n_rows, width), dtype, body, 4, (row_bytes, dtype.itemsize))
