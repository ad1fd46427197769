"""ARFF, XLS, ODS, ZIP and NPZ, against the tables that were written."""

import gzip
import io
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.features.forms import ods_of, xls_of
from kmeansd import BadInputError, TooLargeError, UnsupportedFormatError
from kmeansd.inputs.store import open_source, store_file
from kmeansd.schema.limits import Limits
from tests.inputs.reading import HEADER, NUMBERS, ROWS, joined, lines, prepared, read, text, workbook
from tests.inputs.test_hard_files import zipped

ATTRIBUTES = "% It's people\n\n@RELATION people\n@ATTRIBUTE\tname string\n@attribute 'age' integer [0, 99]\n"
ATTRIBUTES += '@attribute "income" REAL % a year\n@attribute score numeric\n\n@DATA\n'
QUOTED_ROWS = [[f"'{name}'", *rest] for name, *rest in ROWS]
ARFF_ROWS = {
    "plain": text(header=None),
    "quoted": text(QUOTED_ROWS, None, ", "),
    "tabs": text(QUOTED_ROWS, None, "\t"),
    "comments": joined(f"% it's, a note\n{line} % and, another" for line in lines(QUOTED_ROWS, None)) + "%\n%",
    "sparse": joined("{{0 {}, 1 {},2 {}, 3 {}}}".format(*row) for row in QUOTED_ROWS),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("style", ARFF_ROWS)
def test_arff(style, ending):
    table = prepared((ATTRIBUTES + ARFF_ROWS[style]).replace("\n", ending), scale="none")
    assert (table.source.names, table.warnings) == (HEADER, [])
    assert table.source.cells["name"].to_pylist() == [row[0] for row in ROWS]
    assert_array_equal(table.values, NUMBERS)


def test_arff_escapes_blanks_and_what_a_sparse_row_leaves_out():
    head = "@relation r\n@attribute 'a b' real\n@attribute kind{'x, y',z}\n@attribute d date 'yyyy'\n@data\n"
    cells = read(head + "?,'it\\'s 5% \"z\"',2001\n{2 2002}\n").source.cells
    assert cells.to_pydict() == {"a b": ["?", "0"], "kind": ['it\'s 5% "z"', "x, y"], "d": ["2001", "2002"]}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (ATTRIBUTES, "no rows"),
        (ATTRIBUTES.replace("@DATA", ""), "'@data' line"),
        (ATTRIBUTES.replace("numeric", "relational"), "Line 7 has a relational"),
        (ATTRIBUTES + "a,1,2,3\na,1,2,3,4\n", "Line 11 has 5 cells"),
        (ATTRIBUTES + "a,1,2,3\n{4 1}\n", "Line 11 must hold pairs"),
        (ATTRIBUTES + "a,1,2,3,{2}\n", "Line 10 has a weight"),
        (ATTRIBUTES + "a,1,2,3\na,1", "truncated"),
    ],
)
def test_a_faulty_arff_is_told_why(body, cause):
    with pytest.raises((BadInputError, UnsupportedFormatError), match=cause):
        read(body)


@pytest.mark.parametrize("write", [xls_of, ods_of])
def test_any_workbook_follows_the_rules_of_xlsx(write):
    body = write(Cover=[["About"]], Data=[["People"], [None], HEADER, *ROWS], Few=[["x"], [1], [2.5]])
    table = prepared(body, scale="none")
    assert_array_equal(table.values, NUMBERS)
    assert "Read the sheet 'Data' and skipped 'Cover', 'Few'" in table.warnings[1]
    assert prepared(body, sheet="few").values.tolist() == [[1], [2.5]]
    for end in (8, 600, len(body) // 2):
        with pytest.raises((BadInputError, UnsupportedFormatError), match="damaged"):
            read(body[:end])


def repeated_row(rows, columns, text=None):
    cell = f'<table:table-cell table:number-columns-repeated="{columns}"'
    cell += f' office:value-type="string"><text:p>{text}</text:p></table:table-cell>' if text else "/>"
    return f'<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>'


def test_repeats_in_ods_cost_only_where_they_are_filled():
    body = ods_of(Data=[HEADER, *ROWS, repeated_row(2, 4, "7"), repeated_row(1_048_000, 16_384)])
    assert prepared(body, Limits(body_bytes=2**20)).values[-3:].tolist() == [list(NUMBERS[-1]), [7] * 3, [7] * 3]


SMALL_BUT_VAST = {
    "repeated cells": lambda: ods_of(Data=[repeated_row(1000, 100, "1")]),
    "a far row": lambda: ods_of(Data=[HEADER, repeated_row(100_000, 1), *ROWS]),
    "repeated text": lambda: ods_of(Data=[repeated_row(10, 10, "x" * 20_000)]),
    "spaces": lambda: ods_of(Data=[repeated_row(1, 100, '<text:s text:c="20000"/>')]),
    "a far corner": lambda: xls_of(Data=[HEADER, *[[]] * 1000, [None] * 200 + [1]]),
    "shared text": lambda: xls_of(Data=[["x" * 20_000, 1]] * 100),
}


@pytest.mark.parametrize("name", SMALL_BUT_VAST)
def test_a_workbook_is_held_to_the_limit_as_if_written_out(name):
    with pytest.raises(TooLargeError, match="Once decompressed"):
        read(SMALL_BUT_VAST[name](), Limits(body_bytes=2**20))


def npz(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


WRAPPED = {
    "csv": zipped(**{"data/": "", "data/a.csv": text(), "__MACOSX/data/._a.csv": "x", ".DS_Store": "x"}),
    "gzipped csv": zipped(a=gzip.compress(text().encode())),
    "xlsx": zipped(a=workbook(Data=[HEADER, *ROWS])),
    "arff": zipped(a=ATTRIBUTES + text(header=None)),
    "npz": npz(X=NUMBERS),
    "compressed npz": npz(np.savez_compressed, X=np.asfortranarray(NUMBERS)),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_an_archive_of_one_file_is_that_file(name, tmp_path):
    assert_array_equal(prepared(WRAPPED[name], scale="none").values, NUMBERS)
    (tmp_path / "upload").write_bytes(WRAPPED[name])
    store_file(tmp_path / "upload", tmp_path, {})
    assert open_source(tmp_path).rows == len(NUMBERS)


def compressed(content, method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.csv", content)
    return file.getvalue()


REFUSED_ARCHIVES = {
    r"2 arrays \('X', 'y'\)": npz(X=NUMBERS, y=NUMBERS[:, 0]),
    r"2 files \('a', 'b'\)": zipped(a=text(), b=text()),
    "0 files": zipped(),
    "within another": zipped(a=WRAPPED["csv"]),
    "not compressed by Deflate": compressed(text(), zipfile.ZIP_BZIP2),
    "truncated": WRAPPED["npz"][:-40],
    "damaged": zipped(a=text()).replace(b"Person B", b"Person b"),
    "holds object": npz(X=np.array([{}])),
}


@pytest.mark.parametrize("cause", REFUSED_ARCHIVES)
def test_an_archive_that_is_not_read_is_told_why(cause):
    with pytest.raises((BadInputError, UnsupportedFormatError), match=cause):
        read(REFUSED_ARCHIVES[cause])


def test_what_a_file_unpacks_to_is_held_to_the_limit():
    sparse = "@relation r\n" + "".join(f"@attribute a{index} real\n" for index in range(1000)) + "@data\n"
    for body in (compressed("1,2\n" * 300_000, zipfile.ZIP_DEFLATED), sparse + "{}\n" * 600):
        with pytest.raises(TooLargeError, match="Once decompressed"):
            read(body, Limits(body_bytes=2**20))
