"""Reads JSON: an array of numbers or records, JSON Lines, or an object with `data` beside the options.

Large arrays are parsed in pieces, so that the GIL is never held for long.
"""

import json
import math
import re
import threading
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

import numpy as np
import orjson

from kmeansd.inputs.body import Buffer, align_to_lines, check_columns, iter_slices
from kmeansd.inputs.source import RECORDS_PER_BATCH, Matrix, Source, Table
from kmeansd.schema.errors import BadInputError, KmeansdError, TooLargeError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import NAMES
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_MAX_OBJECT_BYTES = 64 * 2**20  # apart from its rows and weights, which are parsed in pieces
_LINES_BYTES = 2**16
_ROWS_KEY = re.compile(rb'"(data|weights)"\s*:\s*(?=\[)')
_RECORDS = re.compile(rb"\[\s*\{")
_LINES_OF_NUMBERS = re.compile(rb"\[[^\[\]{\n]*+\]\s*+\[")
_NEXT_OBJECT = re.compile(rb"\s*\{")
_END = re.compile(rb"\s*\Z")

_PIECE_BYTES = 256 * 1024
_PIECE_GROWTH = 24  # simdjson's index and tape, and the floats, for numbers of one digit
_HAS_SIMDJSON = find_spec("simdjson") is not None  # It is twice as quick, but has no wheel for Python 3.14.
_SPACE_BYTES = b" \t\r\n"
_NUMBERS_AND_SPACE = b"0123456789+-.eE" + _SPACE_BYTES
_FIRST_ROW = re.compile(rb"\[\s*(\[[^\[\]]*)?")
_TOKEN = re.compile(rb'[\[\],"{}]|[^\[\],"{}\s]{1,2000}')
_NUMBER = re.compile(rb"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
_NOT_NUMBERS = {b'"': "a string", b"{": "an object", b"[": "a list nested too deeply", b",": "missing"} | {
    word: word.decode() for word in (b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity")
}
_local = threading.local()

_PIECE_LENGTH = 2**17
_FIRST_WINDOW, _LONGEST_WORD = 2**11, 16
_PUNCTUATION_BYTES = 80  # measured: Python's objects and the parser, for each comma, colon and opening bracket
_NOT_PUNCTUATION = bytes(byte for byte in range(256) if byte not in b",:[{")
_LAST_BOUNDARY_IN_ARRAY = re.compile(r".*\}(\s*+,\s*+)\{", re.DOTALL)
_LAST_BOUNDARY_IN_LINES = re.compile(r".*\}([ \t\r]*+\n\s*+)\{", re.DOTALL)
_SPACE = re.compile(r"\s*")
_STRING = re.compile(rb'"(?>[^"\\]++|\\.)*+"?')
_DEPTH_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_DIGIT_SHAPES = bytes(ord("0") if byte in b"0123456789" else byte if byte == ord(".") else 32 for byte in range(256))
_LONG_INTEGER = b" " + b"0" * 19  # among those shapes
_decode = json.JSONDecoder().raw_decode


@dataclass(slots=True)
class JsonReader:
    body: Buffer
    limits: Limits
    control: Control

    def read(self, start: int) -> tuple[Source | None, dict[str, Any]]:
        """Return the data, if there is any, and the other fields of an object."""
        body = self.body
        if body[start] == ord("{"):
            line_end = body.find(b"\n", start)
            if line_end > 0 and _NEXT_OBJECT.match(body, line_end) and body[start:line_end].rstrip().endswith(b"}"):
                return self._read_record_table(start, in_array=False)[0], {}
            return self._read_object(start)
        if _LINES_OF_NUMBERS.match(body, start):
            return JsonReader(self._join_lines_as_array(), self.limits, self.control).read(0)
        source, end = self._read_array(start)
        if not _END.match(body, end):
            raise BadInputError(f"Invalid JSON: there is more after the array, at byte {end:,}.")
        return source, {}

    def _join_lines_as_array(self) -> bytearray:
        self.limits.memory.add(kept=len(self.body) * 9 // 8)  # A bytearray grows by an eighth.
        array = bytearray(b"[")
        for number, block in enumerate(align_to_lines(iter_slices(self.body, _LINES_BYTES), self.limits)):
            self.control.check()
            lines = (block if number else block.removeprefix(BOM_UTF8)).splitlines()
            if rows := b",".join([line for line in lines if line.strip()]):
                array += rows + b","
        array[-1:] = b"]"
        return array

    def _read_array(self, start: int) -> tuple[Source, int]:
        if _RECORDS.match(self.body, start):
            return self._read_record_table(start + 1, in_array=True)
        values, end = read_numbers(self.body, start, "data", self.limits, self.control)
        return Matrix(values if values.ndim == 2 else values[:, None]), end

    def _read_object(self, start: int) -> tuple[Source | None, dict[str, Any]]:
        """The two arrays that can be large are read apart, and a 0 takes their place in the rest."""
        body, position, rest = self.body, start, b""
        arrays: dict[str, Any] = {}
        while key := _ROWS_KEY.search(body, position, position + _MAX_OBJECT_BYTES):
            name, before = key[1].decode(), b"".join((rest, body[position : key.end()], b"0"))
            self.limits.memory.add(scratch=_estimate_parsed_bytes(before))
            if name in arrays or not _is_json(before + b"}"):
                break  # The key is within another value.
            rest = before
            if name == "data":
                arrays[name], position = self._read_array(key.end())
            else:
                arrays[name], position = read_numbers(body, key.end(), name, self.limits, self.control)
        if len(rest) + len(body) - position > _MAX_OBJECT_BYTES:
            raise TooLargeError(
                f"Beside a list of rows, an object may hold {_MAX_OBJECT_BYTES:,} bytes. Send 'data' as rows."
            )
        self.limits.memory.add(scratch=3 * (len(body) - position))
        rest += body[position:]
        self.limits.memory.add(kept=_estimate_parsed_bytes(rest))
        _check_nesting(rest, self.limits)
        try:
            fields: dict[str, Any] = orjson.loads(rest) | arrays
        except orjson.JSONDecodeError as error:
            offset = error.pos + start if not arrays else error.pos + len(body) - len(rest)
            raise BadInputError(f"Invalid JSON near byte {offset:,}: {error.msg}.") from None
        return self._split_data_from_options(fields)

    def _split_data_from_options(self, fields: dict[str, Any]) -> tuple[Source | None, dict[str, Any]]:
        data = fields.pop("data", None)
        if data is None or isinstance(data, Source):
            are_containers = all(isinstance(each, list | dict) for each in fields.values())
            is_columns = fields and fields.keys().isdisjoint(NAMES) and are_containers
            if data or not is_columns:
                return data, fields
            data, fields = fields, {}
        if isinstance(data, list):
            return JsonReader(orjson.dumps(data), self.limits, self.control).read(0)[0], fields
        if not isinstance(data, dict):
            raise BadInputError("'data' must be a list of numbers, rows or records, or an object of columns.")
        from kmeansd.inputs.readers.records import read_mapping

        return read_mapping(data, self.limits, self.control), fields

    def _read_record_table(self, start: int, in_array: bool) -> tuple[Table, int]:
        from kmeansd.inputs.readers.records import read_records

        reader = _RecordReader(self.body, start, in_array, self.limits, self.control)
        return read_records(reader.iter_records(), self.limits, self.control), reader.end


def _is_json(text: bytes) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True


def read_numbers(body: Buffer, start: int, name: str, limits: Limits, control: Control) -> tuple[Floats, int]:
    """Return the flat or nested array whose bracket is at `start`, and the offset where it ends."""
    opening = _FIRST_ROW.match(body, start)
    limits.memory.add(scratch=opening.end() - start if opening else 0)
    first_row = opening and opening[1]
    n_columns = first_row.count(b",") + 1 if first_row else None
    check_columns(n_columns or 1, limits)
    values, position, rows = bytearray(), start + 1, 0
    while True:
        end, is_last = _find_piece_end(body, position, nested=n_columns is not None)
        limits.memory.add(scratch=_PIECE_GROWTH * (end - position))
        numbers = _parse_numbers(b"".join((b"[", body[position:end], b"]")), n_columns)
        if numbers is None:
            _raise_first_fault(body, position, name, rows, n_columns)
        if is_last and not rows:
            break
        limits.memory.add(kept=numbers.nbytes * 9 // 8)  # A bytearray grows by an eighth.
        values += numbers.data
        if is_last:
            numbers = np.frombuffer(values)
            break
        position, rows = end + 1, rows + len(numbers) // (n_columns or 1)
        control.check()
        time.sleep(0)  # This hands the GIL to the event loop.
    return (numbers.reshape(-1, n_columns) if n_columns else numbers), end + 1


def _find_piece_end(body: Buffer, start: int, nested: bool) -> tuple[int, bool]:
    """Find a comma between rows about a piece further on, or else the closing bracket, and tell which."""
    end = body.find(b"]" if nested else b",", start + _PIECE_BYTES)
    if nested and end >= 0:
        end = body.find(b",", end)
    stop, is_last = (len(body), True) if end < 0 else (end, False)
    for outside in (b'"', b"}"):
        if (found := body.find(outside, start, stop)) >= 0:
            stop, is_last = found, True
    if not is_last and bytes(body[max(start, stop - 256) : stop]).translate(None, b" \t\r\n").endswith(
        b"]]" if nested else b"]"
    ):
        is_last = True
    return (max(start, body.rfind(b"]", start, stop)), True) if is_last else (stop, False)


def _parse_numbers(piece: bytes, n_columns: int | None) -> Floats | None:
    """Return None unless each row has `n_columns`. The parsers flatten nesting, so punctuation is checked first."""
    punctuation = piece.translate(None, _NUMBERS_AND_SPACE)
    row = b"[" + b"," * (n_columns - 1) + b"]" if n_columns else b""
    rows = (len(punctuation) - 1) // (len(row) + 1)
    if punctuation != b"[" + (row + b",") * (rows - 1) + row + b"]":
        return None
    try:
        numbers = _parse_with_simdjson(piece) if _HAS_SIMDJSON else _parse_with_orjson(piece)
    except ValueError:
        return None
    return numbers if len(numbers) == rows * (n_columns or 1) else None


def _parse_with_simdjson(piece: bytes) -> Floats:
    if not hasattr(_local, "parser"):
        _local.parser = import_module("simdjson").Parser()
    try:
        return np.frombuffer(_local.parser.parse(piece).as_buffer(of_type="d"))
    except (RuntimeError, ValueError):  # An integer beyond 64 bits raises either.
        return _parse_with_orjson(piece)


def _parse_with_orjson(piece: bytes) -> Floats:
    """Parse all the rows as one list, which for short rows takes a third of the time of a list for each."""
    rows = piece[1:-1].translate(None, _SPACE_BYTES)
    if b"[" in rows and (rows[0], rows.count(b"],["), rows[-1]) != (ord("["), rows.count(b"[") - 1, ord("]")):
        raise ValueError("A number lies between the rows.")
    numbers = orjson.loads(b"[%b]" % piece.translate(None, b"[]"))
    return np.fromiter(numbers, np.float64, len(numbers))


def _raise_first_fault(body: Buffer, start: int, name: str, row: int, n_columns: int | None) -> NoReturn:
    tokens = (match[0] for match in _TOKEN.finditer(body, start))

    def take_token() -> bytes:
        token = next(tokens, None)
        if token is None:
            raise BadInputError(f"The JSON is truncated: it ends inside '{name}', at row {row}.")
        return bytes(token)

    while True:
        token = take_token()
        if token == b"]" and row == 0:
            raise BadInputError(f"'{name}' has no rows.")
        if n_columns is None:
            _check_number(token, f"Row {row} of '{name}'")
        elif token != b"[":
            raise BadInputError(f"Row {row} of '{name}' is not a list, as row 0 is.")
        else:
            length = 0
            while token != b"]":
                token = take_token()
                if token == b"]" and not length:
                    raise BadInputError(f"Row {row} of '{name}' is empty.")
                _check_number(token, f"Row {row}, column {length} of '{name}'")
                length += 1
                if (token := take_token()) not in (b",", b"]"):
                    raise BadInputError(f"Invalid JSON after row {row}, column {length - 1} of '{name}'.")
            if length != n_columns:
                raise BadInputError(f"Row {row} of '{name}' has length {length}, but row 0 has length {n_columns}.")
        if take_token() != b",":
            raise BadInputError(f"Invalid JSON after row {row} of '{name}'.")
        row += 1


def _check_number(token: bytes, where: str) -> None:
    if not _NUMBER.fullmatch(token):
        raise BadInputError(f"{where} is {_NOT_NUMBERS.get(token, 'not valid JSON')}; it must be a finite number.")
    if math.isinf(float(token)):
        raise BadInputError(f"{where} is too large for a 64-bit float; it must be a finite number.")


class _RecordReader:
    """Parses records that are in an array or on lines of their own."""

    def __init__(self, body: Buffer, start: int, in_array: bool, limits: Limits, control: Control) -> None:
        # One letter beyond Latin-1 widens the whole string.
        highest = int(np.frombuffer(body, np.uint8)[start:].max(initial=0))
        growth = 1 if highest < 0x80 else 2 if highest < 0xC4 else 3 if highest < 0xF0 else 5
        limits.memory.add(kept=growth * len(body))
        try:
            self._text = str(memoryview(body)[start:], "utf-8")
        except UnicodeError:
            raise BadInputError("Invalid JSON: it is not UTF-8.") from None
        self._size, self._in_array, self._limits, self._control = len(body), in_array, limits, control
        self._position = self._rows = 0
        self._has_ended = False

    @property
    def end(self) -> int:
        """The offset in the body at which the records that have been read end."""
        return self._size - len(self._text[self._position :].encode())

    def iter_records(self) -> Iterator[Any]:
        last_boundary = _LAST_BOUNDARY_IN_ARRAY if self._in_array else _LAST_BOUNDARY_IN_LINES
        while not self._has_ended:
            self._control.check()
            stop = self._position + _PIECE_LENGTH
            boundary = last_boundary.match(self._text, self._position, stop)
            if boundary and (records := self._parse_piece(self._text[self._position : boundary.start(1)].encode())):
                self._position, self._rows = boundary.end(1), self._rows + len(records)
                yield from records
                continue
            while self._position < stop and not self._has_ended:
                yield self._read_next_record()

    def _parse_piece(self, piece: bytes) -> list[Any] | None:
        """Return None for a fault, a cut within a record, or what orjson cannot keep: NaN and huge integers."""
        lines = [piece] if self._in_array else list(filter(bytes.strip, piece.split(b"\n")))
        try:
            records: list[Any] = orjson.loads(b"[%b]" % b",".join(lines))
        except orjson.JSONDecodeError:
            return None
        if _LONG_INTEGER in piece.translate(_DIGIT_SHAPES) or not (self._in_array or len(records) == len(lines)):
            return None
        _check_nesting(piece, self._limits, len(records))
        self._claim_batch(piece, len(records))
        return records

    def _claim_batch(self, text: bytes, records: int) -> None:
        """Claim memory for a batch of records like these, which are all Python objects at once."""
        times = min(RECORDS_PER_BATCH / records, (len(self._text) + 1) / len(text))
        size = int(_estimate_parsed_bytes(text) * times) if times > 1 else _PUNCTUATION_BYTES * len(text) // 2
        self._limits.memory.add(scratch=size)

    def _decode_at(self, start: int) -> tuple[Any, int]:
        """Decode in a window that grows, since a record's length is not known until it has been parsed."""
        length = _FIRST_WINDOW
        while True:
            window = self._text[start : start + length]
            if length > _PIECE_LENGTH:
                self._control.check()
                self._limits.memory.add(scratch=_estimate_parsed_bytes(window.encode()))
            try:
                record, end = _decode(window)
            except json.JSONDecodeError as error:
                is_cut = error.pos > length - _LONGEST_WORD or error.msg.startswith("Unterminated string")
                if not is_cut or len(window) < length:
                    raise
                length *= 2
            else:
                return record, start + end

    def _read_next_record(self) -> Any:
        """Parse one record with the standard library, which accepts the NaN that Python writes."""
        start = self._skip_space(self._position)
        try:
            record, end = self._decode_at(start)
        except KmeansdError:
            raise
        except RecursionError:
            raise _build_nesting_error(self._limits) from None
        except ValueError as error:
            cause = getattr(error, "msg", "a number is too long").removesuffix(" at")
            raise BadInputError(f"Invalid or truncated JSON in row {self._rows}: {cause}.") from None
        _check_nesting(text := self._text[start:end].encode(), self._limits)
        if len(text) > _FIRST_WINDOW:
            self._claim_batch(text, 1)
        mark = self._text[(end := self._skip_space(end)) : end + 1]
        self._has_ended = mark == ("]" if self._in_array else "")
        if self._in_array and not self._has_ended and mark != ",":
            raise BadInputError(f"Invalid or truncated JSON after row {self._rows}.")
        self._position, self._rows = end + self._in_array, self._rows + 1
        return record

    def _skip_space(self, position: int) -> int:
        return _SPACE.match(self._text, position).end()  # type: ignore[union-attr]


def _estimate_parsed_bytes(text: bytes) -> int:
    """Estimate the most memory that parsing the text into Python objects takes."""
    return 2 * len(text) + _PUNCTUATION_BYTES * len(text.translate(None, _NOT_PUNCTUATION))


def _check_nesting(text: bytes, limits: Limits, values: int = 1) -> None:
    """Refuse deep nesting. `text` has `values` lists or objects side by side."""
    if text.count(b"[") + text.count(b"{") - (values - 1) > limits.nesting:
        steps = np.frombuffer(_STRING.sub(b"", text).translate(_DEPTH_STEPS), np.int8)
        if steps.cumsum(dtype=np.int32).max(initial=0) > limits.nesting:
            raise _build_nesting_error(limits)


def _build_nesting_error(limits: Limits) -> BadInputError:
    return BadInputError(f"The JSON is nested more than {limits.nesting} levels deep.")
