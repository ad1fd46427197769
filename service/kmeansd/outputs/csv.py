"""Labelled rows as CSV. Cells are joined here because Arrow's own writer puts quotes around every string."""

from codecs import BOM_UTF8
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.cells import bytes_of, is_numeric, plain
from kmeansd.inputs.columns.numbers import Notation, to_floats
from kmeansd.inputs.columns.parallel import map_over
from kmeansd.inputs.source import Source, Table
from kmeansd.outputs.labelled import added_names, labelled_batches
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.runtime.cancellation import cancellable
from kmeansd_kernels.control import Control

_KEPT_DELIMITERS = (";", "\t", "|")
_BATCHES_AT_ONCE = 16
_FORMULA_START = r"^(?:[\t\r]|\s*[-+=@])"
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"-+=@\t\r\n "))


def write(outcome: AnyOutcome, file: IO[bytes]) -> None:
    source = outcome.prepared.source
    delimiter = source.delimiter if isinstance(source, Table) and source.delimiter in _KEPT_DELIMITERS else ","
    decimal = "," if any(each.decimal == "," for each in outcome.prepared.preprocessor.ingredients) else "."
    headings = _as_text(pa.array(_headings(source) + added_names(source)), delimiter, decimal)
    if isinstance(source, Table) and source.has_bom:
        file.write(BOM_UTF8)  # without it, Excel reads the file in a legacy code page
    file.write(f"{delimiter.join(headings.to_pylist())}\n".encode())
    batches = labelled_batches(outcome)
    lines_of = partial(_lines, delimiter=delimiter, decimal=decimal, control=outcome.control)
    while some := list(islice(batches, _BATCHES_AT_ONCE)):
        file.writelines(map_over(lines_of, some, sum(map(len, some)), some[0].num_columns))


def _headings(source: Source) -> list[str]:
    return source.headings if isinstance(source, Table) and source.headings else source.names


def _lines(batch: pa.RecordBatch, delimiter: str, decimal: str, control: Control) -> memoryview:
    *columns, distances = (_as_text(column, delimiter, decimal) for column in cancellable(batch.columns, control))
    if decimal == "," and delimiter != ",":
        distances = pc.replace_substring(distances, ".", ",")
    ends = pc.binary_join_element_wise(distances, "", "\n")
    lines = pc.binary_join_element_wise(*columns, ends, delimiter, null_handling="replace")
    return bytes_of(lines)[0].data


def _as_text(cells: pa.Array, delimiter: str, decimal: str) -> pa.Array:
    cells = plain(cells)
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:  # lists, records and raw bytes
        text = pa.array(map(_as_json, cells.to_pylist()), pa.string())
    return text if is_numeric(cells.type) else _quoted(_inert(text, decimal), delimiter)


def _as_json(cell: Any) -> bytes | None:
    return None if cell is None else orjson.dumps(cell, default=str)


def _inert(text: pa.Array, decimal: str) -> pa.Array:
    """Puts ' before what a spreadsheet would run. A signed number, however it is written, is no formula."""
    content, edges = bytes_of(text)
    if not len(content) or not (is_suspect := _MAY_START_FORMULA.take(content.take(edges[:-1], mode="clip"))).any():
        return text
    suspects = text.filter(is_suspect).fill_null("")
    is_words = np.isinf(to_floats(suspects, Notation(decimal)))
    if ord("=") in content:  # ="007" reads as a number
        is_words |= np.asarray(pc.match_substring(suspects, "="))
    if not is_words.any():
        return text
    is_suspect[is_suspect] = is_words & np.asarray(pc.match_substring_regex(suspects, _FORMULA_START))
    return pc.if_else(is_suspect, pc.binary_join_element_wise("'", text, ""), text)


def _quoted(text: pa.Array, delimiter: str) -> pa.Array:
    specials, content = f'{delimiter}"\r\n', bytes_of(text)[0].tobytes()
    if not any(special in content for special in specials.encode()):
        return text
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{specials}]"), in_quotes, text)
