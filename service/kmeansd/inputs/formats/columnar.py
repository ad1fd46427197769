"""Parquet, Arrow, and the frames of pandas and Polars: tables whose columns already have types."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.errors import BadInputError
from kmeansd.inputs.body import CURL_HINT, Buffer, check_expanded, check_width
from kmeansd.inputs.columns.names import unique_names
from kmeansd.inputs.columns.vectors import is_vector
from kmeansd.inputs.formats.records import column_of
from kmeansd.inputs.source import Table
from kmeansd.limits import Limits
from kmeansd_kernels.watch import Watch

_BYTES_PER_VALUE = 4
_COMPRESSED_FRAME_MAGICS = (0xFD2FB528, 0x184D2204)  # Zstandard, LZ4
_DAMAGE = (pa.ArrowException, OSError, UnicodeError)


def read_parquet(body: Buffer, limits: Limits, watch: Watch) -> Table:
    import pyarrow.parquet as parquet

    from kmeansd.inputs.formats.spill import spill, spilled_columns

    try:
        file = parquet.ParquetFile(pa.BufferReader(body))
        about, schema = file.metadata, file.schema_arrow
        check_width(about.num_columns, limits)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(place) for group in groups for place in range(about.num_columns)]
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values * _BYTES_PER_VALUE) for chunk in chunks)
        check_expanded(size, limits)
        # Text is read as dictionaries first, since one long value may stand for millions of cells.
        texts = [
            each.path
            for each in file.schema
            if each.physical_type == "BYTE_ARRAY" and not each.max_repetition_level and each.path == each.name
        ]
        spilled = spilled_columns(file)
        rest = [name for name in schema.names if name not in spilled] if spilled else None
        cells = parquet.ParquetFile(pa.BufferReader(body), metadata=about, read_dictionary=texts).read(rest)
        cells.validate(full=True)
        check_expanded(sum(map(_decoded_size, cells.columns)), limits)
        if spilled:
            columns = [
                spill(file, name, spilled[name], limits, watch) if name in spilled else cells[name]
                for name in schema.names
            ]
            cells = pa.table(columns, schema.names)
            for name in spilled:
                schema = schema.set(schema.get_field_index(name), cells.field(name))
        return typed_table(cells.cast(schema), limits)
    except _DAMAGE:
        raise BadInputError(f"The Parquet file is truncated or damaged. {CURL_HINT}") from None


def read_arrow(body: Buffer, limits: Limits) -> Table:
    check_expanded(_declared_size(body), limits)
    try:
        open_ipc = pa.ipc.open_file if body[:6] == b"ARROW1" else pa.ipc.open_stream
        cells = open_ipc(pa.BufferReader(body)).read_all()
        check_expanded(cells.num_rows * cells.num_columns, limits)
        cells.validate(full=True)
        check_expanded(sum(map(_decoded_size, cells.columns)), limits)
    except _DAMAGE:
        raise BadInputError(f"The Arrow file is truncated or damaged. {CURL_HINT}") from None
    return typed_table(cells, limits)


def read_frame(frame: Any, limits: Limits) -> Table:
    if not hasattr(frame, "iloc"):
        return typed_table(pa.table(frame), limits)
    # Column by column, since Arrow refuses a pandas frame with repeated names or a column of mixed types.
    columns = []
    for _, series in frame.items():
        try:
            # Arrow's own search for NaN takes several times as long as pandas's.
            columns.append(pa.array(series, from_pandas=series.dtype.kind != "f" or series.hasnans))
        except (pa.ArrowException, TypeError, OverflowError):
            columns.append(column_of(series.astype(object).where(series.notna(), None).tolist()))
    return typed_table(pa.table(columns, list(map(str, frame.columns))), limits)


def typed_table(cells: pa.Table, limits: Limits) -> Table:
    check_width(cells.num_columns, limits)
    if not cells.num_rows or not cells.num_columns:
        raise BadInputError("The table has no rows.")
    headings = list(cells.column_names)
    cells = cells.cast(pa.schema(each.with_type(_ordinary(each.type)) for each in cells.schema))
    cells = _views_as_lists(cells, limits)
    return Table(cells.rename_columns(unique_names(headings)).unify_dictionaries(), headings)


def _ordinary(kind: pa.DataType) -> pa.DataType:
    """Polars holds text as views, and vectors may be tensors. Few of Arrow's functions take either."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return kind.storage_type
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _ordinary(kind.value_type), kind.ordered)
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _views_as_lists(cells: pa.Table, limits: Limits) -> pa.Table:
    """For lists of numbers. Views may overlap or be out of order, which Arrow's own cast gets wrong."""
    size = 0
    for place, kind in enumerate(cells.schema.types):
        if isinstance(kind, pa.ListViewType | pa.LargeListViewType) and is_vector(pa.list_(kind.value_type)):
            views = cells.column(place)
            offsets = np.append(0, np.cumsum(pc.list_value_length(views).fill_null(0), dtype=np.int64))
            check_expanded(size := size + int(offsets[-1]) * kind.value_type.byte_width, limits)
            values, is_missing = pc.list_flatten(views).combine_chunks(), views.is_null().combine_chunks()
            lists = pa.LargeListArray.from_arrays(offsets, values, mask=is_missing)
            cells = cells.set_column(place, cells.field(place).name, lists)
    return cells


def _decoded_size(column: pa.ChunkedArray) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    return sum(
        pc.sum(pc.binary_length(chunk.dictionary.cast(pa.large_binary())).take(chunk.indices)).as_py() or 0
        for chunk in column.chunks
    )


def _declared_size(body: Buffer) -> int:
    """Arrow cannot be asked before it allocates; but each compressed buffer is aligned, and follows its full size."""
    words = np.frombuffer(body, "<i8", len(body) // 8)
    openings = words.view("<u4")[2::2]
    sizes = np.concatenate([words[:-1][openings == magic] for magic in _COMPRESSED_FRAME_MAGICS])
    return sum(sizes[(sizes > 0) & (sizes < 2**44)].tolist())  # others are plain values that look like a frame
