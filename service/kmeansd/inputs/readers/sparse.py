"""Reads the sparse formats that SciPy parses: its own NPZ files, and Matrix Market."""

import io
import re
from codecs import BOM_UTF8
from tokenize import TokenError
from typing import Any
from zipfile import ZipFile

import numpy as np

from kmeansd.inputs.body import CURL_HINT, BodyFile, Buffer
from kmeansd.inputs.source import Matrix, Sparse
from kmeansd.inputs.zipped import has_its_promised_size, open_archive
from kmeansd.schema.errors import BadInputError, KmeansdError, TooLargeError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

# A value is held with its row and column, and then again in CSR, with indices of up to 8 bytes.
_BYTES_PER_VALUE, _BYTES_PER_ROW = 48, 16
_LONGEST_HEADER = 2**20
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?>\s*+%[^\n\0]*+)*+\s*+[ \t\d]*+")
_REAL = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|infinity|inf))"
_INTEGER = r"[-+]?\d+(?:\.0*)?"
_VALUES = {"pattern": [], "integer": [_INTEGER], "unsigned-integer": [_INTEGER], "complex": [_REAL] * 2}


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Matrix | Sparse:
    return _read_npz(body, limits) if body[:2] == b"PK" else _read_matrix_market(body, limits)


def _read_npz(body: Buffer, limits: Limits) -> Sparse:
    from scipy.sparse import load_npz

    with open_archive(body, limits, "sparse NPZ") as archive:
        members = archive.infolist()
        limits.memory.add(kept=sum(member.file_size for member in members))
        try:
            if not all(has_its_promised_size(archive, member) for member in members):
                raise ValueError
            _check_shape(_load_shape(archive), _count_values(archive), limits)
            matrix = load_npz(BodyFile(body))
            if hasattr(matrix, "indptr"):  # SciPy's conversions trust the indices.
                matrix.check_format()
                if (np.diff(matrix.indptr) < 0).any():
                    raise ValueError
        except KmeansdError:
            raise
        except (TypeError, AttributeError, ArithmeticError, IndexError, SyntaxError, TokenError) as error:
            raise ValueError from error  # The archive tells it as damage.
        if matrix.format != "csr":
            limits.memory.add(kept=_BYTES_PER_VALUE * matrix.data.size)
        return Sparse.of(matrix)


def _load_shape(archive: ZipFile) -> list[int]:
    with archive.open("shape.npy") as member:
        shape = np.lib.format.read_array(member)
    if shape.size > 8:
        raise ValueError
    return [int(length) for length in shape]


def _count_values(archive: ZipFile) -> int:
    with archive.open("data.npy") as member:
        np.lib.format.read_magic(member)
        return int(np.prod(np.lib.format.read_array_header_1_0(member)[0]))


def _check_shape(shape: list[int], n_values: int, limits: Limits) -> None:
    """A few bytes can declare any number of rows, and each takes memory."""
    if shape[0] - n_values > limits.empty_rows:
        raise TooLargeError(
            f"The sparse matrix has {shape[0]:,} rows but only {n_values:,} values. "
            f"The limit is {limits.empty_rows:,} rows more than values."
        )
    limits.memory.add(kept=_BYTES_PER_ROW * max(shape[0], 0))


def _read_matrix_market(body: Buffer, limits: Limits) -> Matrix | Sparse:
    from scipy.io import mminfo, mmread

    n_rows, n_columns, n_entries, layout, field, symmetry = _parse(mminfo, body[:_LONGEST_HEADER])
    _check_entries(body, layout, field)
    if symmetry != "general" and n_rows != n_columns:
        raise BadInputError(f"The Matrix Market file is {symmetry}, but not square.")
    if layout == "array":
        n_entries = n_rows * n_columns
    if not n_rows or not n_columns:
        raise BadInputError(f"The data has no {'columns' if n_rows else 'rows'}.")
    if n_entries > 2 * len(body):
        raise BadInputError(f"The Matrix Market file is truncated: it cannot hold {n_entries:,} values. {CURL_HINT}")
    n_values = n_entries * (1 if symmetry == "general" else 2)
    _check_shape([n_rows, n_columns], n_values, limits)
    limits.memory.add(kept=_BYTES_PER_VALUE * n_values, scratch=2 * len(body))
    matrix = _parse(mmread, body, spmatrix=False)
    return Matrix.of(matrix) if layout == "array" else Sparse.of(matrix)


def _check_entries(body: Buffer, layout: str, field: str) -> None:
    """SciPy's parser drops the rest of a line, so it would read 1,5 and 1D+3 as 1. It also runs past a NUL."""
    import pyarrow as pa
    import pyarrow.compute as pc

    entry = r"[ \t]+".join([r"\d+"] * 2 * (layout == "coordinate") + _VALUES.get(field, [_REAL]))
    line, start = rf"[ \t]*(?:{entry}[ \t]*)?\r*", _HEADER.match(body).end()  # type: ignore[union-attr]
    # Arrow's patterns are several times as quick as Python's, which is left to find the fault.
    offsets = pa.py_buffer(np.array([start, len(body)], np.int64))
    entries = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(body)])
    if pc.match_substring_regex(entries, rf"^{line}(?:\n{line})*$")[0].as_py():
        return
    fault = re.compile(rf"(?m)^(?!{line}$).*".encode()).search(body, start)
    if not fault:
        raise BadInputError("The header of the Matrix Market file is damaged.")
    number, found = bytes(body[: fault.start()]).count(b"\n") + 1, quoted(fault[0][:200].decode("latin-1").strip())
    raise BadInputError(f"Line {number:,} of the Matrix Market file is {found}, which is no {field} entry.")


def _parse(parser: Any, text: Buffer, **options: bool) -> Any:
    try:
        # The parser would run past the end of a last line that has no line feed.
        return parser(io.BytesIO(b"".join([text, b"\n"]).removeprefix(BOM_UTF8)), **options)
    except (ValueError, OverflowError, RuntimeError) as error:
        cause = str(error)[:200].rstrip(".")
        raise BadInputError(f"The Matrix Market file cannot be read. {cause}. {CURL_HINT}") from None
