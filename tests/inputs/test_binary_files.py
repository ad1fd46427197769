import datetime
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from numpy.testing import assert_array_equal

from kmeansd import BadInputError, BadOptionError, KmeansdError, TooLargeError, UnsupportedFormatError
from kmeansd.schema.limits import Limits
from tests.inputs.reading import HEADER, NUMBERS, ROWS, npy, prepared, read, text, workbook

TABLE = pa.table(list(zip(*ROWS, strict=True)), HEADER)
ONE_MEGABYTE = Limits(body_bytes=2**20)


def as_parquet(table, **options):
    file = io.BytesIO()
    parquet.write_table(table, file, **options)
    return file.getvalue()


def as_arrow(table, new=pa.ipc.new_file, compression=None):
    file = io.BytesIO()
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()


FILES = {
    "npy": npy(NUMBERS),
    "npy, Fortran order": npy(np.asfortranarray(NUMBERS)),
    "npy, big-endian": npy(NUMBERS.astype(">f8")),
    "parquet": as_parquet(TABLE, row_group_size=7),
    "arrow file": as_arrow(TABLE, compression="lz4"),
    "arrow stream": as_arrow(TABLE, pa.ipc.new_stream),
    "vectors": as_parquet(pa.table({"id": range(40), "embedding": NUMBERS.tolist()})),
    "xlsx": workbook(Data=[HEADER, *ROWS]),
    "gzip": gzip.compress(text().encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_numbers_from_memory_or_disk(name, tmp_path):
    body = FILES[name]
    (tmp_path / "file").write_bytes(body)
    for form in (body, bytearray(body), tmp_path / "file", body if name == "gzip" else gzip.compress(body)):
        assert_array_equal(prepared(form).values, NUMBERS)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(name):
    with pytest.raises(BadInputError, match="truncated"):
        read(FILES[name][: len(FILES[name]) * 2 // 3])


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name):
    rng, refusals = np.random.default_rng(0), []
    for _ in range(60):
        body = np.frombuffer(FILES[name], np.uint8).copy()
        body[rng.integers(len(body), size=3)] = rng.integers(256, size=3)
        try:
            prepared(body.tobytes())
        except KmeansdError as error:
            refusals.append(error.status)
    assert refusals
    assert max(refusals) < 500


def test_npy_is_a_view_of_the_body():
    body = bytearray(npy(NUMBERS.astype(np.float32)))
    assert np.shares_memory(read(body).source.values, np.frombuffer(body, np.uint8))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"a": 1}]), "real numbers"),
        (np.array([1j]), "real numbers"),
        (np.zeros((2, 2, 2)), "two dimensions"),
        (np.zeros((0, 3)), "no rows"),
    ],
)
def test_npy_that_is_no_matrix(array, cause):
    with pytest.raises(BadInputError, match=cause):
        read(npy(array))


def test_typed_columns():
    table = pa.table(
        {
            "when": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
            "price": pa.array([1, None, 3]).cast(pa.decimal128(22, 2)),
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "flag": [True, False, True],
            "tags": [["x"], [], None],
        }
    )
    reasons = [column.get("reason") for column in prepared(as_parquet(table)).columns]
    assert reasons == ["date", None, "text", None, "neither numbers nor text"]
    assert read(as_parquet(table)).source.cells.equals(table)
    assert prepared(as_arrow(table), columns="kind,flag").preprocessor.features == [
        "kind=a",
        "kind=b",
        "flag=false",
        "flag=true",
    ]


@pytest.mark.parametrize("views", [pa.ListViewArray, pa.LargeListViewArray])
@pytest.mark.parametrize("saved", [as_arrow, as_parquet])
def test_vectors_may_be_views_that_overlap_and_are_out_of_order(views, saved):
    vectors = views.from_arrays([4, 0, 1], [2, 2, 2], np.arange(6.0))
    cells = pa.table({"v": pa.chunked_array([vectors, vectors[2:]])})
    assert_array_equal(prepared(saved(cells)).values, [[4, 5], [0, 1], [1, 2], [1, 2]])
    with pytest.raises(BadInputError, match="Row 1 of 'v'"):
        prepared(saved(pa.table({"v": pa.array([[1.0], None], vectors.type)})))


def test_a_workbooks_numbers_are_spelt_as_python_does():
    numbers = [0, 7, -0.25, 1e-4, 9.5e-5, 1e-7, 999_999_999.5, 12_345_678_901, 4e15, 1e16, 1.5e300]
    cells = read(workbook(Data=[["a", "b"], *([each, 1] for each in numbers)])).source.cells
    assert cells["a"].to_pylist() == [repr(float(each)).removesuffix(".0") for each in numbers]


def test_ragged_vectors_are_named():
    with pytest.raises(BadInputError, match="Row 1 of 'v' has length 1"):
        prepared(as_parquet(pa.table({"v": [[1.0, 2.0], [3.0]]})))


def test_a_workbook_as_people_lay_it_out():
    rows = [["Report"], [], HEADER, *ROWS[:9], [], *ROWS[9:]]
    body = workbook(Cover=[["Made in", 2024]], Data=[[None, *row] for row in rows], Other=[["x"], [1], [5]])
    table = prepared(body)
    assert_array_equal(table.values, NUMBERS)
    assert "Read the sheet 'Data' and skipped 'Cover', 'Other'" in table.warnings[-1]
    assert read(body, sheet="other").source.rows == read(body, sheet=3).source.rows == 2
    with pytest.raises(BadOptionError, match="Did you mean 'Data'"):
        read(body, sheet="Dta")


def far_corner_workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file)
    return file.getvalue()


def workbook_of(rows):
    """With the sheet's XML as given."""
    file, original = io.BytesIO(), zipfile.ZipFile(io.BytesIO(workbook(Data=[[1]])))
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in original.namelist():
            archive.writestr(name, sheet if name.endswith("sheet1.xml") else original.read(name))
    return file.getvalue()


def test_a_workbook_whose_cells_name_no_place():
    rows = "".join(f"<row>{''.join(f'<c><v>{cell}</v></c>' for cell in row)}</row>" for row in NUMBERS.tolist())
    assert_array_equal(prepared(workbook_of(rows), ONE_MEGABYTE).values, NUMBERS)


def test_a_column_of_tensors_is_vectors():
    cells = pa.table({"embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(NUMBERS), "other": NUMBERS[:, 1]})
    assert_array_equal(prepared(as_parquet(cells)).values, NUMBERS)


BOMBS = {
    "gzip": lambda: gzip.compress(bytes(2**22)),
    "parquet of zeros": lambda: as_parquet(pa.table({"a": np.zeros(10**6)})),
    "parquet of one long text": lambda: as_parquet(pa.table({"a": ["x" * 10_000] * 1000})),
    "arrow": lambda: as_arrow(pa.table({"a": np.zeros(200_000)}), compression="zstd"),
    "arrow of overlapping views": lambda: as_arrow(
        pa.table({"v": pa.ListViewArray.from_arrays([0] * 1000, [1000] * 1000, np.zeros(1000))})
    ),
    "xlsx with a far corner": far_corner_workbook,
    "xlsx with a far row": lambda: workbook_of(
        f'<row>{"<c><v>1</v></c>" * 50}</row><row r="5000"><c><v>1</v></c></row>'
    ),
    "xlsx of one long text": lambda: workbook(Data=[["x" * 30_000]] * 100),
}


@pytest.mark.parametrize("name", BOMBS)
def test_bombs_are_refused(name):
    body = BOMBS[name]()
    assert len(body) < 50_000
    with pytest.raises(TooLargeError, match="limit"):
        read(body, ONE_MEGABYTE)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"%PDF-1.7\n", "PDF"),
        (b"<!DOCTYPE html>\n<html>", "HTML"),
        (gzip.compress(FILES["gzip"]), "twice"),
        (np.random.default_rng(0).bytes(5000), "no supported format"),
        (NUMBERS.tobytes(), "no supported format"),
    ],
    ids=["pdf", "html", "twice", "noise", "raw floats"],
)
def test_unsupported_files_are_named(body, cause):
    with pytest.raises(UnsupportedFormatError, match=cause):
        read(body)
