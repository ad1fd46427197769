"""Bytes to UTF-8 text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs.body import SUPPORTED, Buffer, slices

_BLOCK_BYTES = 2**22
_SAMPLED_LINES = 200
_CELL = re.compile(rb'[^,;\t"]+')
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def encoding_of(body: Buffer) -> str:
    """As chardet finds it. It judges by language, so it is shown only the distinct cells that are not ASCII."""
    lines = (line for block in slices(body, _BLOCK_BYTES // 16) if not block.isascii() for line in block.splitlines())
    cells = _CELL.findall(b",".join(islice((line for line in lines if not line.isascii()), _SAMPLED_LINES)))
    if not (words := b" ".join(dict.fromkeys(cell for cell in cells if not cell.isascii()))):
        return "utf-8"
    import chardet

    found = chardet.detect(words, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False)
    return found["encoding"] or "utf-8"


def utf8_blocks(body: Buffer, encoding: str) -> Iterator[bytes]:
    unfinished: list[bytes | memoryview] = []
    try:
        for number, block in enumerate(_recoded(body, encoding)):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                _refuse_binary(block[:1024])
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end and len(body) > _BLOCK_BYTES:
                yield b"".join([*unfinished, memoryview(block)[:end]])
                unfinished, block = [], block[end:]
            unfinished.append(block)
        if last := b"".join(unfinished):
            yield last
    except UnicodeError:
        _refuse_binary(body[:1024])
        raise BadInputError(f"The file is not valid {encoding} text. Name its encoding with 'encoding'.") from None


def _recoded(body: Buffer, encoding: str) -> Iterator[bytes]:
    """UTF-8 is decoded only to check it."""
    decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name.startswith("utf-8")
    for block in slices(body, _BLOCK_BYTES):
        is_plain = is_utf8 and block.isascii() and not decoder.getstate()[0]
        text = "" if is_plain else decoder.decode(block)
        yield block if is_utf8 else text.encode()
    yield decoder.decode(b"", final=True).encode()


def _refuse_binary(head: bytes | bytearray) -> None:
    if len(_CONTROL.findall(head)) > max(2, len(head) // 25):
        raise UnsupportedFormatError(
            f"The data is in no supported format: {SUPPORTED}. If it is text, name its encoding with 'encoding'."
        )
