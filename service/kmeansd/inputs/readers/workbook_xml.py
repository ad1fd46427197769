"""What calamine does not tell or cannot read, from a workbook's own XML."""

import io
import re
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from kmeansd.inputs.readers.workbook_size import pieces_of
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control

_TREE_GROWTH = 20
_LONGEST_DURATION = 999_999_999  # days, in Python
_BUILT_IN_TIMES = {str(number) for number in (*range(14, 23), 45, 46, 47)}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*]', re.IGNORECASE)
_TIME_CODE = re.compile(r"[dmyhs]", re.IGNORECASE)
_STYLED_NUMBER = re.compile(
    rb'<c\b([^>]*?\bs="(\d+)"[^>]*)>(?:<f\b[^>]*>(?:[^<]*</f>)?)?<v>(-?\d+\.?\d*(?:[eE][-+]?\d+)?)</v>'
)
_TYPE = re.compile(rb'\st="\w*"')
# A formula whose result is the empty text has the type "str" and an empty value.
_FORMULA_ALONE = re.compile(
    rb'<c r="([A-Z]+\d+)"(?:(?![^>]*t="str")[^>]*+>\s*+%b(?:<v\s*+/>|<v></v>)?|[^>]*+>\s*+%b)\s*+</c>'
    % ((rb"<f\b[^>]*+>(?:[^<]*+</f>)?\s*+",) * 2)
)


def first_formula_without_value(archive: ZipFile, sheet: str, limits: Limits, control: Control) -> str | None:
    """Its place, such as "B2". Programs that write formulas leave the spreadsheet to work them out."""
    for member in _members_of(archive, sheet, limits):
        for piece in pieces_of(archive, member, control):
            if b"<f" in piece and (found := _FORMULA_ALONE.search(piece)):
                return found[1].decode()
    return None


def with_vast_times_as_errors(archive: ZipFile, limits: Limits, control: Control) -> bytes:
    """The workbook again. calamine loses a whole row to one time that Python cannot hold."""
    limits.memory.add(kept=4 * sum(member.file_size for member in archive.infolist()))
    styles = _tree(archive, "xl/styles.xml", limits)
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
    times = _BUILT_IN_TIMES | {key for key, code in codes.items() if _TIME_CODE.search(_LITERALS.sub("", code))}
    formats = enumerate(styles.iterfind("{*}cellXfs/*"))
    time_styles = {b"%d" % place for place, each in formats if each.get("numFmtId") in times}

    def mended(cell: re.Match[bytes]) -> bytes:
        control.check()
        is_vast = cell[2] in time_styles and abs(float(cell[3])) >= _LONGEST_DURATION
        return b'<c%b t="e"><v>#NUM!</v>' % _TYPE.sub(b"", cell[1]) if is_vast else cell[0]

    file = io.BytesIO()
    with ZipFile(file, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, _STYLED_NUMBER.sub(mended, archive.read(name)))
    return file.getvalue()


def _members_of(archive: ZipFile, sheet: str, limits: Limits) -> list[str]:
    sheets = _tree(archive, "xl/workbook.xml", limits).iterfind("{*}sheets/*")
    links = {link for each in sheets if each.get("name") == sheet for key, link in each.items() if key.endswith("}id")}
    relations = _tree(archive, "xl/_rels/workbook.xml.rels", limits)
    targets = tuple(each.get("Target", "").lstrip("/") for each in relations if each.get("Id") in links)
    return [name for name in archive.namelist() if name.endswith(targets)]


def _tree(archive: ZipFile, name: str, limits: Limits) -> Element:
    limits.memory.add(scratch=_TREE_GROWTH * archive.getinfo(name).file_size)
    return fromstring(archive.read(name))
