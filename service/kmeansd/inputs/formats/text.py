"""Bytes to UTF-8 text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import filterfalse

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs.body import SUPPORTED, Buffer, slices

# A table has too few words to tell more encodings apart: with cp1250 here, many a Western file is taken for it.
_LIKELY_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp932", "gb18030", "cp949"]
_LIKELY_ENCODINGS += ["cp1251", "cp1252", "cp1253", "cp1254"]
_BLOCK_BYTES = 2**22
_HEAD_BYTES = 1024
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def encoding_of(body: Buffer) -> str:
    """As chardet finds it from the first line that is not ASCII."""
    lines = (line for block in slices(body, _BLOCK_BYTES) if not block.isascii() for line in block.splitlines())
    for line in filterfalse(bytes.isascii, lines):
        import chardet

        return chardet.detect(line, include_encodings=_LIKELY_ENCODINGS, compat_names=False)["encoding"] or "utf-8"
    return "utf-8"


def utf8_blocks(body: Buffer, encoding: str) -> Iterator[bytes]:
    try:
        for number, block in enumerate(_in_whole_lines(_recoded(body, encoding))):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                _refuse_binary(block[:_HEAD_BYTES])
            yield block
    except UnicodeError:
        _refuse_binary(body[:_HEAD_BYTES])
        raise BadInputError(f"The file is not valid {encoding} text. Name its encoding with 'encoding'.") from None


def _recoded(body: Buffer, encoding: str) -> Iterator[bytes]:
    """UTF-8 is decoded only to check it."""
    decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name.startswith("utf-8")
    for block in slices(body, _BLOCK_BYTES):
        is_plain = is_utf8 and block.isascii() and not decoder.getstate()[0]
        text = "" if is_plain else decoder.decode(block)
        yield block if is_utf8 else text.encode()
    if last := decoder.decode(b"", final=True):
        yield last.encode()


def _in_whole_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    waiting: list[bytes | memoryview] = []
    for block in blocks:
        if waiting and (end := block.find(b"\n") + 1 or block.find(b"\r", 0, -1) + 1):
            yield b"".join([*waiting, block[:end]])
            waiting = [memoryview(block)[end:]]
        else:
            waiting.append(block)
    if last := b"".join(waiting):
        yield last


def _refuse_binary(head: bytes | bytearray) -> None:
    if len(_CONTROL.findall(head)) > max(2, len(head) // 25):
        raise UnsupportedFormatError(
            f"The data is in no supported format: {SUPPORTED}. If it is text, name its encoding with 'encoding'."
        )
