"""A multipart form as a stream: the part named `file` is passed on, and the others are options."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from kmeansd.schema.errors import BadInputError, BadOptionError, TooLargeError

_MAX_PARTS = 1_000
_MAX_FIELD_BYTES = 2**28  # weights and a matrix of centres can be long
_COPIES_OF_A_FIELD, _BYTES_PER_ITEM = 4, 72  # while a list is parsed, each item is an object


class FormReader:
    def __init__(self, boundary: bytes) -> None:
        self.fields: list[tuple[str, str]] = []
        self._boundary = boundary
        self._header = bytearray()
        self._name = ""
        self._value = bytearray()
        self._field_bytes = 0
        self._unreserved = 0
        self._file_pieces: list[bytes] = []
        self._has_file = False
        self._ended = False

    @classmethod
    def for_content_type(cls, content_type: bytes) -> Self | None:
        if content_type[:19].lower() != b"multipart/form-data":
            return None
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise BadInputError("The multipart Content-Type names no boundary.")
        return cls(boundary)

    def file_of(self, pieces: Iterable[bytes], reserve: Callable[[int], None]) -> Iterator[bytes]:
        """`reserve` is told of the further memory that the options will take, and may refuse."""
        try:
            parser = self._parser()
            for piece in pieces:
                parser.write(piece)
                if self._unreserved:
                    reserve(self._unreserved)
                    self._unreserved = 0
                yield from self._file_pieces
                self._file_pieces.clear()
        except FormParserError:
            raise BadInputError("The multipart form is malformed.") from None
        except UnicodeDecodeError:
            raise BadOptionError("A field of the form is not UTF-8. The data goes in the field 'file'.") from None
        if not self._ended:
            raise BadInputError("The multipart form is cut short.")
        if not self._has_file:
            raise BadInputError("The form has no field 'file'. With curl, send one by -F file=@PATH.")

    def _parser(self) -> MultipartParser:
        return MultipartParser(
            self._boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": self._on_end,
            },
        )

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]  # the name and the value run together

    def _on_header_end(self) -> None:
        if self._header.lower().startswith(b"content-disposition"):
            self._name = parse_options_header(bytes(self._header))[1].get(b"name", b"").decode()
            if self._name == "file" and self._has_file:
                raise BadInputError("The form has more than one 'file'.")
        self._header.clear()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self._file_pieces.append(data[start:end])
            return
        self._value += data[start:end]
        self._field_bytes += end - start
        self._unreserved += _COPIES_OF_A_FIELD * (end - start) + _BYTES_PER_ITEM * data.count(b",", start, end)
        if self._field_bytes > _MAX_FIELD_BYTES:
            raise TooLargeError("The form's options are too long. The data goes in the field 'file'.")

    def _on_part_end(self) -> None:
        if self._name == "file":
            self._has_file = True
        elif len(self.fields) < _MAX_PARTS:
            self.fields.append((self._name, self._value.decode()))
        else:
            raise TooLargeError(f"The form has more than {_MAX_PARTS:,} fields.")
        self._name, self._value = "", bytearray()

    def _on_end(self) -> None:
        self._ended = True
