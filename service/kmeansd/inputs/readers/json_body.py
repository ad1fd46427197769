"""JSON bodies: an array, JSON Lines, or an object with `data` beside the options."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from typing import Any

import orjson

from kmeansd.inputs.body import Buffer, slices
from kmeansd.inputs.readers.json_matrix import read_numbers
from kmeansd.inputs.readers.json_records import RecordReader, check_nesting, parsed_size
from kmeansd.inputs.readers.text import in_whole_lines
from kmeansd.inputs.source import Matrix, Source, Table
from kmeansd.schema.errors import BadInputError, TooLargeError
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import NAMES
from kmeansd_kernels.control import Control

_LARGEST_WHOLE = 64 * 2**20  # bytes of an object, other than its rows and weights, which are parsed in one go
_LINES_BYTES = 2**16
_ROWS_KEY = re.compile(rb'"(data|weights)"\s*:\s*(?=\[)')
_RECORDS = re.compile(rb"\[\s*\{")
_LINES_OF_NUMBERS = re.compile(rb"\[[^\[\]{\n]*+\]\s*+\[")
_NEXT_OBJECT = re.compile(rb"\s*\{")
_END = re.compile(rb"\s*\Z")


@dataclass(slots=True)
class JsonReader:
    body: Buffer
    limits: Limits
    control: Control

    def read(self, start: int) -> tuple[Source | None, dict[str, Any]]:
        """The data, if there is any, and the other fields of an object."""
        body = self.body
        if body[start] == ord("{"):
            line_end = body.find(b"\n", start)
            if line_end > 0 and _NEXT_OBJECT.match(body, line_end) and body[start:line_end].rstrip().endswith(b"}"):
                return self._records(start, in_array=False)[0], {}
            return self._object(start)
        if _LINES_OF_NUMBERS.match(body, start):
            return JsonReader(self._lines_as_array(), self.limits, self.control).read(0)
        source, end = self._array(start)
        if not _END.match(body, end):
            raise BadInputError(f"Invalid JSON: there is more after the array, at byte {end:,}.")
        return source, {}

    def _lines_as_array(self) -> bytearray:
        self.limits.memory.add(kept=len(self.body) * 9 // 8)  # a bytearray grows by an eighth
        array = bytearray(b"[")
        for number, block in enumerate(in_whole_lines(slices(self.body, _LINES_BYTES), self.limits)):
            self.control.check()
            lines = (block if number else block.removeprefix(BOM_UTF8)).splitlines()
            if rows := b",".join([line for line in lines if line.strip()]):
                array += rows + b","
        array[-1:] = b"]"
        return array

    def _array(self, start: int) -> tuple[Source, int]:
        if _RECORDS.match(self.body, start):
            return self._records(start + 1, in_array=True)
        values, end = read_numbers(self.body, start, "data", self.limits, self.control)
        return Matrix(values if values.ndim == 2 else values[:, None]), end

    def _object(self, start: int) -> tuple[Source | None, dict[str, Any]]:
        """The two arrays that can be large are read apart, and a 0 takes their place in the rest."""
        body, position, rest = self.body, start, b""
        arrays: dict[str, Any] = {}
        while key := _ROWS_KEY.search(body, position, position + _LARGEST_WHOLE):
            name, before = key[1].decode(), b"".join((rest, body[position : key.end()], b"0"))
            self.limits.memory.add(scratch=parsed_size(before))
            if name in arrays or not _is_json(before + b"}"):
                break  # the key is within another value
            rest = before
            if name == "data":
                arrays[name], position = self._array(key.end())
            else:
                arrays[name], position = read_numbers(body, key.end(), name, self.limits, self.control)
        if len(rest) + len(body) - position > _LARGEST_WHOLE:
            raise TooLargeError(
                f"Beside a list of rows, an object may hold {_LARGEST_WHOLE:,} bytes. Send 'data' as rows."
            )
        self.limits.memory.add(scratch=3 * (len(body) - position))
        rest += body[position:]
        self.limits.memory.add(kept=parsed_size(rest))
        check_nesting(rest, self.limits)
        try:
            fields: dict[str, Any] = orjson.loads(rest) | arrays
        except orjson.JSONDecodeError as error:
            place = error.pos + start if not arrays else error.pos + len(body) - len(rest)
            raise BadInputError(f"Invalid JSON near byte {place:,}: {error.msg}.") from None
        return self._data_of(fields)

    def _data_of(self, fields: dict[str, Any]) -> tuple[Source | None, dict[str, Any]]:
        data = fields.pop("data", None)
        if data is None or isinstance(data, Source):
            is_columns = (
                fields
                and fields.keys().isdisjoint(NAMES)
                and all(isinstance(each, list | dict) for each in fields.values())
            )
            if data or not is_columns:
                return data, fields
            data, fields = fields, {}
        if isinstance(data, list):
            return JsonReader(orjson.dumps(data), self.limits, self.control).read(0)[0], fields
        if not isinstance(data, dict):
            raise BadInputError("'data' must be a list of numbers, rows or records, or an object of columns.")
        from kmeansd.inputs.readers.records import from_object

        return from_object(data, self.limits, self.control), fields

    def _records(self, start: int, in_array: bool) -> tuple[Table, int]:
        from kmeansd.inputs.readers.records import from_records

        reader = RecordReader(self.body, start, in_array, self.limits, self.control)
        return from_records(reader.records(), self.limits, self.control), reader.end


def _is_json(text: bytes) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True
