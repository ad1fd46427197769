"""JSON records, in an array or on lines of their own. They are parsed in pieces, so the GIL is never held for long."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from kmeansd.inputs.body import Buffer
from kmeansd.schema.errors import BadInputError, KmeansdError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

BATCH_ROWS = 512
_PIECE_LENGTH = 2**17
_FIRST_WINDOW, _LONGEST_WORD = 2**11, 16
_MARK_BYTES = 80  # what Python's objects and the parser take for each comma, colon and opening bracket, as measured
_NO_MARKS = bytes(byte for byte in range(256) if byte not in b",:[{")
_LAST_GAP_IN_ARRAY = re.compile(r".*\}(\s*+,\s*+)\{", re.DOTALL)
_LAST_GAP_IN_LINES = re.compile(r".*\}([ \t\r]*+\n\s*+)\{", re.DOTALL)
_SPACE = re.compile(r"\s*")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_DEPTH_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_DIGIT_SHAPES = bytes(ord("0") if byte in b"0123456789" else byte if byte == ord(".") else 32 for byte in range(256))
_LONG_INTEGER = b" " + b"0" * 19  # among those shapes
_decode = json.JSONDecoder().raw_decode


class RecordReader:
    def __init__(self, body: Buffer, start: int, in_array: bool, limits: Limits, control: Control) -> None:
        # One letter beyond Latin-1 widens the whole string.
        highest = int(np.frombuffer(body, np.uint8)[start:].max(initial=0))
        limits.memory.add(
            kept=len(body) * (1 if highest < 0x80 else 2 if highest < 0xC4 else 3 if highest < 0xF0 else 5)
        )
        try:
            self._text = str(memoryview(body)[start:], "utf-8")
        except UnicodeError:
            raise BadInputError("Invalid JSON: it is not UTF-8.") from None
        self._size, self._in_array, self._limits, self._control = len(body), in_array, limits, control
        self._position = self._rows = 0
        self._has_ended = False

    @property
    def end(self) -> int:
        """Where in the body the records that have been read end."""
        return self._size - len(self._text[self._position :].encode())

    def records(self) -> Iterator[Any]:
        last_gap = _LAST_GAP_IN_ARRAY if self._in_array else _LAST_GAP_IN_LINES
        while not self._has_ended:
            self._control.check()
            stop = self._position + _PIECE_LENGTH
            gap = last_gap.match(self._text, self._position, stop)
            if gap and (records := self._at_once(self._text[self._position : gap.start(1)].encode())):
                self._position, self._rows = gap.end(1), self._rows + len(records)
                yield from records
                continue
            while self._position < stop and not self._has_ended:
                yield self._next_record()

    def _at_once(self, piece: bytes) -> list[Any] | None:
        """None for a fault, a cut within a record, and what orjson cannot keep: NaN, and integers past 64 bits."""
        lines = [piece] if self._in_array else list(filter(bytes.strip, piece.split(b"\n")))
        try:
            records: list[Any] = orjson.loads(b"[%b]" % b",".join(lines))
        except orjson.JSONDecodeError:
            return None
        if _LONG_INTEGER in piece.translate(_DIGIT_SHAPES) or not (self._in_array or len(records) == len(lines)):
            return None
        check_nesting(piece, self._limits, len(records))
        self._claim_batch(piece, len(records))
        return records

    def _claim_batch(self, text: bytes, records: int) -> None:
        """For a batch of records like these, which are all Python's objects at once."""
        times = min(BATCH_ROWS / records, (len(self._text) + 1) / len(text))
        self._limits.memory.add(scratch=int(parsed_size(text) * times) if times > 1 else _MARK_BYTES * len(text) // 2)

    def _decode_at(self, start: int) -> tuple[Any, int]:
        """In a window that grows, since a record's length is not known until it has been parsed."""
        length = _FIRST_WINDOW
        while True:
            window = self._text[start : start + length]
            if length > _PIECE_LENGTH:
                self._control.check()
                self._limits.memory.add(scratch=parsed_size(window.encode()))
            try:
                record, end = _decode(window)
            except json.JSONDecodeError as error:
                is_cut = error.pos > length - _LONGEST_WORD or error.msg.startswith("Unterminated string")
                if not is_cut or len(window) < length:
                    raise
                length *= 2
            else:
                return record, start + end

    def _next_record(self) -> Any:
        """NaN, which Python writes, is a blank."""
        start = self._after_space(self._position)
        try:
            record, end = self._decode_at(start)
        except KmeansdError:
            raise
        except RecursionError:
            raise _too_deep(self._limits) from None
        except ValueError as error:
            cause = getattr(error, "msg", "a number is too long").removesuffix(" at")
            raise BadInputError(f"Invalid or truncated JSON in row {self._rows}: {cause}.") from None
        check_nesting(text := self._text[start:end].encode(), self._limits)
        if len(text) > _FIRST_WINDOW:
            self._claim_batch(text, 1)
        mark = self._text[(end := self._after_space(end)) : end + 1]
        self._has_ended = mark == ("]" if self._in_array else "")
        if self._in_array and not self._has_ended and mark != ",":
            raise BadInputError(f"Invalid or truncated JSON after row {self._rows}.")
        self._position, self._rows = end + self._in_array, self._rows + 1
        return record

    def _after_space(self, position: int) -> int:
        return _SPACE.match(self._text, position).end()  # type: ignore[union-attr]


def parsed_size(text: bytes) -> int:
    """About the most memory that parsing it into Python's objects takes."""
    return 2 * len(text) + _MARK_BYTES * len(text.translate(None, _NO_MARKS))


def check_nesting(text: bytes, limits: Limits, values: int = 1) -> None:
    """`text` has that many lists or objects side by side."""
    if text.count(b"[") + text.count(b"{") - (values - 1) > limits.nesting:
        steps = np.frombuffer(_STRING.sub(b"", text).translate(_DEPTH_STEPS), np.int8)
        if steps.cumsum(dtype=np.int32).max(initial=0) > limits.nesting:
            raise _too_deep(limits)


def _too_deep(limits: Limits) -> BadInputError:
    return BadInputError(f"The JSON is nested more than {limits.nesting} levels deep.")
