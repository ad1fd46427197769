"""Bytes to UTF-8 text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from kmeansd.errors import BadInputError, UnsupportedFormatError
from kmeansd.inputs.body import SUPPORTED, Buffer, slices

_BLOCK_BYTES = 2**22
_HEAD_BYTES = 1024
_SAMPLED_LINES, _SAMPLED_BLOCK_BYTES = 200, 2**18
_ASCII_WORDS = 12  # enough to tell the language of a "Café", too few to drown a Greek heading
_WORD = re.compile(rb"[^\x00-\x3f]+")
_SYMBOL = re.compile(rb"[\x40-\x7f]?[\x80-\xff]|[\x80-\xff][\x40-\x7f]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


def encoding_of(body: Buffer) -> str:
    if (sample := _words_in(body)) is None:
        return "utf-8"
    import chardet

    found = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        empty_input_encoding="cp1252",
        prefer_superset=True,
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def _words_in(body: Buffer) -> bytes | None:
    """chardet judges by language, which a table's numbers would drown. None if all of the table is ASCII."""
    if b"\0" in (head := bytes(body[:_HEAD_BYTES])) and not head.isascii():
        return head  # letters of two or four bytes cannot be cut into words
    blocks = _in_whole_lines(slices(body, _SAMPLED_BLOCK_BYTES))
    lines = (line for block in blocks if not block.isascii() for line in block.splitlines() if not line.isascii())
    if not (sample := b"\n".join(islice(lines, _SAMPLED_LINES))):
        return None
    words = [word for word in _WORD.findall(sample) if not word.isascii()]
    if all(map(_SYMBOL.fullmatch, words)):
        return b""  # a lone £ or °C is in no language, and looks like a letter in many
    first_words = list(dict.fromkeys(word for word in _WORD.findall(head) if word.isalpha() and len(word) > 2))
    return b" ".join(dict.fromkeys(words + first_words[:_ASCII_WORDS]))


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
