"""Logs, caps and imputed blanks: what they mend, what must survive them, and how a model repeats them."""

import math
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import kmeansd
from kmeansd import BadInputError, BadOptionError
from kmeansd.model import Model
from kmeansd.runtime.archive import pack, unpack
from tests.inputs.reading import fitted, predicted, prepared


def groups(centers, sizes, spread=1.0, seed=0):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(seed).normal(np.array(centers, float)[classes], spread)
    return pd.DataFrame(values, columns=["spend", "visits"]), classes


@pytest.fixture(scope="module")
def customers():
    """Spend has a long tail, and age has one wild value."""
    rng, classes = np.random.default_rng(0), np.arange(600) % 2
    frame = pd.DataFrame({"spend": rng.lognormal(4 + 3 * classes, 0.8), "age": rng.normal(30 + 20 * classes, 5)})
    frame.loc[7, "age"] = 9000
    return frame, classes


def prepare_as_told(frame, scaling):
    frame = frame.astype(float)
    for cap in scaling.get("caps", []):
        frame[cap["feature"]] = frame[cap["feature"]].clip(cap["low"], cap["high"])
    for log in scaling.get("logs", []):
        frame[log["feature"]] = np.arcsinh(frame[log["feature"]] / log["divisor"])
    return (frame.to_numpy() - scaling["offset"]) / scaling["scale"]


@pytest.mark.parametrize("seed", range(5))
def test_a_long_tail_gives_segments_of_usable_size(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(3, 1.6, (1000, 3)).round(), columns=["likes", "shares", "comments"])
    result = kmeansd.fit(frame, k=4)
    assert [log["feature"] for log in result.scaling["logs"]] == list(frame)
    assert result.sizes.min() > 100
    assert kmeansd.fit(frame, k=4, scale="standard").sizes.max() > 800


@pytest.mark.parametrize("wild", [99999, -99999])
def test_a_wild_value_takes_no_cluster_and_is_named(wild):
    frame, classes = groups([[10, 10], [30, 10], [20, 30]], [100] * 3)
    frame.loc[42, "spend"] = wild
    result = kmeansd.fit(frame, k=3)
    assert adjusted_rand_score(np.delete(classes, 42), np.delete(result.labels, 42)) == 1
    assert f"'spend' has {wild} in row 42" in result.warnings[0]
    assert "logs" not in result.scaling


@pytest.mark.parametrize(
    ("centers", "sizes", "spread"),
    [
        ([[100, 10], [300, 300], [5000, 150]], [1000, 1000, 10], 30),
        ([[100, 100], [3000, 100]], [500, 3], 10),
        ([[150, 350], [180, 380], [210, 350], [440, 400], [540, 300]], [2000, 2000, 2000, 100, 100], 4),
    ],
)
def test_a_group_of_similar_far_rows_stays_a_cluster(centers, sizes, spread):
    frame, classes = groups(centers, sizes, spread)
    result = kmeansd.fit(frame, k=len(sizes))
    assert adjusted_rand_score(classes, result.labels) > 0.99
    assert result.sizes.min() == min(sizes)
    assert result.scaling.keys() == {"offset", "scale"}


def test_big_spenders_stay_a_cluster_beyond_a_long_tail():
    rng = np.random.default_rng(0)
    spend = np.append(rng.lognormal(4, 0.9, 2000), rng.normal(20_000, 1500, 10))
    labels = kmeansd.fit(pd.DataFrame({"spend": spend, "age": rng.normal(40, 9, 2010)}), k=3).labels
    assert_array_equal(np.flatnonzero(labels == labels[-1]), np.arange(2000, 2010))


def test_numbered_columns_on_one_scale_are_left_as_they_are():
    digits = load_digits(as_frame=True)
    result = kmeansd.fit(digits.data, k=10)
    assert result.scaling is None
    assert adjusted_rand_score(digits.target, result.labels) > 0.6
    assert kmeansd.fit(digits.data * np.geomspace(1, 1e4, 64), k=2).scaling is not None


def test_a_rare_flag_keeps_its_values_and_takes_no_cluster():
    frame, classes = groups([[10, 10], [30, 10], [20, 30]], [300] * 3)
    result = kmeansd.fit(frame.assign(complained=np.arange(900) == 5), k=3)
    assert adjusted_rand_score(classes, result.labels) == 1
    assert (result.warnings, result.centroids[:, 2].max()) == ([], pytest.approx(1 / 300))


def test_scaling_is_enough_to_label_in_sql(customers):
    frame, classes = customers
    result = kmeansd.fit(frame, k=2)
    assert adjusted_rand_score(classes, result.labels) > 0.9
    [log], [cap], (spend_scale, age_scale) = result.scaling["logs"], result.scaling["caps"], result.scaling["scale"]
    database = sqlite3.connect(":memory:")
    database.create_function("asinh", 1, math.asinh)
    frame.to_sql("customers", database, index_label="id")
    pd.DataFrame(result.centroids, columns=result.features).to_sql("centroids", database, index_label="label")
    spend = f"(asinh(r.spend / {log['divisor']}) - asinh(c.spend / {log['divisor']})) / {spend_scale}"
    age = f"(min(r.age, {cap['high']}) - c.age) / {age_scale}"
    query = f"SELECT label, min({spend} * {spend} + {age} * {age}) FROM customers r, centroids c GROUP BY id"
    labels, squares = zip(*database.execute(query), strict=True)
    database.close()
    assert_array_equal(labels, result.labels)
    assert sum(squares) == pytest.approx(result.inertia)


def test_init_history_and_projection_are_in_the_units_of_the_data(customers):
    frame, init = customers[0], [[50.0, 30.0], [1000.0, 50.0]]
    result = kmeansd.fit(frame, init=init, algorithm="batch", include=["history", "projection"])
    assert_allclose(result.start["centroids"], init)
    assert_allclose(result.history[-1]["centroids"], result.centroids)
    assert_allclose(result.projection["centers"], result.centroids)
    assert_array_equal(result.projection["frames"][-1]["labels"], result.projection["labels"])


def test_medoids_are_rows_as_they_came(customers):
    result = kmeansd.fit(customers[0], k=3, algorithm="medoids")
    assert_array_equal(result.centroids, customers[0].to_numpy()[result.medoids])


def test_a_frame_as_init_is_matched_as_columns_are():
    frame = pd.DataFrame({"Age": [20, 21, 60, 61.0], "Annual Income": [100, 101, 10, 11.0]})
    result = kmeansd.fit(frame, init=pd.DataFrame({"annual_income": [100, 10], "age": [20, 60]}), include=["history"])
    assert_allclose(result.start["centroids"], [[20, 100], [60, 10]])


def test_a_matrix_is_robustly_scaled_on_request(customers, tmp_path):
    frame, values = customers[0], customers[0].to_numpy(copy=True)
    result = kmeansd.fit(values, k=2, scale="robust")
    assert_allclose(result.centroids, kmeansd.fit(frame, k=2).centroids)
    result.save(tmp_path / "a.model")
    assert_array_equal(kmeansd.predict(tmp_path / "a.model", values).labels, result.labels)
    values[3, 1] = np.inf
    with pytest.raises(BadInputError, match="row 3, column 1"):
        kmeansd.predict(result, values)


def test_one_init_range_takes_no_logs(customers):
    assert "logs" not in kmeansd.fit(customers[0], k=2, init="uniform", init_range=[0, 100]).scaling
    with pytest.raises(BadOptionError, match="scale=robust"):
        kmeansd.fit(customers[0], k=2, init="uniform", init_range=[0, 100], scale="robust")


def test_a_stored_model_repeats_codes_logs_caps_and_filling(customers):
    frame = customers[0].copy()
    frame.loc[::9, "spend"], frame.loc[1::13, "age"] = np.nan, -999
    outcome = fitted(body := frame.to_csv(index=False), k=4, include="distances", tol=0)
    model = Model.from_bytes(outcome.model.to_bytes())
    assert_allclose(predicted(model, body).distances, outcome.result.distances)
    assert_allclose(predicted(model, frame[:2].to_csv(index=False)).distances, outcome.result.distances[:2])
    again = fitted(body, start=model, start_from="id").result
    assert_allclose(again.centroids, outcome.result.centroids)
    assert again.scaling["logs"] == outcome.result.scaling["logs"]


def test_only_a_model_that_0_1_0_reads_rightly_keeps_its_format(customers):
    matrix, table = str(customers[0].to_numpy().tolist()), customers[0].to_csv()
    outcomes = fitted(matrix, k=2), fitted(matrix, k=2, scale="robust"), fitted(table, k=2)
    assert [unpack(each.model.to_bytes())["version"] for each in outcomes] == [1, 2, 2]


def test_a_model_of_format_1_fills_with_its_means_and_knows_no_codes_or_magnitudes():
    ingredients = [{"name": "a", "fill": 1.0}, {"name": "b", "fill": 2.0}]
    fields = {"version": 1, "metric": "euclidean", "recipe": {"kind": "table", "width": 2, "ingredients": ingredients}}
    arrays = {"centroids": np.zeros((1, 2)), "centers": np.zeros((1, 2)), "counts": np.ones(1)}
    model = Model.from_bytes(pack(fields | arrays))
    assert_allclose(predicted(model, "a,b\n0,\n-999,0\n-999,0\n3,4\n5K,0\n").distances, [2, 999, 999, 5, 1])
    assert_allclose(predicted(fitted("a\n1\n3\n", k=1).model, "a\n5K\n").distances, [4998])


def test_a_row_with_one_value_joins_the_rows_like_it():
    rows = "p,1,1,1,1 q,2,2,2,2 r,1,2,1,2 s,2,1,2,1 t,40,40,40,40 u,41,41,41,41 v,,,,40 w,1,1,2,2"
    body = "\n".join(["place,y1,y2,y3,y4", *rows.split()])
    assert fitted(body, k=2).result.labels.tolist() == [0, 0, 0, 0, 1, 1, 1, 0]
    assert_allclose(prepared(body, scale="standard").values[6], [88 / 7, 88 / 7, 89 / 7, 40])


@pytest.mark.parametrize("n_columns", [6, 60])
def test_blanks_are_filled_far_better_than_by_the_mean(n_columns):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(500, 2)) @ rng.normal(size=(2, n_columns)) + rng.normal(0, 0.1, (500, n_columns))
    is_blank = rng.random(truth.shape) < 0.25
    table = prepared(pd.DataFrame(truth).add_prefix("m").mask(is_blank).to_csv(index=False))
    assert np.std((table.values - truth)[is_blank]) < 0.4 * np.std(truth[is_blank])
    assert_array_equal(table.values[~is_blank], truth[~is_blank])
    assert any("Many cells are blank in 'm" in warning for warning in table.warnings)


def test_the_order_of_the_rows_changes_no_log_or_cap(customers):
    frame = customers[0]
    first, second = (kmeansd.fit(each, k=2).scaling for each in (frame, frame.sample(frac=1, random_state=0)))
    assert_allclose(prepare_as_told(frame, first), prepare_as_told(frame, second))
