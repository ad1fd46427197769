"""Reads a body, in memory or in a file, into a source and its options. The content tells the format.

Each reader is imported when it is first needed, so that a command loads only the libraries for its own file.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from kmeansd.inputs.body import (
    GZIP_MAGIC,
    SUPPORTED_FORMATS,
    Buffer,
    MappedFile,
    add_fragmentation,
    estimate_cell_bytes,
    inflate,
    map_file,
)
from kmeansd.inputs.readers.json import JsonReader
from kmeansd.inputs.readers.npy import read_npy
from kmeansd.inputs.source import Source, Table
from kmeansd.inputs.zipped import detect_workbook, extract_only_file, open_archive
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError, kernel_errors_translated
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.control import Control

# Each of these modules in `readers` has `read(body, options, limits, control)`.
_READERS = {"text": "delimited"} | {name: name for name in ("arff", "xlsx", "xls", "ods", "parquet", "arrow", "image")}
_READERS |= {"LIBSVM": "libsvm", "Matrix Market": "sparse", "sparse NPZ": "sparse"}
_ROW_OF_TIMES = (
    rb"[ \t]*+[-+\d.,eE]++(?![ \t]++[01]:\d++[ \t]++[12]:)(?:[ \t]++\d\d?:[0-5]\d){1,2}[ \t]*+(?:\r*+\n|\r|\Z)"
)
# A format with no reader is refused under the name that it has here.
# A group that repeats possessively is atomic too, since Python before 3.11.5 would keep what a failed repeat consumed.
_SIGNATURES = {
    # A header such as "[kg],[cm]" is no JSON, nor is a binary count whose first byte is a bracket.
    "json": rb"(?![^\0]{0,7}\0)(?:\xef\xbb\xbf)?\s*+(?=\{|\[\s*+(?:[-\d\[\]{\"]|null|true|false|NaN|Infinity|\Z))",
    "npy": rb"\x93NUMPY",
    "gzip": re.escape(GZIP_MAGIC),
    "image": rb"\x89PNG|\xff\xd8\xff",
    "parquet": rb"PAR1(?![\w ,;\t])",
    "arrow": rb"ARROW1(?![\w ,;\t])|\xff\xff\xff\xff",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "xls": rb"\xd0\xcf\x11\xe0",
    "PDF": rb"%PDF-",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0\0\0\0",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II\*\0|MM\0\*",
    "HEIC": rb"\0...ftyp",
    "bzip2": rb"BZh\d1AY",
    "XZ": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "SQLite": rb"SQLite format 3",
    "HDF5": rb"\x89HDF",
    "HTML": rb"(?i:\s*+<(?:!doctype|html))",
    "JSON under a comment or a code fence": rb"(?:```|//)[^\n]*+\s++[\[{]",
    "JSON in UTF-16": rb"\xff\xfe[\[{]\0",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "Matrix Market": rb"(?:\xef\xbb\xbf)?\s*+(?i:%%?MatrixMarket)",
    "arff": rb"(?:\xef\xbb\xbf)?(?>\s*+%[^\r\n]*+)*+\s*+(?i:@relation)\s",
    # This matches a label and its index:value pairs, perhaps below comments and rows with no pairs.
    # Rows such as "5 12:30" hold times of day, unless one of the first twenty cannot, or has indices 1 and 2.
    "LIBSVM": (
        rb"(?:\xef\xbb\xbf)?(?>(?:#[^\n]*+|[-+\d.]*+[ \r]*+)\n){0,20}+"
        + rb"(?>%b){0,20}+(?!%b)" % (_ROW_OF_TIMES, _ROW_OF_TIMES)
        + rb"[ \t]*+[-+\d.,eE]++(?>[ \t]++(?:qid|\d++):(?:[-+\d.eE]++|nan))++[ \t]*+(?:[#\r\n]|\Z)"
    ),
    "XML": rb"(?:\xef\xbb\xbf)?<\?xml",
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % rule for rule in _SIGNATURES.values()), re.S)
_FORMATS = list(_SIGNATURES)
_SAMPLE_BYTES = 2**18
_NO_CONTROL = Control()


class Request(NamedTuple):
    source: Source | str  # a string is a stored dataset's id
    options: Options


def read_request(
    body: Buffer | Path, fields: Mapping[str, Any], limits: Limits = DEFAULT_LIMITS, control: Control | None = None
) -> Request:
    """`fields` are the options that came beside the body; those in a JSON object override them."""
    control = control or _NO_CONTROL
    if isinstance(body, Path):
        body = map_file(body)
    with kernel_errors_translated():
        body, format_name, start = _unwrap(body, limits, control)
        if isinstance(body, MappedFile) and format_name in ("json", "image", "xlsx", "xls", "ods"):
            limits.memory.add(kept=len(body))  # Their readers touch all its pages, and drop none.
        if format_name == "json":
            source, inner_fields = JsonReader(body, limits, control).read(start)
            dataset = inner_fields.pop("dataset", None)
            if (source is None) != isinstance(dataset, str) or (source and dataset is not None):
                raise BadInputError("A JSON object needs either 'data', or a stored dataset's id in 'dataset'.")
            options = Options.parse({**fields, **inner_fields})
        else:
            options = Options.parse(fields)
            source = _read_file(format_name, body, options, limits, control)
    if isinstance(source, Table) and options.decimal:
        source = replace(source, decimal=options.decimal)
    return Request(source or dataset, options)


def _unwrap(body: Buffer, limits: Limits, control: Control, may_unzip: bool = True) -> tuple[Buffer, str, int]:
    """Return the file within gzip and a ZIP archive, with what `detect_format` tells of it."""
    if body[:2] == GZIP_MAGIC:
        body = inflate(body, limits, control)
    format_name, start = detect_format(body)
    if format_name != "zip":
        return body, format_name, start
    with open_archive(body, limits) as archive:
        if workbook := detect_workbook(archive):
            return body, workbook, 0
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            return body, "sparse NPZ", 0
        if not may_unzip:
            raise UnsupportedFormatError("The data is a ZIP archive within another; send the file that it holds.")
        body = extract_only_file(archive, limits, control)
    return _unwrap(body, limits, control, may_unzip=False)


def preload_readers() -> None:
    """Import the slow libraries now, so that a server's first requests do not wait for them."""
    for module in _READERS.values():
        import_module(f"kmeansd.inputs.readers.{module}")
    import_module("kmeansd.inputs.preprocess.table")


def detect_format(head: Buffer) -> tuple[str, int]:
    """Return the format's name and the length of its signature, which for JSON is the space before the bracket."""
    signature = _SIGNATURE.match(head)
    return (_FORMATS[signature.lastindex - 1], signature.end()) if signature and signature.lastindex else ("text", 0)


def estimate_text_memory(head: bytes, size: int) -> int:
    """Estimate a text's memory from its first bytes, so that a long one is refused before it is parsed."""
    if detect_format(head)[0] not in ("text", "arff") or not head:
        return 0
    return add_fragmentation(estimate_cell_bytes(head)) * size // len(head)


def _detect_vector_format(body: Buffer) -> str | None:
    """Name a binary format of vectors. These have no signature, but open with counts that fit their size."""
    if len(body) < 12:
        return None
    first, second = struct.unpack_from("<II", body)
    for name, itemsize in (("an .fvecs or .ivecs file", 4), ("a .bvecs file", 1)):
        row_bytes = 4 + first * itemsize
        if first and len(body) % row_bytes == 0 and body[row_bytes : row_bytes + 4] in (body[:4], b""):
            return name
    sizes = {4: "an .fbin or .ibin file", 1: "a .u8bin or .i8bin file"}
    return next((name for itemsize, name in sizes.items() if len(body) == 8 + first * second * itemsize), None)


def _read_file(format_name: str, body: Buffer, options: Options, limits: Limits, control: Control) -> Source:
    if format_name == "text" and not options.encoding and (vector_format := _detect_vector_format(body)):
        raise UnsupportedFormatError(
            f"The data is {vector_format}, which is not supported as bare content. Python, the command and the "
            "read-only folder read a path that ends in .fvecs, .bvecs or .fbin. Otherwise, send NPY."
        )
    if format_name == "text" and len(body) > _SAMPLE_BYTES:
        limits.memory.expect(estimate_text_memory(bytes(body[:_SAMPLE_BYTES]), len(body)))
    if format_name == "npy":
        return read_npy(body, limits)
    if format_name == "gzip":
        raise UnsupportedFormatError("The data is gzipped twice.")
    if format_name not in _READERS:
        raise UnsupportedFormatError(f"The data is {format_name}, which is not supported. Send {SUPPORTED_FORMATS}.")
    source: Source = import_module(f"kmeansd.inputs.readers.{_READERS[format_name]}").read(
        body, options, limits, control
    )
    return source
