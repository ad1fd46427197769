"""CSV and its kin. The first lines tell the delimiter and the header, and the rest is parsed in blocks."""

import csv
import io
from dataclasses import replace
from itertools import chain, islice, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.body import CURL_HINT, Buffer, check_width
from kmeansd.inputs.columns.cells import bytes_of
from kmeansd.inputs.columns.spelling import is_number
from kmeansd.inputs.readers.blocks import BlockParser
from kmeansd.inputs.readers.dialect import (
    ONE_COLUMN,
    find_delimiter,
    hinted_delimiter,
    is_closed,
    split_lines,
    unclosed_quote,
)
from kmeansd.inputs.readers.header import TOP_ROWS, Top, read_top
from kmeansd.inputs.readers.layout import tidy
from kmeansd.inputs.readers.text import encoding_of, has_bom, text_memory, utf8_blocks
from kmeansd.inputs.source import COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

_WORTH_TRIMMING_MEMORY = 2**25
_TOP_GROWTH = 10  # from cells in Arrow to cells in Python
_TOP_BYTES, _MIN_TOP_LINES = 2**18, 30


def read_delimited(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    encoding = options.encoding or encoding_of(body, control)
    blocks = utf8_blocks(body, encoding, limits)
    first = next(blocks, b"")
    if b"\n" not in first and b"\r" not in first and first.strip() and options.header is not False:
        raise BadInputError(f"The text is a single line. {CURL_HINT} If it is one row of data, set header=false.")
    lines = _top_lines(first)
    long_lines = (line for line in lines if len(line) >= limits.columns)
    check_width(max((line.count(mark) + 1 for line in long_lines for mark in "\t;|, "), default=0), limits)
    top_text = "".join(lines).encode()
    limits.memory.add(scratch=_TOP_GROWTH * text_memory(top_text, b",;\t| "))
    hint = hinted_delimiter(lines[0]) if lines else None
    skipped = int(hint is not None)
    delimiter = options.delimiter or hint or find_delimiter(lines, control)
    top, top_lines = _top_of(lines[skipped:], delimiter, options.header)
    skipped += top_lines
    limits.memory.add(kept=COLUMN_BYTES * top.width)
    parser = BlockParser(delimiter, top.width, limits, lines_read=skipped)
    start = sum(len(line.encode()) for line in lines[:skipped])
    grid = pa.concat_tables(parser.parse(chain([first[start:]], blocks), control))
    warnings = top.warnings + parser.warnings()
    if not options.encoding and not encoding.startswith("utf"):
        warnings.append(f"The file is not UTF-8, and was read as {encoding}. If its text looks wrong, set 'encoding'.")
    table = tidy(grid, top, warnings, limits, control, None if delimiter == ONE_COLUMN else delimiter)
    if len(body) > _WORTH_TRIMMING_MEMORY:
        pa.default_memory_pool().release_unused()
    return replace(table, has_bom=has_bom(body))


def unwrapped(table: Table, options: Options, limits: Limits, control: Control) -> Table:
    """A spreadsheet that expects another delimiter puts each whole line in one cell, and saves it so."""
    if len(table.names) > 1 or not table.headings:
        return table
    heading, cells = table.headings[0], table.cells[0].fill_null("")
    delimiter = options.delimiter or find_delimiter([heading, *cells[:TOP_ROWS].to_pylist()], control)
    if delimiter == " " or delimiter not in heading:
        return table
    limits.memory.add(kept=2 * cells.nbytes)
    text = bytearray(f"{heading}\n".encode())
    for chunk in cells.chunks:
        control.check()
        text += bytes_of(pc.binary_join_element_wise(chunk, "", "\n"))[0].data
    split = read_delimited(text, options.model_copy(update={"encoding": "utf-8"}), limits, control)
    return replace(split, has_bom=table.has_bom)


def _top_lines(block: bytes) -> list[str]:
    """Fewer where they are long."""
    lines, size = [], 0
    for line in islice(io.TextIOWrapper(io.BytesIO(block), "utf-8", newline=""), TOP_ROWS):
        lines.append(line)
        if (size := size + len(line)) > _TOP_BYTES and len(lines) >= _MIN_TOP_LINES:
            break
    return lines


def _top_of(lines: list[str], delimiter: str, header: bool | None) -> tuple[Top, int]:
    """With the number of lines above the data."""
    rows, ends = [], [0]
    try:
        for row, end in split_lines(lines, delimiter):
            rows.append(row)
            ends.append(end)
    except csv.Error:
        raise unclosed_quote(ends[-1] + 1) from None
    top = read_top(rows, header)
    for start, end in pairwise(ends[: top.start + 1]):
        if end - start > 1 and not is_closed(lines[start:end], delimiter):
            raise unclosed_quote(start + 1)
    if delimiter == "," and header is None and top.start:
        _refuse_split_decimals(rows[top.start - 1], top, rows[top.start :])
    return top, ends[top.start]


def _refuse_split_decimals(above: list[str], top: Top, data: list[list[str]]) -> None:
    """Unquoted decimal commas leave rows of whole numbers that are longer than their header."""
    is_short_header = 1 < len(above) < top.width and all(above) and not any(map(is_number, above))
    if not is_short_header or top.headings == ["", *above]:
        return
    has_points = any("." in cell and is_number(cell) for row in data for cell in row)
    if not has_points and any(row[-1].isdigit() for row in data if len(row) == top.width):
        raise BadInputError(
            f"The header has {len(above)} names, but the rows have {top.width} cells. If their numbers have "
            "decimal commas, save the file with another delimiter; if not, set 'header'."
        )
