"""Blocks of delimited text to grids of cells. Arrow parses a regular block; one with odd rows is read row by row."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kmeansd.inputs.body import check_expanded
from kmeansd.inputs.columns.cells import as_grid
from kmeansd.inputs.columns.spelling import is_number
from kmeansd.inputs.readers.dialect import is_closed, split_lines, unclosed_quote
from kmeansd.inputs.readers.text import text_memory, with_gaps
from kmeansd.inputs.source import CHUNK_BYTES
from kmeansd.schema.errors import BadInputError, counted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

_LINES_NAMED = 5
_BYTES_PER_COLUMN_OF_A_BATCH = 4096
_LARGEST_BLOCK = 2**24
_MAX_COLUMNS_BY_ARROW = 2000  # its reader reserves the whole block's size for each column
# Measured peaks while a block is parsed, over the size of its cells, on cells of one digit and of two.
_ARROW_GROWTH, _PYTHON_GROWTH = 5, 44
_COPIES_OF_A_BLOCK = 5
_NOTED_LINE_BYTES = 40


@dataclass(slots=True)
class BlockParser:
    delimiter: str
    width: int
    limits: Limits
    lines_read: int
    short_lines: list[int] = field(default_factory=list)
    squeezed_lines: list[int] = field(default_factory=list)
    padding: int = 0

    def parse(self, blocks: Iterator[bytes], control: Control) -> Iterator[pa.Table]:
        unfinished = b""
        for block in _joined(blocks, min(self.width * _BYTES_PER_COLUMN_OF_A_BATCH, _LARGEST_BLOCK)):
            control.check()
            block = unfinished + block
            size = text_memory(block, self.delimiter.encode())
            self.limits.memory.add(
                kept=with_gaps(size) + CHUNK_BYTES * self.width,
                scratch=_ARROW_GROWTH * size + _COPIES_OF_A_BLOCK * len(block),
            )
            grid, unfinished = self._regular(block) or self._irregular(block, size, control)
            yield grid
        if unfinished:
            raise unclosed_quote(self.lines_read + 1)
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

    def _regular(self, block: bytes) -> tuple[pa.Table, bytes] | None:
        """As `_irregular` would read it, or None if Arrow might not."""
        if self.delimiter == " " and any(odd in block for odd in (b"  ", b"\t", b"\n ", b" \n", b" \r")):
            return None
        content = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(content == ord('"')) if b'"' in block else np.empty(0, np.intp)
        is_well_quoted = not len(quotes) or _wrap_whole_cells(content, quotes, self.delimiter)
        if not is_well_quoted and (len(quotes) % 2 or f'{self.delimiter} "'.encode() in block):
            return None
        end = _end_of_closed_rows(content, quotes) if len(quotes) % 2 else len(block)
        parse = self._by_arrow if self.width <= _MAX_COLUMNS_BY_ARROW else self._as_one_column
        if len(block) - end > csv.field_size_limit() or not (grid := parse(content[:end], quotes)):
            return None
        line_feeds = int(np.count_nonzero(content[:end] == ord("\n")))  # quicker than bytes.count
        lines = (line_feeds or block.count(b"\r", 0, end)) + (block[end - 1] not in b"\n\r")
        if not is_well_quoted and grid.num_rows != lines:  # a stray quote may have swallowed rows
            return None
        self.lines_read += lines
        return grid.combine_chunks(), block[end:]  # combining gives back the room that Arrow reserved for each column

    def _by_arrow(self, content: Numbers, quotes: Indices) -> pa.Table | None:
        return _read_csv(content, self.width, self.delimiter, has_quotes=bool(len(quotes)))

    def _as_one_column(self, content: Numbers, quotes: Indices) -> pa.Table | None:
        """For a wide table: each cell is put on a line of its own, and the one column is then dealt out."""
        if not len(content) or (len(quotes) and not _wrap_whole_cells(content, quotes, self.delimiter)):
            return None
        lines = np.append(content, np.frombuffer(b"" if content[-1] == ord("\n") else b"\n", np.uint8))
        ends = np.flatnonzero((lines == ord(self.delimiter)) | (lines == ord("\n")))
        ends = ends[np.searchsorted(quotes, ends) % 2 == 0] if len(quotes) else ends
        cells, row_ends = len(ends), np.flatnonzero(lines[ends] == ord("\n"))
        if not np.array_equal(row_ends, np.arange(self.width - 1, cells, self.width)) or cells % self.width:
            return None
        lines[ends] = ord("\n")
        del ends
        column = _read_csv(lines, 1, self.delimiter, has_quotes=bool(len(quotes)), skips_empty_lines=False)
        if not column or column.num_rows != cells:
            return None
        height = len(row_ends)
        by_column = column[0].combine_chunks().take(np.arange(cells, dtype=np.int32).reshape(height, -1).T.ravel())
        return pa.table({f"f{place}": by_column.slice(place * height, height) for place in range(self.width)})

    def _irregular(self, block: bytes, size: int, control: Control) -> tuple[pa.Table, bytes]:
        """With the lines of a last row whose quote the next block may close."""
        self.limits.memory.add(scratch=_PYTHON_GROWTH * (size - len(block)) + 8 * len(block))
        lines = io.StringIO(block.decode(), newline="").readlines()
        rows: list[Sequence[str | None]] = []
        start, unfinished = 0, ""
        try:
            for row, end in split_lines(lines, self.delimiter):
                control.check()
                may_be_open = end - start > 1 or (end == len(lines) and lines[-1].count('"') % 2)
                if may_be_open and not is_closed(lines[start:end], self.delimiter):
                    if end < len(lines):
                        raise unclosed_quote(self.lines_read + start + 1)
                    unfinished = "".join(lines[start:])
                    break
                if len(row) == self.width:
                    rows.append(row)
                elif any(cell.strip() for cell in row):
                    rows.append(self._fitted(row, self.lines_read + end))
                start = end
        except csv.Error:
            raise unclosed_quote(self.lines_read + start + 1) from None
        self.lines_read += start
        return as_grid(rows, self.width), unfinished.encode()

    def _fitted(self, row: list[str], line: int) -> Sequence[str | None]:
        missing = self.width - len(row)
        self.padding += max(missing, 0)
        check_expanded(8 * self.padding, self.limits)
        self.limits.memory.add(kept=_NOTED_LINE_BYTES + 12 * max(missing, 0))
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


def _read_csv(
    content: Numbers, width: int, delimiter: str, has_quotes: bool, skips_empty_lines: bool = True
) -> pa.Table | None:
    names = [f"f{place}" for place in range(width)]
    batch_bytes = max(2**19, width * _BYTES_PER_COLUMN_OF_A_BATCH)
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


def _joined(blocks: Iterator[bytes], least: int) -> Iterator[bytes]:
    """Each column of each block costs some Python, so a wide table needs long blocks."""
    for block in blocks:
        while len(block) < least and (more := next(blocks, b"")):
            block += more
        yield block


def _wrap_whole_cells(content: Numbers, quotes: Indices, delimiter: str) -> bool:
    """Whether quotes open where a cell starts and close where it ends. A doubled one closes and opens again."""
    is_edge = np.isin(np.arange(256), list(f'{delimiter}"\r\n'.encode()))
    neighbours = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    return bool(is_edge[content.take(neighbours, mode="clip")].all())


def _end_of_closed_rows(content: Numbers, quotes: Indices) -> int:
    """Just after the last line break that is outside quotes."""
    breaks = np.flatnonzero(content == ord("\n"))
    return int(breaks[np.searchsorted(quotes, breaks) % 2 == 0].max(initial=-1)) + 1
