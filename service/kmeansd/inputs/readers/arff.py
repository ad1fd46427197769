"""Reads ARFF: a header that names the columns, over rows that are parsed as a CSV's are.

SciPy's and liac-arff's readers each refuse files that Weka writes or reads, and neither works block by block.
"""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from kmeansd.inputs.body import CURL_HINT, Buffer, check_columns, check_decompressed, count_line_breaks
from kmeansd.inputs.cells import make_unique_names
from kmeansd.inputs.readers.delimited import BlockParser
from kmeansd.inputs.sniff import dialect
from kmeansd.inputs.source import COLUMN_BYTES, Table
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

_QUOTED = rb"""'(?>[^'\\\n]|\\.)*+'|"(?>[^"\\\n]|\\.)*+\""""
_VALUE = _QUOTED + rb"|[^\s,{}%]++"
_ATTRIBUTE = re.compile(rb"@attribute\s++(%b)\s*+(?:\{\s*+(%b)|(relational))?" % (_VALUE, _VALUE), re.IGNORECASE)
_TOKEN = re.compile(_VALUE + rb"|[{}]|%.*")
_HAS_COMMAS = re.compile(rb"\s*+(?:%b|[^,'\n]*+) *+," % _QUOTED)
_ESCAPE, _ESCAPED = re.compile(rb"\\(.)"), {b"n": b" ", b"r": b" ", b"t": b" "}
_REWRITTEN_BYTES = 2**20
_TOKEN_GROWTH = 40  # from a line to the list of its values


class _Attribute(NamedTuple):
    name: str
    default: bytes  # what a sparse row leaves out: zero, or the first of the values that are declared


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Table:
    encoding, warnings = dialect.choose_encoding(body, options.encoding, control)
    blocks = map(_end_lines_with_feeds, dialect.decode_blocks(body, encoding, limits))
    attributes, header_lines, rest = _read_header(blocks, limits, control)
    parser = BlockParser(",", len(attributes), limits, lines_read=header_lines)
    rows = _rewrite_as_csv(chain([rest], blocks), attributes, header_lines, limits, control)
    grids = list(parser.parse(rows, control))
    if not any(grid.num_rows for grid in grids):
        raise BadInputError("The ARFF file has no rows.")
    headings = [attribute.name for attribute in attributes]
    cells = pa.concat_tables(grids).rename_columns(make_unique_names(headings))
    return Table(cells, headings, ",", ".", (*parser.list_warnings(), *warnings))


def _end_lines_with_feeds(block: bytes) -> bytes:
    return block if b"\n" in block else block.replace(b"\r", b"\n")


def _read_header(blocks: Iterator[bytes], limits: Limits, control: Control) -> tuple[list[_Attribute], int, bytes]:
    """Return the attributes, the number of lines up to "@data", and the rest of that line's block."""
    attributes: list[_Attribute] = []
    n_lines = 0
    for block in blocks:
        file = io.BytesIO(block)
        for line in map(bytes.strip, file):
            control.check()
            n_lines += 1
            if line[:5].lower() == b"@data" and attributes:
                return attributes, n_lines, file.read()
            if found := _ATTRIBUTE.match(line):
                if found[3]:
                    raise UnsupportedFormatError(f"Line {n_lines} has a relational attribute, which is not supported.")
                attributes.append(_Attribute(_unquote(found[1]).decode(), _to_cell(found[2] or b"0")))
                check_columns(len(attributes), limits)
                limits.memory.add(kept=COLUMN_BYTES + 2 * found.end())
    raise BadInputError(f"The ARFF file needs '@attribute' lines, and then a '@data' line. {CURL_HINT}")


def _rewrite_as_csv(
    blocks: Iterator[bytes], attributes: list[_Attribute], line_number: int, limits: Limits, control: Control
) -> Iterator[bytes]:
    """Yield blocks of CSV, line for line. Most need only their quotes changed."""
    defaults, size = [attribute.default for attribute in attributes], 0
    for block in blocks:
        if not any(mark in block for mark in b'"%{\\') and _HAS_COMMAS.match(block):
            line_number += count_line_breaks(block)
            yield block.replace(b"'", b'"')
            continue
        rewritten = bytearray()
        for line in io.BytesIO(block):
            control.check()
            line_number += 1
            limits.memory.add(scratch=_TOKEN_GROWTH * len(line))
            cells = _split_row(line, defaults, line_number)
            check_decompressed(size := size + len(cells) + sum(map(len, cells)), limits)
            rewritten += b",".join(cells) + b"\n"
            if len(rewritten) > _REWRITTEN_BYTES:
                yield bytes(rewritten)
                rewritten.clear()
        yield bytes(rewritten)


def _split_row(line: bytes, defaults: list[bytes], line_number: int) -> list[bytes]:
    """Split a row such as `1, 'a b'`, or a sparse one such as `{0 1, 7 'a b'}`."""
    tokens: list[bytes] = _TOKEN.findall(line)
    if tokens and tokens[-1].startswith(b"%"):
        tokens.pop()
    if b"{" in tokens[1:]:
        raise UnsupportedFormatError(f"Line {line_number} has a weight in braces. Put it in a column, for 'weights'.")
    if tokens[:1] != [b"{"]:
        return list(map(_to_cell, tokens))
    cells, indices, values = defaults.copy(), tokens[1:-1:2], tokens[2:-1:2]
    are_valid = all(index.isdigit() and len(index) < 10 and int(index) < len(cells) for index in indices)
    if tokens[-1] != b"}" or len(indices) != len(values) or not are_valid:
        raise BadInputError(f"Line {line_number} must hold pairs of an index under {len(cells):,} and a value.")
    for index, value in zip(indices, values, strict=True):
        cells[int(index)] = _to_cell(value)
    return cells


def _to_cell(value: bytes) -> bytes:
    return b'"%b"' % _unquote(value).replace(b'"', b'""') if value[0] in b"'\"" else value


def _unquote(value: bytes) -> bytes:
    if value[0] not in b"'\"" or value[0] != value[-1]:
        return value
    return _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[1]), value[1:-1])
