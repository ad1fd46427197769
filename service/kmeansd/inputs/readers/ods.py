"""Reads ODS. A few bytes of its XML can repeat a cell a billion times, so it is first measured as if written out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kmeansd.inputs.body import Buffer, check_decompressed
from kmeansd.inputs.readers.workbook import BYTES_PER_CELL, read_sheet
from kmeansd.inputs.source import Table
from kmeansd.inputs.zipped import iter_member, open_archive
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

# calamine knows these names only under their usual prefixes.
_ROW, _SHEET_END = b"<table:table-row", b"</table:table>"
_COUNT = rb"""\s*+=\s*+["']\+?(\d{1,20})"""
_ROW_REPEATS = re.compile(rb"rows-repeated" + _COUNT)
_CELL_REPEATS = re.compile(rb"columns-repeated" + _COUNT)
_SPACES = re.compile(rb"text:c" + _COUNT)
_COUNT_MARKS = (b"-repeated", b"text:c")
_FILLED_MARKS = (b":value", b"-value", b":formula")
_MARKUP_PER_CELL = 40  # at least, in a filled one
_BYTES_PER_HELD_CELL = 2 * (BYTES_PER_CELL + 24)  # its value and formula, as parsed and in the rectangle


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    """calamine holds every sheet at once."""
    with open_archive(body, limits, "ODS") as archive:
        sheets = [_Extent()]
        for xml in _align_to_rows(iter_member(archive, "content.xml", control), limits):
            for index, part in enumerate(xml.split(_SHEET_END)):
                sheets += [_Extent()] if index else []
                sheets[-1].add_rows(part)
    cells, texts = sum(sheet.height * sheet.width for sheet in sheets), sum(sheet.text_bytes for sheet in sheets)
    check_decompressed(BYTES_PER_CELL * cells + texts, limits)
    limits.memory.add(kept=_BYTES_PER_HELD_CELL * cells + texts)
    return read_sheet(body, options, limits, control)


def _align_to_rows(blocks: Iterator[bytes], limits: Limits) -> Iterator[bytes]:
    pending: list[bytes] = []
    for block in blocks:
        limits.memory.add(scratch=4 * (sum(map(len, pending)) + len(block)))
        if (start := block.rfind(_ROW)) >= 0:
            yield b"".join([*pending, block[:start]])
            pending, block = [], block[start:]
        pending.append(block)
    yield b"".join(pending)


@dataclass(slots=True)
class _Extent:
    """A sheet up to its last filled row and column. Spreadsheets write a million empty ones beyond those."""

    rows_seen: int = 0
    height: int = 0
    width: int = 0
    text_bytes: int = 0

    def add_rows(self, xml: bytes) -> None:
        """Rows with no counts in them are measured together, if the last is filled."""
        rows = xml.split(_ROW)[1:]
        if not rows:
            return
        if _FILLED_MARKS[0] not in rows[-1] or any(xml.find(mark, xml.find(_ROW)) >= 0 for mark in _COUNT_MARKS):
            for row in rows:
                self._add_row(row)
        else:
            widths = [row.count(b"<table:") for row in rows]
            self.height = self.rows_seen = self.rows_seen + len(rows)
            self.width = max(self.width, *widths)
            self.text_bytes += max(len(xml) - _MARKUP_PER_CELL * sum(widths), 0)

    def _add_row(self, row: bytes) -> None:
        repeats = int(found[1]) if (found := _ROW_REPEATS.search(row, 0, max(row.find(b"<"), 0))) else 1
        self.rows_seen += repeats
        last_filled = -1
        for mark in _FILLED_MARKS:
            last_filled = max(last_filled, row.rfind(mark, last_filled + 1))
        if last_filled < 0:
            return
        end = _find_next_cell(row, last_filled)
        width = row.count(b"<table:", 0, end)
        size = _measure_text(row[:end], width)
        for found in _CELL_REPEATS.finditer(row, 0, end):
            copies = max(int(found[1]) - 1, 0)
            width += copies
            size += copies * _measure_text(row[found.end() : _find_next_cell(row, found.end())], 0)
        self.height, self.width = self.rows_seen, max(self.width, width)
        self.text_bytes += repeats * size


def _find_next_cell(row: bytes, start: int) -> int:
    return found if (found := row.find(b"<table:", start)) >= 0 else len(row)


def _measure_text(xml: bytes, n_cells: int) -> int:
    """Bound the text in some cells, where a run of spaces is written as a count."""
    return max(len(xml) - _MARKUP_PER_CELL * n_cells, 0) + sum(map(int, _SPACES.findall(xml)))
