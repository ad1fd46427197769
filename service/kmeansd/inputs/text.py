"""Bytes to UTF-8 text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs.body import SUPPORTED, Buffer, slices

_BLOCK_BYTES = 2**22
_SAMPLED_LINES, _SAMPLED_BLOCK_BYTES = 200, 2**18
_CELL = re.compile(rb'[^,;\t"]+')
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def encoding_of(body: Buffer) -> str:
    """As chardet finds it. It judges by language, so it is shown only the distinct cells that are not ASCII."""
    blocks = _in_whole_lines(slices(body, _SAMPLED_BLOCK_BYTES))
    lines = (line for block in blocks if not block.isascii() for line in block.splitlines())
    cells = _CELL.findall(b",".join(islice((line for line in lines if not line.isascii()), _SAMPLED_LINES)))
    if not (words := b" ".join(dict.fromkeys(cell for cell in cells if not cell.isascii()))):
        return "utf-8"
    import chardet

    found = chardet.detect(
        words,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),  # with no byte-order mark
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def utf8_blocks(body: Buffer, encoding: str) -> Iterator[bytes]:
    try:
        for number, block in enumerate(_in_whole_lines(_recoded(body, encoding))):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                _refuse_binary(block[:1024])
            yield block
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
