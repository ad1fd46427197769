"""Bytes to UTF-8 text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import filterfalse

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs.body import SUPPORTED, Buffer, slices

# A table has too few words to tell more single-byte encodings apart.
_LIKELY_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "cp1251", "cp932", "gb18030", "cp949")
_BLOCK_BYTES = 2**22
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def encoding_of(body: Buffer) -> str:
    """As chardet finds it from the first line that is not ASCII."""
    lines = (line for block in slices(body, _BLOCK_BYTES) if not block.isascii() for line in block.splitlines())
    for line in filterfalse(bytes.isascii, lines):
        import chardet

        return chardet.detect(line, include_encodings=_LIKELY_ENCODINGS, compat_names=False)["encoding"] or "utf-8"
    return "utf-8"


def utf8_blocks(body: Buffer, encoding: str) -> Iterator[bytes]:
    unfinished: list[str] = []
    try:
        for number, text in enumerate(codecs.iterdecode(slices(body, _BLOCK_BYTES), encoding)):
            if number == 0:
                text = text.removeprefix("\ufeff")
                _refuse_binary(text[:1024].encode())
            end = text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1
            if end and len(body) > _BLOCK_BYTES:
                yield "".join([*unfinished, text[:end]]).encode()
                unfinished, text = [], text[end:]
            unfinished.append(text)
        if last := "".join(unfinished):
            yield last.encode()
    except UnicodeError:
        _refuse_binary(body[:1024])
        raise BadInputError(f"The file is not valid {encoding} text. Name its encoding with 'encoding'.") from None


def _refuse_binary(head: bytes | bytearray) -> None:
    if len(_CONTROL.findall(head)) > max(2, len(head) // 25):
        raise UnsupportedFormatError(
            f"The data is in no supported format: {SUPPORTED}. If it is text, name its encoding with 'encoding'."
        )
