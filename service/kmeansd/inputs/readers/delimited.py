"""Reads CSV and other delimited text. The first lines tell the dialect and header; the rest is parsed in blocks."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmeansd.inputs.body import (
    CURL_HINT,
    OFFSET_BYTES,
    Buffer,
    add_fragmentation,
    check_columns,
    check_decompressed,
    count_line_breaks,
    estimate_cell_bytes,
)
from kmeansd.inputs.cells import build_grid, map_in_threads, view_bytes
from kmeansd.inputs.numbers import is_number
from kmeansd.inputs.sniff import dialect
from kmeansd.inputs.sniff.data_rows import build_table
from kmeansd.inputs.sniff.header import TOP_ROWS, Header, find_header
from kmeansd.inputs.source import CHUNK_BYTES, COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, counted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

_MIN_BYTES_TO_RELEASE = 2**25
_TOP_GROWTH = 10  # from cells in Arrow to cells in Python
_TOP_BYTES, _MIN_TOP_LINES = 2**18, 30

_LINES_SHOWN = 5
_BYTES_PER_COLUMN_OF_A_BATCH = 4096
_MAX_BLOCK_BYTES = 2**24
_MAX_COLUMNS_BY_ARROW = 2000  # Its reader reserves the whole block's size for each column.
_RUNS_OF_COLUMNS = 8
# These are measured peaks while a block is parsed, over the size of its cells, on cells of one digit and of two.
_ARROW_GROWTH, _PYTHON_GROWTH = 5, 44
_COPIES_OF_A_BLOCK = 5
_NOTED_LINE_BYTES = 40


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    return split_single_column(_read_text(body, options, limits, control), options, limits, control)


def _read_text(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    encoding, encoding_warnings = dialect.choose_encoding(body, options.encoding, control)
    blocks = dialect.decode_blocks(body, encoding, limits)
    first = next(blocks, b"")
    if b"\n" not in first and b"\r" not in first and first.strip() and options.header is not False:
        raise BadInputError(f"The text is a single line. {CURL_HINT} If it is one row of data, set header=false.")
    lines = _read_top_lines(first)
    long_lines = (line for line in lines if len(line) >= limits.columns)
    check_columns(max((line.count(mark) + 1 for line in long_lines for mark in "\t;|, "), default=0), limits)
    top_text = "".join(lines).encode()
    limits.memory.add(scratch=_TOP_GROWTH * estimate_cell_bytes(top_text, b",;\t| "))
    hint = dialect.parse_delimiter_hint(lines[0]) if lines else None
    skipped = int(hint is not None)
    delimiter = options.delimiter or hint or dialect.find_delimiter(lines, control)
    header, header_lines = _parse_header(lines[skipped:], delimiter, options.header)
    skipped += header_lines
    limits.memory.add(kept=COLUMN_BYTES * header.n_columns)
    parser = BlockParser(delimiter, header.n_columns, limits, lines_read=skipped)
    start = sum(len(line.encode()) for line in lines[:skipped])
    grid = pa.concat_tables(parser.parse(chain([first[start:]], blocks), control))
    warnings = header.warnings + parser.list_warnings() + encoding_warnings
    table = build_table(grid, header, warnings, limits, control, None if delimiter == dialect.ONE_COLUMN else delimiter)
    if len(body) > _MIN_BYTES_TO_RELEASE:
        pa.default_memory_pool().release_unused()
    return replace(table, has_bom=dialect.has_bom(body))


def split_single_column(table: Table, options: Options, limits: Limits, control: Control) -> Table:
    """Split cells that hold whole lines, as saved by a spreadsheet that expected another delimiter."""
    if len(table.names) > 1 or not table.headings:
        return table
    heading, cells = table.headings[0], table.cells[0].fill_null("")
    delimiter = options.delimiter or dialect.find_delimiter([heading, *cells[:TOP_ROWS].to_pylist()], control)
    if delimiter == " " or delimiter not in heading:
        return table
    limits.memory.add(kept=2 * cells.nbytes)
    text = bytearray(f"{heading}\n".encode())
    for chunk in cells.chunks:
        control.check()
        text += view_bytes(pc.binary_join_element_wise(chunk, "", "\n"))[0].data
    split = _read_text(text, options.model_copy(update={"encoding": "utf-8"}), limits, control)
    return replace(split, has_bom=table.has_bom)


def _read_top_lines(block: bytes) -> list[str]:
    """Read the lines that are sniffed, and fewer of them where they are long."""
    lines, size = [], 0
    for line in islice(io.TextIOWrapper(io.BytesIO(block), "utf-8", newline=""), TOP_ROWS):
        lines.append(line)
        if (size := size + len(line)) > _TOP_BYTES and len(lines) >= _MIN_TOP_LINES:
            break
    return lines


def _parse_header(lines: list[str], delimiter: str, has_header: bool | None) -> tuple[Header, int]:
    """Return the header, and the number of lines above the data."""
    rows, ends = [], [0]
    try:
        for row, end in dialect.split_lines(lines, delimiter):
            rows.append(row)
            ends.append(end)
    except csv.Error:
        raise dialect.build_quote_error(ends[-1] + 1) from None
    header = find_header(rows, has_header)
    for start, end in pairwise(ends[: header.start + 1]):
        if end - start > 1 and not dialect.is_closed(lines[start:end], delimiter):
            raise dialect.build_quote_error(start + 1)
    if delimiter == "," and has_header is None and header.start:
        _refuse_split_decimals(rows[header.start - 1], header, rows[header.start :])
    return header, ends[header.start]


def _refuse_split_decimals(above: list[str], header: Header, data: list[list[str]]) -> None:
    """Unquoted decimal commas leave rows of whole numbers that are longer than their header."""
    is_short_header = 1 < len(above) < header.n_columns and all(above) and not any(map(is_number, above))
    if not is_short_header or header.headings == ["", *above]:
        return
    has_points = any("." in cell and is_number(cell) for row in data for cell in row)
    if not has_points and any(row[-1].isdigit() for row in data if len(row) == header.n_columns):
        raise BadInputError(
            f"The header has {len(above)} names, but the rows have {header.n_columns} cells. If their numbers have "
            "decimal commas, save the file with another delimiter; if not, set 'header'."
        )


@dataclass(slots=True)
class BlockParser:
    """Parses blocks of lines into grids. Arrow parses a regular block, and Python's `csv` one with odd rows."""

    delimiter: str
    n_columns: int
    limits: Limits
    lines_read: int
    short_lines: list[int] = field(default_factory=list)
    doubled_delimiter_lines: list[int] = field(default_factory=list)
    padding: int = 0

    def parse(self, blocks: Iterator[bytes], control: Control) -> Iterator[pa.Table]:
        unfinished = b""
        for block in _join_blocks(blocks, min(self.n_columns * _BYTES_PER_COLUMN_OF_A_BATCH, _MAX_BLOCK_BYTES)):
            control.check()
            block = unfinished + block
            n_breaks = count_line_breaks(block)
            size = len(block) + (OFFSET_BYTES - 1) * min(n_breaks * self.n_columns, len(block))
            self.limits.memory.add(
                kept=add_fragmentation(size) + CHUNK_BYTES * self.n_columns,
                scratch=_ARROW_GROWTH * size + _COPIES_OF_A_BLOCK * len(block),
            )
            grid, unfinished = self._parse_regular(block, n_breaks) or self._parse_irregular(block, control)
            yield grid
        if unfinished:
            raise dialect.build_quote_error(self.lines_read + 1)
        if self.short_lines == [self.lines_read] and not block.endswith((b"\n", b"\r")):
            raise BadInputError(f"The file is truncated: it ends in the middle of line {self.lines_read}.")

    def list_warnings(self) -> list[str]:
        faults = (
            (self.short_lines, f"fewer than {self.n_columns} cells, and read the missing ones as blanks"),
            (self.doubled_delimiter_lines, "doubled delimiters, and read those as one"),
        )
        return [
            f"Found {counted(len(lines), 'line')} with {fault}: line {', '.join(map(str, lines[:_LINES_SHOWN]))}."
            for lines, fault in faults
            if lines
        ]

    def _parse_regular(self, block: bytes, n_breaks: int) -> tuple[pa.Table, bytes] | None:
        """Return what `_parse_irregular` would, or None if Arrow might read the block differently."""
        if self.delimiter == " " and any(odd in block for odd in (b"  ", b"\t", b"\n ", b" \n", b" \r")):
            return None
        content = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(content == ord('"')) if b'"' in block else np.empty(0, np.intp)
        is_well_quoted = not len(quotes) or _do_quotes_wrap_cells(content, quotes, self.delimiter)
        if not is_well_quoted and (len(quotes) % 2 or f'{self.delimiter} "'.encode() in block):
            return None
        end = _find_end_of_closed_rows(content, quotes) if len(quotes) % 2 else len(block)
        parse = self._parse_by_arrow if self.n_columns <= _MAX_COLUMNS_BY_ARROW else self._parse_as_one_column
        if len(block) - end > csv.field_size_limit() or not (grid := parse(content[:end], quotes)):
            return None
        lines = n_breaks - block.count(b"\n", end) + (block[end - 1] not in b"\n\r")
        if not is_well_quoted and grid.num_rows != lines:  # A stray quote may have swallowed rows.
            return None
        self.lines_read += lines
        # Combining frees the spare memory that Arrow reserved for each column.
        return grid.combine_chunks(), block[end:]

    def _parse_by_arrow(self, content: Numbers, quotes: Indices) -> pa.Table | None:
        return _read_csv(content, self.n_columns, self.delimiter, has_quotes=bool(len(quotes)))

    def _parse_as_one_column(self, content: Numbers, quotes: Indices) -> pa.Table | None:
        """Parse a wide table by putting each cell on its own line, and reshaping that one column."""
        if not len(content) or (len(quotes) and not _do_quotes_wrap_cells(content, quotes, self.delimiter)):
            return None
        lines = np.append(content, np.frombuffer(b"" if content[-1] == ord("\n") else b"\n", np.uint8))
        ends = np.flatnonzero((lines == ord(self.delimiter)) | (lines == ord("\n")))
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0] if len(quotes) else ends
        cells, row_ends = len(ends), np.flatnonzero(lines[ends] == ord("\n"))
        if not np.array_equal(row_ends, np.arange(self.n_columns - 1, cells, self.n_columns)) or cells % self.n_columns:
            return None
        lines[ends] = ord("\n")
        del ends
        column = _read_csv(lines, 1, self.delimiter, has_quotes=bool(len(quotes)), skips_empty_lines=False)
        if not column or column.num_rows != cells:
            return None
        return _reshape(column[0].combine_chunks(), len(row_ends), self.n_columns)

    def _parse_irregular(self, block: bytes, control: Control) -> tuple[pa.Table, bytes]:
        """Return the grid, and the lines of a last row whose quote the next block may close."""
        size = estimate_cell_bytes(block, self.delimiter.encode())
        self.limits.memory.add(scratch=_PYTHON_GROWTH * (size - len(block)) + 8 * len(block))
        lines = io.StringIO(block.decode(), newline="").readlines()
        rows: list[Sequence[str | None]] = []
        start, unfinished = 0, ""
        try:
            for row, end in dialect.split_lines(lines, self.delimiter):
                control.check()
                may_be_open = end - start > 1 or (end == len(lines) and lines[-1].count('"') % 2)
                if may_be_open and not dialect.is_closed(lines[start:end], self.delimiter):
                    if end < len(lines):
                        raise dialect.build_quote_error(self.lines_read + start + 1)
                    unfinished = "".join(lines[start:])
                    break
                if len(row) == self.n_columns:
                    rows.append(row)
                elif any(cell.strip() for cell in row):
                    rows.append(self._pad_or_trim(row, self.lines_read + end))
                start = end
        except csv.Error:
            raise dialect.build_quote_error(self.lines_read + start + 1) from None
        self.lines_read += start
        return build_grid(rows, self.n_columns), unfinished.encode()

    def _pad_or_trim(self, row: list[str], line: int) -> Sequence[str | None]:
        missing = self.n_columns - len(row)
        self.padding += max(missing, 0)
        check_decompressed(8 * self.padding, self.limits)
        self.limits.memory.add(kept=_NOTED_LINE_BYTES + 12 * max(missing, 0))
        is_prose = missing >= len(row) and not any(map(is_number, row))
        if is_prose or (row[0].startswith("#") and not row[0][1:2].isalnum()):
            return [self.delimiter.join(row), *[None] * (self.n_columns - 1)]
        if missing > 0:
            self.short_lines.append(line)
            return [*row, *[""] * missing]
        filled = [cell for cell in row if cell.strip()]
        if len(filled) == self.n_columns and any(cell.strip() for cell in row[self.n_columns :]):
            self.doubled_delimiter_lines.append(line)
            return filled
        if any(cell.strip() for cell in row[self.n_columns :]):
            raise BadInputError(
                f"Line {line} has {len(row)} cells, but the table has {self.n_columns}. "
                f"Put quotes around a cell that holds {self.delimiter!r}, or set 'delimiter'."
            )
        return row[: self.n_columns]


def _read_csv(
    content: Numbers, n_columns: int, delimiter: str, has_quotes: bool, skips_empty_lines: bool = True
) -> pa.Table | None:
    names = [f"f{index}" for index in range(n_columns)]
    batch_bytes = max(2**19, n_columns * _BYTES_PER_COLUMN_OF_A_BATCH)
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=batch_bytes, use_threads=len(content) > batch_bytes),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=skips_empty_lines
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _reshape(cells: pa.Array, n_rows: int, n_columns: int) -> pa.Table:
    """Make a grid of cells that are listed row by row. Threads each gather a run of columns."""
    row_starts, step = np.arange(0, len(cells), n_columns, dtype=np.int32), -(-n_columns // _RUNS_OF_COLUMNS)

    def gather(first: int) -> list[pa.Array]:
        indices = np.arange(first, min(first + step, n_columns), dtype=np.int32)[:, None] + row_starts
        run = cells.take(indices.ravel())
        return [run.slice(start, n_rows) for start in range(0, len(run), n_rows)]

    runs = map_in_threads(gather, range(0, n_columns, step), step * n_rows, _RUNS_OF_COLUMNS)
    return pa.table(list(chain.from_iterable(runs)), [f"f{index}" for index in range(n_columns)])


def _join_blocks(blocks: Iterator[bytes], min_bytes: int) -> Iterator[bytes]:
    """Each column of each block costs some Python, so a wide table needs long blocks."""
    for block in blocks:
        while len(block) < min_bytes and (more := next(blocks, b"")):
            block += more
        yield block


def _do_quotes_wrap_cells(content: Numbers, quotes: Indices, delimiter: str) -> bool:
    """Tell whether quotes open where a cell starts and close where it ends. A doubled one does both."""
    is_edge = np.isin(np.arange(256), list(f'{delimiter}"\r\n'.encode()))
    neighbours = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    return bool(is_edge[content.take(neighbours, mode="clip")].all())


def _find_end_of_closed_rows(content: Numbers, quotes: Indices) -> int:
    """Return the offset just after the last line break that is outside quotes."""
    breaks = np.flatnonzero(content == ord("\n"))
    return int(breaks[np.searchsorted(quotes, breaks) % 2 == 0].max(initial=-1)) + 1
