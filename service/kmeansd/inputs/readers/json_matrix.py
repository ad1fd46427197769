"""A JSON array of numbers, flat or nested, parsed in pieces so that the GIL is never held for long."""

import math
import re
import threading
import time
from typing import NoReturn

import numpy as np
import orjson
import simdjson

from kmeansd.inputs.body import Buffer, check_width
from kmeansd.schema.errors import BadInputError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_PIECE_BYTES = 256 * 1024
_PIECE_GROWTH = 24  # simdjson's index and tape, and the floats, for numbers of one digit
_NUMBERS_AND_SPACE = b"0123456789+-.eE \t\r\n"
_FIRST_ROW = re.compile(rb"\[\s*(\[[^\[\]]*)?")
_TOKEN = re.compile(rb'[\[\],"{}]|[^\[\],"{}\s]{1,2000}')
_NUMBER = re.compile(rb"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
_NOT_NUMBERS = {b'"': "a string", b"{": "an object", b"[": "a list nested too deeply", b",": "missing"} | {
    word: word.decode() for word in (b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity")
}
_local = threading.local()


def read_numbers(body: Buffer, start: int, name: str, limits: Limits, control: Control) -> tuple[Floats, int]:
    """The array whose bracket is at `start`, and where it ends."""
    opening = _FIRST_ROW.match(body, start)
    limits.memory.add(scratch=opening.end() - start if opening else 0)
    first_row = opening and opening[1]
    width = first_row.count(b",") + 1 if first_row else None
    check_width(width or 1, limits)
    values, position, rows = bytearray(), start + 1, 0
    while True:
        end, is_last = _piece_end(body, position, nested=width is not None)
        limits.memory.add(scratch=_PIECE_GROWTH * (end - position))
        numbers = _parse(b"".join((b"[", body[position:end], b"]")), width)
        if numbers is None:
            _raise_first_fault(body, position, name, rows, width)
        if is_last and not rows:
            break
        limits.memory.add(kept=numbers.nbytes * 9 // 8)  # a bytearray grows by an eighth
        values += numbers.data
        if is_last:
            numbers = np.frombuffer(values)
            break
        position, rows = end + 1, rows + len(numbers) // (width or 1)
        control.check()
        time.sleep(0)  # hands the GIL to the event loop
    return (numbers.reshape(-1, width) if width else numbers), end + 1


def _piece_end(body: Buffer, start: int, nested: bool) -> tuple[int, bool]:
    """The comma between two rows, about a piece further on, or else the array's closing bracket."""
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


def _parse(piece: bytes, width: int | None) -> Floats | None:
    """None unless it is rows of that width. simdjson flattens any nesting, so the punctuation is compared first."""
    punctuation = piece.translate(None, _NUMBERS_AND_SPACE)
    row = b"[" + b"," * (width - 1) + b"]" if width else b""
    rows = (len(punctuation) - 1) // (len(row) + 1)
    if punctuation != b"[" + (row + b",") * (rows - 1) + row + b"]":
        return None
    if not hasattr(_local, "parser"):
        _local.parser = simdjson.Parser()
    try:
        try:
            numbers = np.frombuffer(_local.parser.parse(piece).as_buffer(of_type="d"))
        except (RuntimeError, ValueError):  # either, for an integer beyond 64 bits
            numbers = np.array(orjson.loads(piece), np.float64).ravel()
    except ValueError:
        return None
    return numbers if len(numbers) == rows * (width or 1) else None


def _raise_first_fault(body: Buffer, start: int, name: str, row: int, width: int | None) -> NoReturn:
    tokens = (match[0] for match in _TOKEN.finditer(body, start))

    def take() -> bytes:
        token = next(tokens, None)
        if token is None:
            raise BadInputError(f"The JSON is truncated: it ends inside '{name}', at row {row}.")
        return bytes(token)

    while True:
        token = take()
        if token == b"]" and row == 0:
            raise BadInputError(f"'{name}' has no rows.")
        if width is None:
            _check_number(token, f"Row {row} of '{name}'")
        elif token != b"[":
            raise BadInputError(f"Row {row} of '{name}' is not a list, as row 0 is.")
        else:
            length = 0
            while token != b"]":
                token = take()
                if token == b"]" and not length:
                    raise BadInputError(f"Row {row} of '{name}' is empty.")
                _check_number(token, f"Row {row}, column {length} of '{name}'")
                length += 1
                if (token := take()) not in (b",", b"]"):
                    raise BadInputError(f"Invalid JSON after row {row}, column {length - 1} of '{name}'.")
            if length != width:
                raise BadInputError(f"Row {row} of '{name}' has length {length}, but row 0 has length {width}.")
        if take() != b",":
            raise BadInputError(f"Invalid JSON after row {row} of '{name}'.")
        row += 1


def _check_number(token: bytes, place: str) -> None:
    if not _NUMBER.fullmatch(token):
        raise BadInputError(f"{place} is {_NOT_NUMBERS.get(token, 'not valid JSON')}; it must be a finite number.")
    if math.isinf(float(token)):
        raise BadInputError(f"{place} is too large for a 64-bit float; it must be a finite number.")
