import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

from kmeansd import BadInputError, BadOptionError, TooLargeError
from kmeansd.model import Model
from kmeansd.schema.limits import Limits
from tests.inputs.reading import NUMBERS, fitted, joined, lines, predicted, prepared, text

N = 40
SPREAD = np.random.default_rng(1).permutation(9000)[:N] + 1000


def beside_a_measure(name, cells):
    return pd.DataFrame({name: cells, "measure": NUMBERS[:, 2]}).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("CustomerID", SPREAD, "row id"),
        ("store_id", SPREAD % 5, "row id"),
        ("userid", SPREAD, "row id"),
        ("Invoice No.", SPREAD, "row id"),
        ("", SPREAD, "row id"),
        ("anything", np.arange(N)[::-1] + 1, "row id"),
        ("Kundennummer", SPREAD, "row id"),
        ("CLIENTNUM", SPREAD, "row id"),
        ("respondent", SPREAD, "row id"),
        ("filtered", np.delete(np.arange(N + 3), [5, 9, 30]), "row id"),
        ("Mobile", SPREAD + 4_915_000_000, "code"),
        ("card", SPREAD + 4_000_000_000_000_000, "code"),
        ("price", [f"{'$¥'[n % 2]}{n}" for n in SPREAD], "mixed units"),
        ("price", [f"SEK {n}" for n in SPREAD], None),
        ("children", ["3+" if i % 3 == 0 else i % 3 for i in range(N)], "mixed numbers and text"),
        ("rate", ["#DIV/0!" if i % 3 == 0 else n for i, n in enumerate(SPREAD)], None),
        ("Sales per customer", SPREAD, None),
        ("platinum", SPREAD, None),
        ("Lines of code", SPREAD, None),
        ("milliseconds", SPREAD + 1_700_000_000_000, None),
        ("zip", SPREAD * 9, "code"),
        ("branch", [f"{n:05}" for n in SPREAD], "code"),
        ("tenth", [0.1] * N, "constant"),
        ("joined", [f"2024-01-{n % 28 + 1:02}" for n in SPREAD], "date"),
        ("joined", [f"{n % 28 + 1:02}.03.2024" for n in SPREAD], "date"),
        ("joined", 20240101 + SPREAD % 28, "date"),
        ("city", ["Oslo", "Lima"] * 20, "text"),
        ("nothing", [""] * N, "empty"),
        ("ticket", [f"A/{n}" if i % 3 == 0 else n for i, n in enumerate(SPREAD)], "mixed numbers and text"),
        ("mass", [f"{n} {'kg' if n % 2 else 'g'}" for n in SPREAD], "mixed units"),
        ("amount_paid", SPREAD, None),
        ("number of visits", SPREAD, None),
        ("year", np.arange(N) + 1980, None),
        ("month", [f"{n % 12 + 1:02}" for n in SPREAD], None),
        ("time", SPREAD + 1_700_000_000, None),
        ("distance", SPREAD, None),
    ],
)
def test_each_column_is_used_or_has_a_reason(name, cells, reason):
    column = prepared(beside_a_measure(name, cells)).columns[0]
    assert (column["used"], column.get("reason")) == (reason is None, reason)


def test_a_first_column_that_may_hold_ids_is_warned_of_where_there_is_no_header():
    body = pd.DataFrame(NUMBERS, SPREAD).to_csv(header=False)
    assert "exclude it" in prepared(body).warnings[0]
    assert_array_equal(prepared(body, exclude="#0").values, NUMBERS)


@pytest.mark.parametrize("rows", [2, N])
def test_json_objects_of_records_or_columns_keep_their_rows(rows):
    frame = pd.DataFrame(NUMBERS[:rows], columns=["age", "income", "score"])
    wrapped = f'{{"customers": {frame.to_json(orient="records")}}}'
    for body in (frame.to_json(orient="index"), frame.to_json(orient="columns"), wrapped):
        assert_allclose(prepared(body).values, frame)


def test_our_own_output_is_left_out_when_it_comes_back():
    again = joined([lines()[0] + ",cluster,distance", *(f"{row},{i % 3},0.{i}" for i, row in enumerate(lines()[1:]))])
    assert_array_equal(prepared(again).values, NUMBERS)


def test_blanks_and_damaged_cells_take_the_mean_under_standard_scaling():
    table = prepared("a,b\n1,5\nNA,6\n3,n/a\n#DIV/0!,7\n8,\n4,2\n", scale="standard")
    assert_array_equal(table.values, [[1, 5], [4, 6], [3, 5], [4, 7], [8, 5], [4, 2]])
    assert table.columns[0] == {"name": "a", "used": True, "count": 4, "mean": 4}
    assert table.warnings[:1] == [
        "Column 'a' has 1 cell with no valid number, read as blank: '#DIV/0!' in row 3 (counted from 0)."
    ]


def test_tables_are_standardised_and_centroids_keep_their_units():
    result = fitted(text(), k=3, tol=0).result
    scaler = StandardScaler().fit(NUMBERS)
    assert result.features == ["age", "income", "score"]
    assert_allclose(result.scaling["offset"], scaler.mean_)
    assert_allclose(result.scaling["scale"], scaler.scale_)
    assert_allclose(result.centroids, [NUMBERS[result.labels == label].mean(0) for label in range(3)])
    assert fitted(text(), k=3, metric="cosine").result.scaling is None


@pytest.mark.parametrize("blank", [",", "NA,NA"])
def test_a_row_of_blanks_is_labelled_and_moves_no_centre(blank):
    result = fitted(f"x,y\n0,0\n1,1\n{blank}\n10,10\n11,11\n", k=2).result
    assert len(result.labels) == 5
    assert_allclose(np.sort(result.centroids[:, 0]), [0.5, 10.5])
    assert "row 2" in result.warnings[0]


@pytest.mark.parametrize("write", [str, lambda times: joined(["time", *map(str, times)])], ids=["json", "csv"])
def test_unix_times_keep_their_precision(write):
    times = [1_700_000_000 + 20 * group + jitter for group in range(3) for jitter in (0, 0.5, 1)]
    centroids = fitted(write(times), k=3).result.centroids
    assert_allclose(np.sort(centroids.ravel()) - 1_700_000_000, [0.5, 20.5, 40.5], atol=1e-5)


def test_a_named_text_column_is_one_hot_encoded():
    table = prepared("x,city\n1,Lomé\n2, Oslo \n3,NA\n4,Lome\u0301\n5,Oslo\n", columns="X,city")
    assert table.preprocessor.features == ["x", "city=Lomé", "city=Oslo"]
    assert_array_equal(table.values[:, 1:], [[1, 0], [0, 1], [0.5, 0.5], [1, 0], [0, 1]])
    with pytest.raises(TooLargeError, match="26 distinct values"):
        prepared(text(), Limits(categories=5), columns="name")


def test_columns_are_chosen_by_name_or_position():
    body = text(header=["name", "age", '"income, net"', "score"])
    assert prepared(body, columns="income, net,#1").preprocessor.features == ["income, net", "age"]
    assert prepared(body, exclude=["age"]).columns[1]["reason"] == "excluded"
    with pytest.raises(BadOptionError, match="Did you mean 'score'"):
        prepared(body, columns="scroe")


def test_a_column_gives_the_weights():
    result = fitted("x,w\n0,3\n4,1\n", k=1, weights="w").result
    assert (result.features, result.centroids.tolist()) == (["x"], [[1.0]])
    with pytest.raises(BadInputError, match="Row 1 of the weights column 'w'"):
        prepared("x,w\n0,3\n4,\n", weights="w")


def test_predict_matches_columns_by_name_and_repeats_the_labels():
    outcome = fitted(text(), k=4)
    reordered = pd.DataFrame(NUMBERS[:, ::-1], columns=["Score", "income", "age"]).assign(extra=1)
    for body in (text(), reordered.to_csv(), reordered.to_json(orient="records"), str(NUMBERS.tolist())):
        assert_array_equal(predicted(outcome.model, body).labels, outcome.result.labels)
    with pytest.raises(BadInputError, match="needs a column 'income'"):
        predicted(outcome.model, "age,score\n1,2\n")
    with pytest.raises(BadInputError, match="3 features, but the data has 2"):
        predicted(outcome.model, "[[1, 2]]")


def test_predict_refuses_extras_that_it_cannot_give():
    with pytest.raises(BadOptionError, match="include=profile belongs to a fit"):
        predicted(fitted(text(), k=2).model, text(), include="distances,profile")


def test_predict_prepares_one_row_as_the_model_did():
    model = fitted("x;city\n1,5;a\n2,5;a\n9,5;b\n10,5;b\n", k=2, columns="x,city", scale="none").model
    assert_allclose(predicted(model, "x;city\n2,000;a\n").distances, [0])
    assert_allclose(predicted(model, "x;city\n;a\n").distances, [4])
    assert "'c' in row 0" in predicted(model, "x;city\n2;c\n").warnings[0]


def test_a_matrix_model_takes_a_table_of_as_many_numbers():
    outcome = fitted(str(NUMBERS.tolist()), k=3)
    for body in (text(), joined(lines()[:2]), "a,b,c\n" + ",".join(map(str, NUMBERS[0])) + "\n"):
        assert predicted(outcome.model, body).labels[0] == outcome.result.labels[0]


def test_start_from_keeps_cluster_numbers_and_preprocessing():
    first = fitted(text(), k=4)
    again = fitted(joined(lines() + lines()[1:4]), start=first.model, start_from="id").result
    assert_array_equal(again.scaling["scale"], first.result.scaling["scale"])
    assert np.mean(again.labels[:N] == first.result.labels) > 0.8
    assert fitted(text(), start=first.model, start_from="id", algorithm="medians").model.metric == "manhattan"
    with pytest.raises(BadOptionError, match="has 4 centres"):
        fitted(text(), start=first.model, start_from="id", k=2)


def test_categories_ignore_letter_case_and_keep_the_commonest_spelling():
    outcome = fitted("x,config\n1,free \n2,Free\n3,PLUS\n4,Free\n5,Plus\n6,Plus\n", k=2, columns="x,config")
    assert outcome.result.features == ["x", "config=Free", "config=Plus"]
    assert outcome.prepared.values[:, 1].tolist() == [1, 1, 0, 1, 0, 0]
    assert predicted(outcome.model, "x,config\n1,FREE\n").warnings == []
    assert predicted(outcome.model, '[{"x": 1, "config": null}]').distances.size == 1


def test_a_damaged_word_is_named_once():
    warning = prepared(beside_a_measure("age", ["unknown" if i % 9 == 1 else n for i, n in enumerate(SPREAD)])).warnings
    assert warning == [
        "Column 'age' has 5 cells with no valid number, read as blank: 'unknown' in row 1 (counted from 0)."
    ]


def test_predict_warns_of_a_column_with_no_values():
    [warning] = predicted(fitted(text(), k=2).model, "age,income,score\n30,,1\n40,,2\n").warnings
    assert "'income' has no values" in warning


def test_a_model_of_vectors_takes_vectors_or_a_matrix_but_no_table_of_other_numbers():
    records = [{"embedding": row} for row in NUMBERS.tolist()]
    outcome = fitted(json.dumps(records), k=3)
    model, beside_others = Model.from_bytes(outcome.model.to_bytes()), [{"other": [1, 2]} | each for each in records]
    for body in (json.dumps(beside_others), str(NUMBERS.tolist()), text(NUMBERS.tolist(), header=None)):
        assert_array_equal(predicted(model, body).labels, outcome.result.labels)
    with pytest.raises(BadInputError, match="needs a column of vectors, like the 'embedding'"):
        predicted(model, text())


@pytest.mark.parametrize("rows", [3, 3000, 40_000])
def test_columns_of_any_length_and_type_are_summarized_as_pandas_does(rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 30)) * 100).add_prefix("m").mask(np.eye(rows, 30, dtype=bool))
    frame = frame.astype({"m3": np.float32}).assign(
        few=rng.permutation(rows) % 7, money=frame.m5.map("${:,.2f}".format)
    )
    expected = frame.assign(money=frame.m5.round(2)).astype(float)
    for body in (frame.to_parquet(), frame.to_csv(index=False)):
        table = prepared(body, scale="standard")
        assert_allclose(table.values, expected.fillna(expected.mean()), rtol=1e-6, atol=1e-5)
        assert [column["count"] for column in table.columns] == expected.count().tolist()
