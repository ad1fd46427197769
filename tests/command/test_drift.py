"""Predict's warnings of rows that are unlike the model's own, and its anomaly scores."""

import json
import pickle
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits

import kmeansd
from kmeansd.runtime.archive import unpack
from tests.answers import as_png
from tests.server.test_stored_folders import STORED


def draw_people(n_rows, seed):
    """They are sorted by age, one income is wild, and the oldest seldom give their visits."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "age": np.sort(rng.integers(18, 80, n_rows)),
            "income": rng.normal(50_000, 12_000, n_rows).clip(9_000).round(2),
            "visits": rng.poisson(4, n_rows).astype(float),
            "spent": rng.lognormal(3, 1.2, n_rows).round(2),
            "plan": rng.choice(["basic", "family"], n_rows),
        }
    )
    people.loc[n_rows // 3, "income"] = 666_666
    people.loc[rng.random(n_rows) < np.where(people.age > 70, 0.8, 0.01), "visits"] = None
    return people


PEOPLE, NEXT_MONTH = draw_people(2000, 0), draw_people(500, 1).drop(index=500 // 3).reset_index(drop=True)


@pytest.fixture(scope="module")
def model():
    return kmeansd.fit(PEOPLE, k=4, columns=list(PEOPLE))


def warnings_of(model, rows):
    return kmeansd.predict(model, rows).warnings


@pytest.mark.parametrize("n_rows", [1, 5, 499])
def test_income_in_cents_is_named(model, n_rows):
    [warning] = warnings_of(model, NEXT_MONTH[:n_rows].assign(income=NEXT_MONTH.income * 100))
    assert "Column 'income'" in warning
    assert f"{NEXT_MONTH.income[0] * 100:,.0f}" in warning


@pytest.mark.parametrize(("name", "factor"), [("income", 0.001), ("income", 2.2), ("visits", 0.01), ("spent", 100)])
def test_other_changes_of_unit_are_named(model, name, factor):
    [warning] = warnings_of(model, NEXT_MONTH.assign(**{name: NEXT_MONTH[name] * factor}))
    assert f"Column '{name}'" in warning


def test_one_row_in_cents_is_found_among_very_many(model):
    rows = pd.concat([NEXT_MONTH] * 40, ignore_index=True)
    rows.loc[12_345, "income"] = 5_000_000
    [warning] = warnings_of(model, rows)
    assert "'income'" in warning
    assert "row 12345" in warning


@pytest.mark.parametrize("name", ["income", "visits", "plan"])
def test_a_column_that_is_now_mostly_blank_is_named(model, name):
    [warning] = warnings_of(model, NEXT_MONTH.assign(**{name: NEXT_MONTH[name][::10]}))
    assert f"Column '{name}' is blank in 9" in warning


@pytest.mark.parametrize(("key", "typed"), [("income", "incme"), ("visits", "Visits"), ("visits", "calls")])
def test_a_key_misspelt_in_one_record_is_named(model, key, typed):
    records = NEXT_MONTH.dropna().to_dict("records")
    records[77][typed] = records[77].pop(key)
    [warning] = warnings_of(model, json.dumps(records).encode())
    assert all(part in warning for part in (f"'{key}'", f"'{typed}'", "row 77"))


def test_a_new_category_is_named(model):
    [warning] = warnings_of(model, NEXT_MONTH.replace("family", "duo"))
    assert "'plan'" in warning


@given(st.integers(1, len(PEOPLE)) | st.integers(1, 5), st.integers(0, 2**32), st.booleans())
@settings(max_examples=100, derandomize=True, deadline=None)
def test_no_sample_or_run_of_its_own_rows_raises_an_alarm(model, size, seed, is_run):
    start = seed % (len(PEOPLE) - size + 1)
    assert not warnings_of(
        model, PEOPLE[start : start + size] if is_run else PEOPLE.sample(size, random_state=seed % 2**32)
    )


def test_no_column_is_blamed_for_the_ends_of_data_that_was_only_sampled():
    rows = np.random.default_rng(0).gamma(4, size=(100_000, 2))
    fitted = kmeansd.fit(rows, k=2)
    assert "'#0'" not in str(warnings_of(fitted, rows[rows[:, 0].argsort()[-100:]]))
    assert "'#0'" in warnings_of(fitted, rows[:100] * [100, 1])[0]


def test_a_mostly_blank_column_is_named_only_once_it_has_next_to_no_values():
    def keep_one_in(step):
        return PEOPLE.assign(spent=PEOPLE.spent[::step])

    fitted = kmeansd.fit(keep_one_in(5), k=2, columns=["age", "spent"])
    assert not warnings_of(fitted, keep_one_in(20))
    assert "'spent' is blank" in warnings_of(fitted, keep_one_in(100))[0]


def test_its_oddest_rows_and_next_months_raise_no_alarm(model):
    for rows in (
        PEOPLE.nlargest(1, "income"),
        PEOPLE.nlargest(50, "spent"),
        PEOPLE[PEOPLE.visits.isna()][:1],
        NEXT_MONTH,
    ):
        assert not warnings_of(model, rows)


def test_a_wild_row_that_a_large_fit_did_not_sample_raises_no_alarm():
    values = np.random.default_rng(0).normal(size=(50_000, 3))
    values[[11, 22, 33], [0, 1, 2]] = 500
    model = kmeansd.fit(values, k=2, algorithm="batch", init="rows")
    assert not any(warnings_of(model, values[[row]]) for row in (11, 22, 33))
    assert "'#1'" in warnings_of(model, [[0, 1e5, 0]])[0]


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"metric": "manhattan"}, {"scale": "robust"}])
def test_a_matrix_names_its_column_by_position(options):
    fitted, held_out = np.array_split(np.random.default_rng(0).permutation(load_digits().data), 2)
    model = kmeansd.fit(fitted, k=10, **options)
    assert not warnings_of(model, held_out)
    held_out[:, 20] *= 100
    assert any("'#20'" in warning for warning in warnings_of(model, held_out))


def test_a_vectors_length_is_no_change_under_cosine():
    vectors = load_digits().data
    assert not warnings_of(kmeansd.fit(vectors, k=10, metric="cosine"), vectors * 100)


def test_rows_that_are_new_only_as_a_whole_are_told():
    rng = np.random.default_rng(0)
    diagonal = rng.random((2000, 1)) + rng.normal(0, 0.01, (2000, 4))
    [warning] = warnings_of(kmeansd.fit(diagonal, k=5), rng.random((200, 4)))
    assert "farther from every centre" in warning


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "haversine"])
def test_a_score_is_above_one_beyond_99_percent_of_the_fitted_rows(metric):
    rng = np.random.default_rng(0)
    values, new = rng.normal(30, 5, (1000, 2)), rng.normal(30, 9, (300, 2))
    model = kmeansd.fit(values, k=3, metric=metric, include=["distances"])
    assert np.count_nonzero(kmeansd.predict(model, values, include=["anomalies"]).anomaly_scores > 1) == 10
    prediction = kmeansd.predict(model, new, include=["anomalies"], nearest=2)
    assert prediction.anomaly_scores == pytest.approx(prediction.distances / np.sort(model.distances)[989])


def test_a_large_fit_estimates_that_share():
    values = np.sort(np.random.default_rng(0).normal(size=(100_000, 2)), axis=0)
    scores = kmeansd.predict(kmeansd.fit(values, k=3), values, include=["anomalies"]).anomaly_scores
    assert np.mean(scores > 1) == pytest.approx(0.01, abs=0.003)


def test_capping_does_not_hide_a_wild_value(model):
    rows = PEOPLE.iloc[[5, 5, 5]].assign(income=[2e5, 2e7, 1e200])
    prediction = kmeansd.predict(model, rows, include=["anomalies"])
    assert len(set(prediction.distances)) == 1
    assert 1 < prediction.anomaly_scores[0] < prediction.anomaly_scores[1] / 50 < prediction.anomaly_scores[2] < np.inf


def test_scores_are_finite_where_every_row_is_a_centre():
    scores = kmeansd.predict(kmeansd.fit([[0], [1]], k=2), [[1], [3]], include=["anomalies"]).anomaly_scores
    assert scores[0] == 0
    assert 1 < scores[1] < np.inf


def test_a_picture_is_scored_by_pixel_and_never_warned_of():
    pixels = np.random.default_rng(0).integers(0, 60, (40, 50, 3), np.uint8)
    model = kmeansd.fit(as_png(Image.fromarray(pixels)), k=4)
    assert (
        np.count_nonzero(
            kmeansd.predict(model, as_png(Image.fromarray(pixels)), include=["anomalies"]).anomaly_scores > 1
        )
        <= 20
    )
    assert not warnings_of(model, as_png(Image.fromarray(pixels + 190)))


def test_an_online_update_remembers_the_earlier_rows(model):
    updated = kmeansd.fit(NEXT_MONTH[:20], start_from=model, algorithm="online")
    assert not warnings_of(updated, PEOPLE)
    assert np.mean(kmeansd.predict(updated, PEOPLE, include=["anomalies"]).anomaly_scores > 1) < 0.02


def test_a_model_keeps_no_row_and_is_not_changed_by_editing_them(tmp_path):
    values = np.random.default_rng(0).normal(size=(500, 3))
    model, own = kmeansd.fit(values, k=3), values.copy()
    values *= 100
    pickled = pickle.dumps(model)
    model.save(tmp_path / "a.model")
    assert not any(value.tobytes() in pickled for value in own.flat)
    assert not np.isin(unpack(tmp_path / "a.model")["baseline_features"], own).any()
    for copy in (model, pickle.loads(pickled), tmp_path / "a.model"):
        assert not warnings_of(copy, own)
        assert len(warnings_of(copy, values)) == 3


def test_an_older_model_says_what_it_lacks_and_a_refit_adds_it(tmp_path):
    with ZipFile(STORED / "0.1.0.zip") as archive:
        model, rows = archive.extract("files/matrix.model", tmp_path), archive.read("files/matrix")
    [warning] = warnings_of(model, rows)
    assert "no record of the rows" in warning
    with pytest.raises(kmeansd.BadOptionError, match=r"0\.1\.0"):
        kmeansd.predict(model, rows, include=["anomalies"])
    assert not kmeansd.predict(kmeansd.fit(rows, start_from=model), rows, include=["anomalies"]).warnings


def test_a_fit_refuses_anomalies_by_name():
    with pytest.raises(kmeansd.BadOptionError, match="belongs to predict"):
        kmeansd.fit(PEOPLE, include=["anomalies"])


@pytest.mark.parametrize("columns", [["latitude", "longitude"], ["latitude", "longitude", "depth"]])
def test_places_across_the_date_line_are_compared_in_either_convention(columns):
    values = np.random.default_rng(0).normal([-17, 180, 50], [3, 3, 9], (1000, 3))
    to_360 = pd.DataFrame(values, columns=["latitude", "longitude", "depth"])[columns]
    to_180 = to_360.assign(longitude=(to_360.longitude + 180) % 360 - 180)
    model = kmeansd.fit(to_180, k=3)
    for rows in (to_180, to_360):
        prediction = kmeansd.predict(model, rows, include=["anomalies"])
        assert not prediction.warnings
        assert np.count_nonzero(prediction.anomaly_scores > 1) == 10
    assert "'latitude'" in warnings_of(model, to_180.assign(latitude=-to_180.latitude))[0]
