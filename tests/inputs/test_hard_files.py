"""Files that were once misread, or refused for the wrong reason."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib
from codecs import BOM_UTF8
from decimal import Decimal

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import kmeansd
from kmeansd import BadInputError, BadOptionError, TooLargeError, UnsupportedFormatError, outputs, pipeline
from kmeansd.inputs.store import open_source, store_file
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from tests.inputs.reading import HEADER, NUMBERS, ROWS, fitted, joined, prepared, read, text, workbook
from tests.inputs.test_binary_files import as_arrow, as_parquet, workbook_of


@pytest.mark.parametrize(("days", "style"), [(1e10, "[h]:mm"), (-3e9, "[h]:mm:ss"), (-1e300, "h:mm")])
def test_a_time_that_no_clock_holds_is_one_damaged_cell(days, style):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [HEADER, *ROWS]:
        book.active.append(row)
    book.active["B3"], book.active["C3"] = days, 2e10
    book.active["B3"].number_format, book.active["C3"].number_format = style, '#,##0 "days"'
    book.save(file)
    table = prepared(file.getvalue())
    assert "Column 'age' has 1 cell with no valid number" in table.warnings[0]
    assert table.values[1, 1:].tolist() == [2e10, NUMBERS[1, 2]]


def test_formulas_with_no_stored_value_are_named():
    rows = [[*row, f"=B{index + 2}*2"] for index, row in enumerate(ROWS)]
    body = workbook(Plain=[HEADER, *ROWS], Sums=[[*HEADER, "twice"], *rows])
    assert "no stored value, from cell E2" in prepared(body, sheet="Sums").warnings[0]
    assert not prepared(body, sheet="Plain").warnings
    with pytest.raises(BadInputError, match="no stored value"):
        prepared(workbook(Data=[["a", "b"], ["=1+1", "=2+2"], ["=3+1", "=4+2"]]))


def test_formulas_with_a_stored_value_need_no_warning():
    row = '<row r="{0}"><c r="A{0}"><f>1+1</f><v>{1}</v></c><c r="B{0}" t="str"><f>""</f><v></v></c></row>'
    assert not read(workbook_of("".join(map(row.format, (1, 2, 3), (5, 1, 9))))).source.warnings


def png(width, depth, color_type, row, transparent=b""):
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, depth, color_type, 0, 0, 0))
    clear = chunk(b"tRNS", transparent) if transparent else b""
    return b"\x89PNG\r\n\x1a\n" + head + clear + chunk(b"IDAT", zlib.compress(b"\0" + row)) + chunk(b"IEND", b"")


def words(*values):
    return np.array(values, ">u2").tobytes()


TRANSPARENT_SECOND_PIXELS = {
    "2-bit grey": png(4, 2, 0, bytes([0b00_01_10_11]), words(1)),
    "4-bit grey": png(4, 4, 0, bytes([0x05, 0xAF]), words(5)),
    "16-bit grey": png(4, 16, 0, words(0, 300, 301, 9000), words(300)),
    "16-bit colour": png(
        4, 16, 2, words(0, 0, 0, 300, 600, 900, 300, 600, 901, 11264, 22528, 33792), words(300, 600, 900)
    ),
}


@pytest.mark.parametrize("name", TRANSPARENT_SECOND_PIXELS)
def test_a_transparent_colour_at_any_depth(name):
    assert_array_equal(read(TRANSPARENT_SECOND_PIXELS[name]).source.alpha, [[255, 0, 255, 255]])


@pytest.mark.parametrize("low", [0, 4096])
def test_sixteen_bit_grey_keeps_every_level(low, tmp_path):
    (tmp_path / "upload").write_bytes(png(4, 16, 0, words(*(low + np.array([10, 11, 200, 201])))))
    store_file(tmp_path / "upload", tmp_path, {})
    outcome = pipeline.run(open_source(tmp_path), Options.parse({"k": 2, "output": "csv"}), any_output=True)
    first, second, third, fourth = outcome.result.labels
    assert first == second != third == fourth
    assert len(set(outputs.write(outcome, "csv").splitlines())) == 5
    assert outputs.write(outcome, "image").startswith(b"\x89PNG")


def test_sixteen_bit_grey_with_alpha_keeps_every_level():
    picture = read(png(4, 16, 4, words(10, 65535, 11, 100, 200, 0, 60_000, 32896))).source
    assert (257 * picture.colors[picture.inverse[0], 0]).round().tolist() == [10, 11, 200, 60_000]
    assert picture.alpha.tolist() == [[255, 1, 0, 128]]


def test_a_dictionary_of_decimals():
    prices = pa.DictionaryArray.from_arrays([0, 1, 0], pa.array([Decimal("1.50"), Decimal("9.25")]))
    assert prepared(as_arrow(pa.table({"price": prices}))).values.ravel().tolist() == [1.5, 9.25, 1.5]


SHORT_OF_MEMORY = """
import resource, sys, psutil
from kmeansd.inputs.read import read_request
small, large = (open(path, "rb").read() for path in sys.argv[1:])
read_request(small, {})
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**24,) * 2)
try:
    read_request(large, {})
except Exception as error:
    print(type(error).__name__, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to count mappings")
def test_a_want_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    paths = [tmp_path / "small", tmp_path / "large"]
    for path, rows in zip(paths, (9, 8_000_000), strict=True):
        path.write_bytes(as_parquet(pa.table({"a": np.zeros(rows)})))
    said = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, *paths], capture_output=True, text=True, check=False)
    assert said.stdout.startswith("MemoryError There is not enough memory"), said


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_lengths(rows):
    return b"".join(struct.pack("<I", len(row)) + row.tobytes() for row in rows)


UNREAD_FORMATS = [
    ("MATLAB", b"MATLAB 5.0 MAT-file, Platform: posix".ljust(124) + b"\0\1IM" + NUMBERS.tobytes()),
    ("XLSB", zipped(**{"xl/workbook.bin": ""})),
    (".fvecs", with_lengths(NUMBERS.astype("<f4"))),
    (".fvecs", with_lengths(np.ones((2, 123), "<f4"))),  # its first byte is a brace
    (".bvecs", with_lengths(np.full((9, 128), 65, np.uint8))),
    (".fbin", struct.pack("<II", *NUMBERS.shape) + NUMBERS.astype("<f4").tobytes()),
]


@pytest.mark.parametrize(("name", "body"), UNREAD_FORMATS, ids=[name for name, _ in UNREAD_FORMATS])
def test_a_format_that_is_not_read_is_named(name, body):
    with pytest.raises(UnsupportedFormatError, match=name):
        read(body)


def test_times_of_day_beside_numbers_are_no_libsvm():
    assert prepared("5 12:30\n7 12:45\n2 9:05\n").values.ravel().tolist() == [5, 7, 2]


def test_sparks_vectors_are_named_unless_left_out():
    vectors = [{"type": 1, "size": 2, "indices": [0, 1], "values": [each, 1.0]} for each in (1.0, 2.0, 9.0)]
    body = as_parquet(pa.table({"label": [0, 1, 0], "features": vectors}))
    with pytest.raises(UnsupportedFormatError, match="'features' holds Spark's vectors"):
        prepared(body)
    assert prepared(body, exclude="features").preprocessor.features == ["label"]


@pytest.mark.parametrize("marks", ["{{'ImportId': 'QID{}'}}", '"{{""ImportId"":""QID{}"",""timeZone"":""Z""}}"'])
def test_a_survey_is_named_by_the_first_of_its_three_headings(marks):
    top = ["who,Q1,Q1,Q2", "Who are you?,How old?,What pay?,Rate us", ",".join(map(marks.format, range(4)))]
    table = prepared(joined(top) + text(header=None))
    assert table.preprocessor.features == ["Q1", "Q1_2", "Q2"]
    assert_array_equal(table.values, NUMBERS)


@pytest.mark.parametrize("provinces", [["北京", "天津", "河北", "山西", "内蒙古", "辽宁"], list("abcdef")])
def test_a_letter_repeated_in_the_header_does_not_hide_the_encoding(provinces):
    years = [f"{year}年" for year in range(2001, 2009)]
    rows = [[name, *(index * 7.5 + year for year in range(8))] for index, name in enumerate(provinces)]
    table = read(text(rows, ["地区", *years]).encode("gbk")).source
    assert (table.names[1:], table.cells["地区"].to_pylist()) == (years, provinces)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-8"])
def test_a_byte_order_mark_comes_back_even_from_a_stored_dataset(encoding, tmp_path):
    body = text().replace("age", "âge").encode(encoding)
    (tmp_path / "upload").write_bytes(body)
    options = store_file(tmp_path / "upload", tmp_path, {"k": 2, "output": "csv"}).options
    for outcome in (fitted(body, k=2, output="csv"), pipeline.run(open_source(tmp_path), options)):
        assert outputs.write(outcome, "csv").startswith(BOM_UTF8 * (encoding != "utf-8") + "name,âge,".encode())


@pytest.mark.parametrize("shared", [{}, {"x": 1, "y": 2}])
def test_records_with_keys_of_their_own_are_refused_early(shared):
    with pytest.raises(BadInputError, match=r"first 1,024 records, 1,024 keys occur only once, such as 'key0'"):
        read(json.dumps([{f"key{row}": row, **shared} for row in range(12_000)]))


def test_records_with_too_many_keys_between_them_are_told_so():
    with pytest.raises(TooLargeError, match="Each distinct key is a column"):
        read(json.dumps([{f"key{row // 2}": row} for row in range(2000)]), Limits(body_bytes=2**22))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("odd", ["", '"a,\n""b"""', '5" disk'])
def test_a_wide_table_is_read_as_a_narrow_one_is(ending, odd):
    rows = [[str(row * 7 + index % 5) for index in range(2500)] for row in range(4)]
    rows[1][3] = rows[2][-1] = odd
    body = ending.join(map(",".join, [[f"c{index}" for index in range(2500)], *rows]))
    rows[1][3] = rows[2][-1] = 'a,\n"b"' if odd.startswith('"') else odd
    assert [list(row.values()) for row in read(body).source.cells.to_pylist()] == rows


def test_integers_beyond_64_bits_are_numbers():
    assert sorted(kmeansd.fit([10**30, 1, 2], k=2).centroids.ravel()) == [1.5, 1e30]
    for vast in (10**400, 10**5000):
        with pytest.raises(BadInputError, match="64-bit float"):
            kmeansd.fit([[vast, 1], [1, 2]], k=2)


def test_masked_options_are_refused():
    masked, rows = np.ma.masked_array([1.0, 1.0, 5.0], [False, False, True]), [0, 1, 9]
    with pytest.raises(BadOptionError, match=r"'weights'.*masked"):
        kmeansd.fit(rows, k=1, weights=masked)
    with pytest.raises(BadOptionError, match=r"'init'.*masked"):
        kmeansd.fit(rows, init=masked)
    assert kmeansd.fit(rows, k=1, weights=masked.filled(0)).centroids.item() == 0.5


@pytest.mark.parametrize("group_rows", [7, 100])
def test_parquet_read_in_steps_is_the_table_that_was_written(monkeypatch, group_rows):
    monkeypatch.setattr("kmeansd.inputs.readers.parquet._VALUES_AT_ONCE", 50)
    names = [row[0] for row in ROWS]
    columns = {
        "name": names,
        "view": pa.array(names, pa.string_view()),
        "age": NUMBERS[:, 0],
        "kind": pa.array(names).dictionary_encode(),
        "tags": [[name, None] for name in names],
        "about": [{"name": name, "raw": b"\xff"} for name in names],
        "pairs": pa.array([[(name, "x")] for name in names], pa.map_(pa.string(), pa.string())),
        "two": pa.array([[name, "x"] for name in names], pa.list_(pa.string(), 2)),
        "long": pa.array([[name] for name in names], pa.large_list(pa.large_string())),
        "views": pa.array([[name] for name in names], pa.list_view(pa.string())),
        "json": pa.array([["1"]] * 40).cast(pa.list_(pa.json_())),
    }
    cells = read(as_parquet(pa.table(columns), row_group_size=group_rows)).source.cells
    assert cells.to_pylist() == pa.table(columns).to_pylist()
