"""Writes the input's rows with their cluster and distance, as CSV or Parquet, a batch at a time."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetWriter

from kmeansd.inputs.cells import decode_dictionary, is_numeric, is_text, map_in_threads, view_bytes
from kmeansd.inputs.numbers import Notation, to_floats
from kmeansd.inputs.source import Matrix, Picture, Source, Sparse, Table
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.result import Prediction
from kmeansd_kernels.arrays import Numbers
from kmeansd_kernels.control import Control

_BATCH_CELLS = 2**17
_FLOAT_CHARS = 25  # at most, with its delimiter
_CHARS_BY_ITEMSIZE = {1: 5, 4: 17}  # likewise, for narrower numbers
_MIN_BATCH_ROWS = 1024  # each column of a batch costs a few calls

_KEPT_DELIMITERS = (";", "\t", "|")
CSV_BATCHES_AT_ONCE = 8
_FORMULA_START = r"^(?:[\t\r]|\s*[-+=@])"
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"-+=@\t\r\n "))

ROW_GROUP_BYTES = 64 * 2**20


def _list_extra_columns(outcome: AnyOutcome) -> dict[str, Numbers]:
    """Return a prediction's anomaly scores, and the label and distance of each of its nearest centres in turn."""
    if not isinstance(result := outcome.result, Prediction):
        return {}
    columns: dict[str, Numbers] = {} if result.anomaly_scores is None else {"anomaly_score": result.anomaly_scores}
    if result.nearest_labels is not None and result.nearest_distances is not None:
        for rank, (labels, distances) in enumerate(
            zip(result.nearest_labels.T, result.nearest_distances.T, strict=True), 1
        ):
            columns |= {f"nearest_{rank}_cluster": labels, f"nearest_{rank}_distance": distances}
    return columns


def _name_added_columns(outcome: AnyOutcome) -> list[str]:
    """Name the new columns, with a number where the input has such columns already."""
    taken = {name.lower() for name in outcome.prepared.source.names}
    stems = ["cluster", "distance", *_list_extra_columns(outcome)]
    endings = chain([""], (f"_{number}" for number in count(2)))
    return next(names for end in endings if taken.isdisjoint(names := [stem + end for stem in stems]))


def count_batch_rows(source: Source, n_nearest: int = 0) -> int:
    """A long text or a list counts as many cells."""
    cells = max(len(source.names) + 2, bound_text_bytes(source, n_nearest) // source.rows // _FLOAT_CHARS)
    return max(_BATCH_CELLS // cells, min(_MIN_BATCH_ROWS, _MIN_BATCH_ROWS * 64 * len(source.names) // cells), 1)


def bound_text_bytes(source: Source, n_nearest: int = 0) -> int:
    """Bound the size of the labelled rows as text."""
    added = source.rows * (_FLOAT_CHARS + 8) * (1 + n_nearest)
    if isinstance(source, Table):
        return added + sum(map(_bound_column_bytes, source.cells.columns))
    if isinstance(source, Sparse):
        return added + source.rows * _CHARS_BY_ITEMSIZE[4]
    values = source.values if isinstance(source, Matrix) else source.colors
    return added + source.rows * len(values[0]) * _CHARS_BY_ITEMSIZE.get(values.itemsize, _FLOAT_CHARS)


def _bound_column_bytes(cells: pa.ChunkedArray) -> int:
    dtype = cells.type
    if pa.types.is_dictionary(dtype) and is_text(dtype.value_type):
        lengths = (pc.binary_length(decode_dictionary(chunk.dictionary)).take(chunk.indices) for chunk in cells.chunks)
        return 4 * len(cells) + 2 * sum(int(pc.sum(each, min_count=0).as_py()) for each in lengths)
    if is_text(dtype):
        # A cell's offset takes as many bytes as its delimiter, quotes and apostrophe. Quotes within it are doubled.
        contents = (view_bytes(chunk)[0] for chunk in cells.chunks if len(chunk))
        return int(cells.nbytes) + sum(int(np.count_nonzero(content == ord('"'))) for content in contents)
    # The 4 bytes of a number in a list may take 24 as text.
    return max(_FLOAT_CHARS * len(cells), 0 if is_numeric(dtype) else 6 * int(cells.nbytes))


def _iter_labelled_batches(outcome: AnyOutcome) -> Iterator[pa.RecordBatch]:
    source, start = outcome.prepared.source, 0
    assert outcome.distances is not None
    names, extras = source.names + _name_added_columns(outcome), _list_extra_columns(outcome).values()
    for columns in _iter_input_columns(source, count_batch_rows(source, len(extras) // 2)):
        outcome.control.check()
        span = slice(start, start := start + len(columns[0]))
        rows = source.inverse.ravel()[span] if isinstance(source, Picture) else span
        added = [outcome.labels[rows], outcome.distances[rows], *(each[span] for each in extras)]
        yield pa.record_batch([*columns, *map(pa.array, added)], names)


def _iter_input_columns(source: Source, batch_rows: int) -> Iterator[list[pa.Array]]:
    if isinstance(source, Table):
        yield from (batch.columns for batch in source.cells.to_batches(batch_rows) if batch.num_rows)
        return
    for start in range(0, source.rows, batch_rows):
        if isinstance(source, Sparse):
            yield [pa.array(np.arange(start, min(start + batch_rows, source.rows)))]
            continue
        span = slice(start, start + batch_rows)
        values = source.values[span] if isinstance(source, Matrix) else source.colors[source.inverse.ravel()[span]]
        yield [pa.array(column) for column in np.ascontiguousarray(values.T)]


def write_csv(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Cells are joined here because Arrow's own writer puts quotes around every string."""
    source = outcome.prepared.source
    delimiter = source.delimiter if isinstance(source, Table) and source.delimiter in _KEPT_DELIMITERS else ","
    decimal = "," if any(each.decimal == "," for each in outcome.prepared.preprocessor.column_specs) else "."
    added = _name_added_columns(outcome)
    headings = _format_cells(pa.array(_list_headings(source) + added), delimiter, decimal)
    if isinstance(source, Table) and source.has_bom:
        file.write(BOM_UTF8)  # Without it, Excel reads the file in a legacy code page.
    file.write(f"{delimiter.join(headings.to_pylist())}\n".encode())
    batches = _iter_labelled_batches(outcome)
    format_lines = partial(
        _format_lines, n_added=len(added), delimiter=delimiter, decimal=decimal, control=outcome.control
    )
    while group := list(islice(batches, CSV_BATCHES_AT_ONCE)):
        file.writelines(map_in_threads(format_lines, group, sum(map(len, group)), group[0].num_columns))


def _list_headings(source: Source) -> list[str]:
    return source.headings if isinstance(source, Table) and source.headings else source.names


def _format_lines(batch: pa.RecordBatch, n_added: int, delimiter: str, decimal: str, control: Control) -> memoryview:
    columns = [_format_cells(column, delimiter, decimal) for column in cancellable(batch.columns, control)]
    if decimal == "," and delimiter != ",":
        columns[-n_added:] = [pc.replace_substring(each, ".", ",") for each in columns[-n_added:]]
    ends = pc.binary_join_element_wise(columns.pop(), "", "\n")
    lines = pc.binary_join_element_wise(*columns, ends, delimiter, null_handling="replace")
    return view_bytes(lines)[0].data


def _format_cells(cells: pa.Array, delimiter: str, decimal: str) -> pa.Array:
    cells = decode_dictionary(cells)
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:  # lists, records and raw bytes
        text = pa.array(map(_format_json, cells.to_pylist()), pa.string())
    return text if is_numeric(cells.type) else _quote_cells(_escape_formulas(text, decimal), delimiter)


def _format_json(cell: Any) -> bytes | None:
    return None if cell is None else orjson.dumps(cell, default=str)


def _escape_formulas(text: pa.Array, decimal: str) -> pa.Array:
    """Put ' before what a spreadsheet would run. A signed number, however it is written, is no formula."""
    content, edges = view_bytes(text)
    if not len(content) or not (is_suspect := _MAY_START_FORMULA.take(content.take(edges[:-1], mode="clip"))).any():
        return text
    suspects = text.filter(is_suspect).fill_null("")
    is_not_number = np.isinf(to_floats(suspects, Notation(decimal)))
    if ord("=") in content:  # The formula ="007" parses as a number.
        is_not_number |= np.asarray(pc.match_substring(suspects, "="))
    if not is_not_number.any():
        return text
    is_suspect[is_suspect] = is_not_number & np.asarray(pc.match_substring_regex(suspects, _FORMULA_START))
    return pc.if_else(is_suspect, pc.binary_join_element_wise("'", text, ""), text)


def _quote_cells(text: pa.Array, delimiter: str) -> pa.Array:
    specials, content = f'{delimiter}"\r\n', view_bytes(text)[0].tobytes()
    if not any(special in content for special in specials.encode()):
        return text
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{specials}]"), in_quotes, text)


def write_parquet(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Columns keep their types, so those of a text file stay strings."""
    batches = _iter_labelled_batches(outcome)
    first = next(batches)
    with _open_parquet_writer(file, first.schema) as writer:
        group, size = [], 0
        for batch in chain([first], batches):
            group.append(batch)
            if (size := size + batch.nbytes) >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _open_parquet_writer(file: IO[bytes], schema: pa.Schema) -> ParquetWriter:
    # Trying a dictionary on floats is most of the time to write them, and they seldom repeat enough.
    repeating = [each.name for each in schema if not pa.types.is_floating(each.type)]
    try:
        return ParquetWriter(file, schema, use_dictionary=repeating)
    except pa.ArrowNotImplementedError as error:
        raise BadOptionError(
            f"Parquet cannot hold a column of this table; use output=csv. {str(error)[:200]}"
        ) from None
