"""Reads Arrow files and streams, and the frames of pandas and Polars. Their columns already have types."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.body import CURL_HINT, Buffer, check_columns, check_decompressed
from kmeansd.inputs.cells import is_vector, make_unique_names
from kmeansd.inputs.readers.records import build_column
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

_COMPRESSED_FRAME_MAGICS = (0xFD2FB528, 0x184D2204)  # Zstandard, LZ4
_NO_MEMORY = re.compile(r"bad_alloc|[Oo]ut of memory|alloc of size \d+ failed|Allocation error|launch worker thread")
_SIZE_ASKED = re.compile(r"alloc of size (\d+)")
_SCAN_WORDS = 2**20
_DECOMPRESSOR_BYTES = 2**23
_TEXT_VIEWS = (pa.string_view(), pa.binary_view())


@contextmanager
def translate_arrow_errors(format_name: str, limits: Limits) -> Iterator[None]:
    """Tell a lack of memory from a damaged file. Arrow may report either as any of its errors."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        asked = _SIZE_ASKED.search(str(error))
        is_absurd = asked and int(asked[1]) > 4 * limits.body_bytes  # Only a damaged length asks for that.
        if (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))) and not is_absurd:
            raise MemoryError(f"There is not enough memory to read the {format_name} file.") from None
        if isinstance(error, OSError) and error.errno:  # The system failed, as with a full disk.
            raise
        raise BadInputError(f"The {format_name} file is truncated or damaged. {CURL_HINT}") from None


def read(body: Buffer, _options: Options, limits: Limits, control: Control) -> Table:
    check_decompressed(size := _sum_decompressed_sizes(body), limits)
    limits.memory.add(kept=size, scratch=min(size, _DECOMPRESSOR_BYTES))
    with translate_arrow_errors("Arrow", limits):
        if body[:6] == b"ARROW1":
            reader = pa.ipc.open_file(pa.BufferReader(body))
            unread: Iterable[pa.RecordBatch] = map(reader.get_batch, range(reader.num_record_batches))
        else:
            unread = reader = pa.ipc.open_stream(pa.BufferReader(body))
        check_columns(n_columns := len(reader.schema), limits)
        limits.memory.add(kept=(COLUMN_BYTES + CHUNK_BYTES) * n_columns)
        batches = []
        for batch in unread:
            control.check()
            limits.memory.add(kept=CHUNK_BYTES * (n_columns + 1))
            batch.validate(full=True)
            batches.append(batch)
        cells = pa.Table.from_batches(batches, reader.schema)
        check_decompressed(cells.num_rows * cells.num_columns, limits)
        claim_decoded(cells, limits)
    return build_typed_table(cells, limits)


def claim_decoded(cells: pa.Table, limits: Limits) -> None:
    """Claim the decoded size, since in a dictionary or a view one long text may stand for millions of cells."""
    size = sum(_count_decoded_bytes(chunk) for column in cells.columns for chunk in column.chunks)
    check_decompressed(size, limits)
    limits.memory.add(kept=size)


def read_frame(frame: Any, limits: Limits) -> Table:
    if not hasattr(frame, "iloc"):
        return build_typed_table(pa.table(frame), limits)
    # This goes column by column, since Arrow refuses a pandas frame with repeated names or a column of mixed types.
    columns = []
    for _, series in frame.items():
        try:
            columns.append(_convert_series(series))
        except (pa.ArrowException, TypeError, OverflowError):
            columns.append(build_column(series.astype(object).where(series.notna(), None).tolist()))
    return build_typed_table(pa.table(columns, list(map(str, frame.columns))), limits)


def _convert_series(series: Any) -> pa.Array | pa.ChunkedArray:
    """Mark NaN as null with NumPy, since Arrow's and pandas's own searches take several times as long."""
    if not isinstance(series.dtype, np.dtype) or series.dtype not in (np.float32, np.float64):
        return pa.array(series, from_pandas=True)
    values = np.ascontiguousarray(series.to_numpy())
    is_valid = values == values
    validity = None if is_valid.all() else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def build_typed_table(cells: pa.Table, limits: Limits) -> Table:
    check_columns(cells.num_columns, limits)
    if not cells.num_rows or not cells.num_columns:
        raise BadInputError("The table has no rows.")
    headings = list(cells.column_names)
    cells = cells.cast(simplify_schema(cells.schema))
    cells = _convert_list_views(cells, limits)
    return Table(cells.rename_columns(make_unique_names(headings)).unify_dictionaries(), headings)


def simplify_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(each.with_type(_simplify_type(each.type)) for each in schema)


def _simplify_type(dtype: pa.DataType) -> pa.DataType:
    """Replace Polars' text views, and tensors, since few of Arrow's functions take either."""
    if isinstance(dtype, pa.FixedShapeTensorType):
        return dtype.storage_type
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, _simplify_type(dtype.value_type), dtype.ordered)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(dtype, dtype)


def _convert_list_views(cells: pa.Table, limits: Limits) -> pa.Table:
    """Convert views of numbers to lists. Arrow's own cast fails on views that overlap or are out of order."""
    size = 0
    for index, dtype in enumerate(cells.schema.types):
        if isinstance(dtype, pa.ListViewType | pa.LargeListViewType) and is_vector(pa.list_(dtype.value_type)):
            views = cells.column(index)
            offsets = np.append(0, np.cumsum(pc.list_value_length(views).fill_null(0), dtype=np.int64))
            check_decompressed(size := size + int(offsets[-1]) * dtype.value_type.byte_width, limits)
            limits.memory.add(kept=2 * int(offsets[-1]) * dtype.value_type.byte_width + 3 * offsets.nbytes)
            values, is_missing = pc.list_flatten(views).combine_chunks(), views.is_null().combine_chunks()
            lists = pa.LargeListArray.from_arrays(offsets, values, mask=is_missing)
            cells = cells.set_column(index, cells.field(index).name, lists)
    return cells


def _count_decoded_bytes(cells: pa.Array) -> int:
    if isinstance(cells, pa.StructArray):
        return sum(map(_count_decoded_bytes, cells.flatten()))
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _count_decoded_bytes(cells.values)
    if cells.type in _TEXT_VIEWS and len(cells):
        lengths = np.frombuffer(cells.buffers()[1], "<i4", 4 * (cells.offset + len(cells)))[4 * cells.offset :: 4]
        return int(lengths.sum(where=np.asarray(cells.is_valid()), dtype=np.int64)) + 8 * len(cells)
    if not isinstance(cells, pa.DictionaryArray) or not _holds_bytes(cells.type.value_type):
        return 0
    lengths = pc.binary_length(cells.dictionary.cast(pa.large_binary()))
    pieces = (cells.indices.slice(start, _SCAN_WORDS) for start in range(0, len(cells), _SCAN_WORDS))
    return sum(pc.sum(lengths.take(piece)).as_py() or 0 for piece in pieces)


def _holds_bytes(dtype: pa.DataType) -> bool:
    of_any_length = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), *_TEXT_VIEWS)
    return dtype in of_any_length or bool(pa.types.is_fixed_size_binary(dtype))


def _sum_decompressed_sizes(body: Buffer) -> int:
    """Arrow cannot be asked before it allocates, but each compressed buffer follows its full size."""
    words = np.frombuffer(body, "<i8", len(body) // 8)
    openings, size = words.view("<u4")[2::2], 0
    for start in range(0, len(openings), _SCAN_WORDS):
        span = slice(start, start + _SCAN_WORDS)
        sizes = np.concatenate([words[:-1][span][openings[span] == magic] for magic in _COMPRESSED_FRAME_MAGICS])
        size += sum(sizes[(sizes > 0) & (sizes < 2**44)].tolist())  # The rest only look like a frame.
    return size
