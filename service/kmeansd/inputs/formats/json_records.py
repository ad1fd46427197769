"""JSON records, in an array or on lines of their own. They are parsed in pieces, so the GIL is never held for long."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from kmeansd.errors import BadInputError
from kmeansd.inputs.body import Buffer
from kmeansd.limits import Limits
from kmeansd_kernels.watch import Watch

_PIECE_LENGTH = 2**17
_LAST_GAP_IN_ARRAY = re.compile(r".*\}(\s*+,\s*+)\{", re.DOTALL)
_LAST_GAP_IN_LINES = re.compile(r".*\}([ \t\r]*+\n\s*+)\{", re.DOTALL)
_SPACE = re.compile(r"\s*")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_DEPTH_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))
_DIGIT_SHAPES = bytes(ord("0") if byte in b"0123456789" else byte if byte == ord(".") else 32 for byte in range(256))
_LONG_INTEGER = b" " + b"0" * 19  # among those shapes
_decode = json.JSONDecoder().raw_decode


class RecordReader:
    def __init__(self, body: Buffer, start: int, in_array: bool, limits: Limits, watch: Watch) -> None:
        try:
            self._text = str(memoryview(body)[start:], "utf-8")
        except UnicodeError:
            raise BadInputError("Invalid JSON: it is not UTF-8.") from None
        self._size, self._in_array, self._limits, self._watch = len(body), in_array, limits, watch
        self._position = self._rows = 0
        self._has_ended = False

    @property
    def end(self) -> int:
        """Where in the body the records that have been read end."""
        return self._size - len(self._text[self._position :].encode())

    def records(self) -> Iterator[Any]:
        last_gap = _LAST_GAP_IN_ARRAY if self._in_array else _LAST_GAP_IN_LINES
        while not self._has_ended:
            self._watch.check()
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
        return records

    def _next_record(self) -> Any:
        """NaN, which Python writes, is a blank."""
        start = self._after_space(self._position)
        try:
            record, end = _decode(self._text, start)
        except RecursionError:
            raise _too_deep(self._limits) from None
        except ValueError as error:
            cause = getattr(error, "msg", "a number is too long").removesuffix(" at")
            raise BadInputError(f"Invalid or truncated JSON in row {self._rows}: {cause}.") from None
        check_nesting(self._text[start:end].encode(), self._limits)
        mark = self._text[(end := self._after_space(end)) : end + 1]
        self._has_ended = mark == ("]" if self._in_array else "")
        if self._in_array and not self._has_ended and mark != ",":
            raise BadInputError(f"Invalid or truncated JSON after row {self._rows}.")
        self._position, self._rows = end + self._in_array, self._rows + 1
        return record

    def _after_space(self, position: int) -> int:
        return _SPACE.match(self._text, position).end()  # type: ignore[union-attr]


def check_nesting(text: bytes, limits: Limits, values: int = 1) -> None:
    """`text` has that many lists or objects side by side."""
    if text.count(b"[") + text.count(b"{") - (values - 1) > limits.nesting:
        steps = np.frombuffer(_STRING.sub(b"", text).translate(_DEPTH_STEPS), np.int8)
        if steps.cumsum(dtype=np.int32).max(initial=0) > limits.nesting:
            raise _too_deep(limits)


def _too_deep(limits: Limits) -> BadInputError:
    return BadInputError(f"The JSON is nested more than {limits.nesting} levels deep.")
