"""Reads NPY as a view of the body, with no copy."""

import io
import math
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from kmeansd.inputs.body import CURL_HINT, Buffer
from kmeansd.inputs.source import Matrix
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd_kernels.arrays import Numbers

_LONGEST_HEADER = 16_384


def build_npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """Return the bytes that precede the values, for a file that is written a block of rows at a time."""
    header = io.BytesIO()
    npy_format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def read_npy(body: Buffer, limits: Limits = DEFAULT_LIMITS) -> Matrix:
    array = view_npy(body)
    if not array.dtype.isnative or array.itemsize > 8:
        limits.memory.add(kept=array.size * min(array.itemsize, 8))  # it is converted
    return Matrix.of(array)


def view_npy(body: Buffer) -> Numbers:
    """Return the array in the file's own shape, type and order."""
    head = io.BytesIO(body[:_LONGEST_HEADER])
    try:
        major, _ = npy_format.read_magic(head)
        read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(head)
    except (ValueError, SyntaxError, TypeError, TokenError, RecursionError):
        raise BadInputError(f"The NPY header is damaged or truncated. {CURL_HINT}") from None
    if dtype.kind not in "fiub":
        raise BadInputError(f"The NPY file holds {str(dtype)[:40]}; a matrix holds real numbers.")
    if min(shape, default=0) < 0:
        raise BadInputError("The NPY header is damaged: its shape is negative.")
    n_values, start = math.prod(shape), head.tell()
    if not n_values:
        return np.empty((min(shape[0], 1), 0), dtype)  # The other lengths may be more than NumPy can hold.
    promised, held = n_values * dtype.itemsize, len(body) - start
    if promised != held:
        cause = "is truncated" if held < promised else "has more than one array, or is damaged"
        raise BadInputError(f"The NPY file {cause}: it has {held:,} bytes of values, not {promised:,}. {CURL_HINT}")
    return np.frombuffer(body, dtype, n_values, start).reshape(shape, order="F" if fortran_order else "C")
