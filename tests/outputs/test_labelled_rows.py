import csv
import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kmeansd
from tests.answers import as_csv, as_png, customers, hostile_csv, outcome_of, predicted, rendered


def rows_of(content, delimiter=","):
    return list(csv.reader(io.StringIO(content.decode(), newline=""), delimiter=delimiter))


def written_cells(cells):
    table = pa.table({"x": np.arange(len(cells)) * 1.5, "note": pa.array(cells, pa.string())})
    return [row[1] for row in rows_of(rendered(table, "csv", k=1, columns="x"))[1:]]


def test_csv_is_the_input_lines_with_the_labels_and_distances_of_the_result():
    body = as_csv(customers())
    result, lines = kmeansd.fit(body, k=4, include="distances"), rendered(body, "csv", k=4).splitlines()
    cells, clusters, distances = zip(*(line.rsplit(b",", 2) for line in lines), strict=True)
    assert list(cells) == body.splitlines()
    assert (clusters[0], distances[0]) == (b"cluster", b"distance")
    assert list(map(int, clusters[1:])) == result.labels.tolist()
    assert list(map(float, distances[1:])) == result.distances.tolist()


def test_rows_stay_in_order_across_batches_and_threads():
    values = np.random.default_rng(0).integers(-999, 999, (300_000, 2))
    body = as_csv(pd.DataFrame(values, columns=["a", "b"]))
    labels = kmeansd.fit(body, k=2, max_iter=2).labels
    for output, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        back = read(io.BytesIO(rendered(body, output, k=2, max_iter=2)))
        assert np.array_equal(back[["a", "b"]].astype(int), values)
        assert np.array_equal(back.cluster, labels)


def test_semicolons_and_decimal_commas_are_kept():
    rows = rows_of(rendered(as_csv(customers(), sep=";", decimal=","), "csv", k=4), ";")
    assert len(rows[1]) == 8
    assert "," in rows[1][1]
    assert "," in rows[1][-1]


@pytest.mark.parametrize("output", ["csv", "parquet"])
@pytest.mark.parametrize("header", [True, False])
def test_our_output_can_come_back_in(output, header):
    once = rendered(as_csv(customers(), header=header), output, k=4)
    twice = pd.read_csv(io.BytesIO(rendered(once, "csv", k=4)))
    assert list(twice.columns[-4:]) == ["cluster", "distance", "cluster_2", "distance_2"]
    assert len(twice) == 200
    assert twice.cluster.equals(twice.cluster_2)


def test_formulas_become_text_and_numbers_never_do():
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\rx", " =1+1", '="007"', "-2+3+cmd|' /C calc'!A0", "=5"]
    harmless = ["-5", "+5", "-1.5e-3", "-1,234.50", "-1,5", "-$3", "-58%", " -7", "-", "", "a=b", "007", " x"]
    assert written_cells(formulas + harmless) == ["'" + cell for cell in formulas] + harmless


def test_a_heading_that_is_a_formula_becomes_text_in_csv_alone():
    assert rows_of(rendered(hostile_csv(), "csv", k=2))[0][2] == "'=1+1"
    assert parquet.read_table(io.BytesIO(rendered(hostile_csv(), "parquet", k=2))).column_names[2] == "=1+1"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text("=+-@\t\r\n ,;\"'1é", max_size=5), min_size=1, max_size=8))
def test_any_text_is_read_back_and_starts_no_formula(cells):
    for cell, written in zip(cells, written_cells(cells), strict=True):
        assert written in (cell or "", f"'{cell}")
        assert not written.lstrip().startswith(("=", "@"))


def test_typed_columns_keep_their_types_in_parquet_and_are_spelled_out_in_csv():
    table = pa.table(
        {
            "x": [-1.5, 2.5],
            "price": [decimal.Decimal("-1.10"), None],
            "day": [datetime.date(2024, 1, 31), None],
            "member": [True, False],
            "tags": [["a", "b"], None],
            "kind": pa.array(["=x", "y"]).dictionary_encode(),
            "raw": [b"\xff", None],
        }
    )
    back = parquet.read_table(io.BytesIO(rendered(table, "parquet", k=1, columns="x")))
    assert back.select(table.column_names).to_pylist() == table.to_pylist()
    _, first, second = rows_of(rendered(table, "csv", k=1, columns="x"))
    assert first[:6] == ["-1.5", "-1.10", "2024-01-31", "true", '["a","b"]', "'=x"]
    assert second[:7] == ["2.5", "", "", "false", "", "y", ""]


def test_parquet_keeps_leading_zeros():
    back = pd.read_parquet(io.BytesIO(rendered(as_csv(customers()), "parquet", k=4)))
    assert back.customer_id.tolist() == customers().customer_id.tolist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_a_matrix_and_its_predictions(dtype):
    matrix = np.array([[-1, 1], [-2, 1], [50, 60]], dtype)
    assert [row[:3] for row in rows_of(rendered(matrix, "csv", k=2))[:2]] == [["#0", "#1", "cluster"], ["-1", "1", "0"]]
    assert rows_of(predicted(outcome_of(matrix, k=2).model, [[53, 64]], "csv"))[1] == ["53", "64", "1", "5"]


def test_an_image_is_a_row_for_each_pixel():
    pixels = np.array([[[9, 9, 9], [200, 0, 0]], [[9, 9, 9], [9, 9, 9]]], np.uint8)
    back = pd.read_csv(io.BytesIO(rendered(as_png(Image.fromarray(pixels)), "csv", k=2)))
    assert back.red.tolist() == [9, 200, 9, 9]
    assert back.cluster.tolist() == [0, 1, 0, 0]
