"""Opens a ZIP archive, which is either a workbook or the wrapping of one file. An NPZ is a ZIP of NPY files."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from xml.etree.ElementTree import ParseError
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from isal import isal_zlib
from numpy.lib import format as npy

from kmeansd.inputs.body import BLOCK_BYTES, CURL_HINT, BodyFile, Buffer, check_decompressed, spool
from kmeansd.schema.errors import BadInputError, KmeansdError, UnsupportedFormatError, counted, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_DAMAGE_ERRORS = (
    BadZipFile,
    zlib.error,
    isal_zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    KeyError,
    ParseError,
)
_WORKBOOK_MEMBERS = {"xl/workbook.xml": "xlsx", "xl/workbook.bin": "XLSB"}
_ODS_TYPE = b"application/vnd.oasis.opendocument.spreadsheet"
_DIRECTORY_GROWTH = 12  # from its shortest entries to Python's objects
_NAMES_SHOWN = 5
_HAS_PASSWORD = 1  # among a member's flags


@contextmanager
def open_archive(body: Buffer, limits: Limits, kind: str = "ZIP or XLSX") -> Iterator[ZipFile]:
    """Open an archive whose members fit the limit. Damage that is met in the block is told as damage to a `kind`."""
    try:
        # The directory is read at once, and nothing else in more than a block.
        archive = ZipFile(BodyFile(body, lambda size: limits.memory.add(scratch=_DIRECTORY_GROWTH * size)))
        members = archive.infolist()
        if any(member.flag_bits & _HAS_PASSWORD for member in members):
            raise UnsupportedFormatError("The ZIP archive has a password; send the file that it holds.")
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise UnsupportedFormatError("The ZIP archive is not compressed by Deflate; send the file that it holds.")
        check_decompressed(sum(member.file_size for member in members), limits)
        yield archive
    except KmeansdError:
        raise
    except _DAMAGE_ERRORS:  # type: ignore[misc]
        raise BadInputError(f"The {kind} file is truncated or damaged. {CURL_HINT}") from None


def iter_member(archive: ZipFile, name: str, control: Control) -> Iterator[bytes]:
    with archive.open(name) as member:
        # ISA-L inflates faster than zlib, which `zipfile` keeps if it ever renames this attribute.
        vars(member)["_decompressor"] = isal_zlib.decompressobj(-zlib.MAX_WBITS)
        while block := member.read(BLOCK_BYTES):
            control.check()
            yield block


def detect_workbook(archive: ZipFile) -> str | None:
    """Return the format's name, or None if the archive is no document."""
    names = archive.namelist()
    if "content.xml" in names and "mimetype" in names:
        with archive.open("mimetype") as member:
            return "ods" if member.read(len(_ODS_TYPE)) == _ODS_TYPE else "an OpenDocument text or drawing"
    return next((kind for name, kind in _WORKBOOK_MEMBERS.items() if name in names), None)


def extract_only_file(archive: ZipFile, limits: Limits, control: Control) -> Buffer:
    """Folders do not count, nor do the hidden files that macOS adds."""
    names = [name for name in archive.namelist() if not name.endswith("/") and PurePosixPath(name).name[:1] != "."]
    if len(names) == 1:
        return spool(iter_member(archive, names[0], control), limits)
    is_npz = bool(names) and all(name.endswith(".npy") for name in names)
    kind, noun = ("NPZ file", "array") if is_npz else ("ZIP archive", "file")
    shown = ", ".join(quoted(name.removesuffix(".npy")) for name in names[:_NAMES_SHOWN])
    raise UnsupportedFormatError(f"The {kind} holds {counted(len(names), noun)} ({shown}); send just one.")


def has_its_promised_size(archive: ZipFile, member: ZipInfo) -> bool:
    """NumPy allocates whatever an array's header asks for."""
    with archive.open(member) as file:
        npy.read_magic(file)
        shape, _, dtype = npy.read_array_header_1_0(file)
        return bool(math.prod(shape) * dtype.itemsize == member.file_size - file.tell())
