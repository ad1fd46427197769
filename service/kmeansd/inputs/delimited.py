"""CSV and its kin. Arrow parses each block of regular rows; a block with odd rows is read row by row."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kmeansd.errors import BadInputError, counted
from kmeansd.inputs.body import CURL_HINT, Buffer, check_expanded, check_width
from kmeansd.inputs.dialect import ONE_COLUMN, find_delimiter, hinted_delimiter, split_lines
from kmeansd.inputs.header import TOP_ROWS, Top, read_top
from kmeansd.inputs.layout import as_grid, tidy
from kmeansd.inputs.source import Table
from kmeansd.inputs.spelling import is_number
from kmeansd.inputs.text import encoding_of, utf8_blocks
from kmeansd.limits import Limits
from kmeansd.options import Options
from kmeansd_kernels.watch import Watch

_LINES_NAMED = 5
_WORTH_TRIMMING_MEMORY = 2**25
_BYTES_PER_COLUMN_OF_A_BATCH = 4096
_LARGEST_BLOCK = 2**25


def read_delimited(body: Buffer, options: Options, limits: Limits, watch: Watch) -> Table:
    encoding = options.encoding or encoding_of(body)
    blocks = utf8_blocks(body, encoding)
    first = next(blocks, b"")
    if first.strip() and b"\n" not in first and b"\r" not in first and options.header is not False:
        raise BadInputError(f"The text is a single line. {CURL_HINT} If it is one row of data, set header=false.")
    lines = list(islice(io.StringIO(first.decode(), newline=""), TOP_ROWS))
    check_width(max((line.count(mark) + 1 for line in lines for mark in "\t;|, "), default=0), limits)
    hint = hinted_delimiter(lines[0]) if lines else None
    skipped = int(hint is not None)
    delimiter = options.delimiter or hint or find_delimiter(lines)
    top, top_lines = _top_of(lines[skipped:], delimiter, options.header)
    skipped += top_lines
    parser = _Parser(delimiter, top.width, limits, lines_read=skipped)
    start = sum(len(line.encode()) for line in lines[:skipped])
    blocks = _joined(chain([first[start:]], blocks), min(top.width * _BYTES_PER_COLUMN_OF_A_BATCH, _LARGEST_BLOCK))
    grid = pa.concat_tables(parser.parse(blocks, watch))
    warnings = top.warnings + parser.warnings()
    if not options.encoding and not encoding.startswith("utf"):
        warnings.append(f"The file is not UTF-8, and was read as {encoding}. If its text looks wrong, set 'encoding'.")
    table = tidy(grid, top, warnings, None if delimiter == ONE_COLUMN else delimiter)
    if len(body) > _WORTH_TRIMMING_MEMORY:
        pa.default_memory_pool().release_unused()
    return table


def unwrapped(table: Table, options: Options, limits: Limits, watch: Watch) -> Table:
    """A spreadsheet that expects another delimiter puts each whole line in one cell, and saves it so."""
    if len(table.names) > 1 or not table.headings:
        return table
    heading, cells = table.headings[0], table.cells[0].fill_null("")
    delimiter = options.delimiter or find_delimiter([heading, *cells[:TOP_ROWS].to_pylist()])
    if delimiter == " " or delimiter not in heading:
        return table
    text = "\n".join([heading, *cells.to_pylist(), ""])
    return read_delimited(text.encode(), options.model_copy(update={"encoding": "utf-8"}), limits, watch)


def _joined(blocks: Iterator[bytes], least: int) -> Iterator[bytes]:
    """Each column of each block costs some Python, so a wide table needs long blocks."""
    for block in blocks:
        while len(block) < least and (more := next(blocks, b"")):
            block += more
        yield block


def _top_of(lines: list[str], delimiter: str, header: bool | None) -> tuple[Top, int]:
    """With the number of lines above the data."""
    rows, ends = [], [0]
    try:
        for row, end in split_lines(lines, delimiter):
            rows.append(row)
            ends.append(end)
    except csv.Error:
        raise _unclosed_quote(ends[-1] + 1) from None
    top = read_top(rows, header)
    for start, end in pairwise(ends[: top.start + 1]):
        if end - start > 1 and not _is_closed(lines[start:end], delimiter):
            raise _unclosed_quote(start + 1)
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


def _is_closed(lines: list[str], delimiter: str) -> bool:
    try:
        return bool(list(split_lines(lines, delimiter, strict=True)))
    except csv.Error:
        return False


def _unclosed_quote(line: int) -> BadInputError:
    return BadInputError(
        f"Line {line} opens a quote that is not closed within {csv.field_size_limit():,} characters: "
        "the file is truncated, or has a stray quote."
    )


@dataclass(slots=True)
class _Parser:
    delimiter: str
    width: int
    limits: Limits
    lines_read: int
    short_lines: list[int] = field(default_factory=list)
    squeezed_lines: list[int] = field(default_factory=list)
    padding: int = 0

    def parse(self, blocks: Iterator[bytes], watch: Watch) -> Iterator[pa.Table]:
        unfinished = b""
        for block in blocks:
            watch.check()
            block = unfinished + block
            grid = self._regular(block)
            grid, unfinished = self._irregular(block) if grid is None else (grid, b"")
            yield grid
        if unfinished:
            raise _unclosed_quote(self.lines_read + 1)
        if self.short_lines == [self.lines_read] and not block.endswith((b"\n", b"\r")):
            raise BadInputError(f"The file is truncated: it ends in the middle of line {self.lines_read}.")

    def warnings(self) -> list[str]:
        faults = (
            (self.short_lines, f"fewer than {self.width} cells, and read the missing ones as blanks"),
            (self.squeezed_lines, "doubled delimiters, and read those as one"),
        )
        return [
            f"Found {counted(len(lines), 'line')} with {fault}: line {', '.join(map(str, lines[:_LINES_NAMED]))}."
            for lines, fault in faults
            if lines
        ]

    def _regular(self, block: bytes) -> pa.Table | None:
        """None unless each line is one row of the right width."""
        has_quotes = b'"' in block
        if has_quotes and (block.count(b'"') % 2 or f'{self.delimiter} "'.encode() in block):
            return None
        if self.delimiter == " " and any(odd in block for odd in (b"  ", b"\t", b"\n ", b" \n", b" \r")):
            return None
        names = [f"f{place}" for place in range(self.width)]
        batch_bytes = max(2**20, self.width * _BYTES_PER_COLUMN_OF_A_BATCH)
        try:
            grid = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=batch_bytes, use_threads=len(block) > batch_bytes
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=has_quotes),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        line_feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # quicker than bytes.count
        lines = (line_feeds or block.count(b"\r")) + (not block.endswith((b"\n", b"\r")))
        if has_quotes and grid.num_rows != lines:
            return None
        self.lines_read += lines
        return grid.combine_chunks()  # also gives back the room that Arrow reserved for each column

    def _irregular(self, block: bytes) -> tuple[pa.Table, bytes]:
        """With the lines of a last row whose quote the next block may close."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        rows: list[Sequence[str | None]] = []
        start, unfinished = 0, ""
        try:
            for row, end in split_lines(lines, self.delimiter):
                may_be_open = end - start > 1 or (end == len(lines) and lines[-1].count('"') % 2)
                if may_be_open and not _is_closed(lines[start:end], self.delimiter):
                    if end < len(lines):
                        raise _unclosed_quote(self.lines_read + start + 1)
                    unfinished = "".join(lines[start:])
                    break
                if len(row) == self.width:
                    rows.append(row)
                elif any(cell.strip() for cell in row):
                    rows.append(self._fitted(row, self.lines_read + end))
                start = end
        except csv.Error:
            raise _unclosed_quote(self.lines_read + start + 1) from None
        self.lines_read += start
        return as_grid(rows, self.width), unfinished.encode()

    def _fitted(self, row: list[str], line: int) -> Sequence[str | None]:
        missing = self.width - len(row)
        self.padding += max(missing, 0)
        check_expanded(8 * self.padding, self.limits)
        is_prose = missing >= len(row) and not any(map(is_number, row))
        if is_prose or (row[0].startswith("#") and not row[0][1:2].isalnum()):
            return [self.delimiter.join(row), *[None] * (self.width - 1)]
        if missing > 0:
            self.short_lines.append(line)
            return [*row, *[""] * missing]
        filled = [cell for cell in row if cell.strip()]
        if len(filled) == self.width and any(cell.strip() for cell in row[self.width :]):
            self.squeezed_lines.append(line)
            return filled
        if any(cell.strip() for cell in row[self.width :]):
            raise BadInputError(
                f"Line {line} has {len(row)} cells, but the table has {self.width}. "
                f"Put quotes around a cell that holds {self.delimiter!r}, or set 'delimiter'."
            )
        return row[: self.width]
