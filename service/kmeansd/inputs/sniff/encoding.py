"""Guesses a text's encoding, and decodes it to UTF-8 in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterator

import numpy as np

from kmeansd.inputs.body import SUPPORTED_FORMATS, Buffer, align_to_lines, iter_slices
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

# A table has too few words to tell more encodings apart: with cp1250 here, many a Western file is taken for it.
_LIKELY_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp932", "gb18030", "cp949"]
_LIKELY_ENCODINGS += ["cp1251", "cp1252", "cp1253", "cp1254"]
_BLOCK_BYTES = 2**22
_HEAD_BYTES = 1024
_SAMPLE_BYTES = 2**14
_CONTROL_CODE = re.compile(rb"[\x00-\x08\x0e-\x19]")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def has_bom(body: Buffer) -> bool:
    return bytes(body[:4]).startswith(_BYTE_ORDER_MARKS)


def detect_encoding(body: Buffer, control: Control) -> str:
    """Ask chardet about the first lines that are not ASCII. One line may hold too few letters to tell."""
    for block in iter_slices(body, _BLOCK_BYTES):
        control.check()
        if not block.isascii():
            import chardet

            sample = block[:_HEAD_BYTES] if has_bom(body) else _sample_non_ascii_lines(block)
            return (
                chardet.detect(sample, include_encodings=_LIKELY_ENCODINGS, compat_names=False)["encoding"] or "utf-8"
            )
    return "utf-8"


def _sample_non_ascii_lines(block: bytes) -> bytes:
    is_ascii, sample, end = (np.frombuffer(block, np.uint8) < 128).tobytes(), b"", 0
    while len(sample) < _SAMPLE_BYTES and (found := is_ascii.find(0, end)) >= 0:
        start = max(end, found - _HEAD_BYTES, block.rfind(b"\n", end, found) + 1)
        end = block.find(b"\n", found, found + _SAMPLE_BYTES) + 1 or found + _SAMPLE_BYTES
        sample += block[start:end]
    return sample


def decode_blocks(body: Buffer, encoding: str, limits: Limits) -> Iterator[bytes]:
    try:
        for number, block in enumerate(align_to_lines(_recode_to_utf8(body, encoding), limits)):
            if number == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                _refuse_binary(block[:_HEAD_BYTES])
            yield block
    except UnicodeError:
        _refuse_binary(body[:_HEAD_BYTES])
        raise BadInputError(f"The file is not valid {encoding} text. Name its encoding with 'encoding'.") from None


def _recode_to_utf8(body: Buffer, encoding: str) -> Iterator[bytes]:
    """Yield the body as UTF-8. Text that already is UTF-8 is decoded only to check it."""
    decoder, is_utf8 = codecs.getincrementaldecoder(encoding)(), codecs.lookup(encoding).name.startswith("utf-8")
    for block in iter_slices(body, _BLOCK_BYTES):
        is_plain = is_utf8 and block.isascii() and not decoder.getstate()[0]
        text = "" if is_plain else decoder.decode(block)
        yield block if is_utf8 else text.encode()
    if last := decoder.decode(b"", final=True):
        yield last.encode()


def _refuse_binary(head: bytes | bytearray) -> None:
    if len(_CONTROL_CODE.findall(head)) > max(2, len(head) // 25):
        raise UnsupportedFormatError(
            f"The data is in no supported format: {SUPPORTED_FORMATS}. If it is text, name its encoding with 'encoding'."
        )
