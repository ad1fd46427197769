"""Codes for a blank, text columns, booleans, dates, and numeric columns that are no features."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import kmeansd
from kmeansd import BadInputError, BadOptionError
from tests.inputs.reading import fitted, predicted, prepared

AIR = "temp,co\n10,1\n11,1.2\n10,0.9\n30,5\n31,5.2\n29,4.9\n-200,-200\n-200,-200\n"
N = 60
NOISE = np.random.default_rng(0).normal(size=N).round(3)


def as_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def reasons(table):
    return {column["name"]: column["reason"] for column in table.columns if not column["used"]}


def test_a_repeated_negative_extreme_is_a_blank():
    result = fitted(AIR, k=2).result
    assert_allclose(np.sort(result.centroids[:, 0]), [31 / 3, 30])
    assert result.columns[0] == {"name": "temp", "used": True, "count": 6, "mean": 121 / 6, "missing": [-200]}
    assert "-200 was read as a blank in 'temp', 'co'" in result.warnings[0]
    assert fitted(AIR, k=2, missing="none").result.centroids.min() == pytest.approx(-200)


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([-9, -9, *np.arange(N - 2) % 5 + 1], [-9]),
        ([-999, -999, -99, -99, *np.arange(N - 4) % 20], [-999, -99]),
        ([-9999, -9999, *range(20_000, 20_000 + 900 * (N - 2), 900)], [-9999]),
        (np.arange(N) % 3 - 1, None),
        (np.arange(N) % 2 * 2 - 1, None),
        (np.arange(N) % 11 - 5, None),
        ([0, 0, *NOISE[2:] + 500], None),
        ([1, 1, *[0] * (N - 2)], None),
        ([-122.42, -122.42, *NOISE[2:] + 10], None),
        ([999, 999, *np.arange(N - 2) * 15 + 50], None),
    ],
)
def test_codes_are_told_from_values(cells, codes):
    table = prepared(as_csv(noise=NOISE, value=cells))
    assert table.columns[1].get("missing") == codes
    assert any("'missing'" in warning for warning in table.warnings) == bool(codes)


def test_a_positive_code_is_kept_with_a_warning_until_it_is_named():
    body = as_csv(age=[9999] * 4 + list(np.arange(N - 4) % 40 + 20), noise=NOISE)
    kept = prepared(body)
    assert kept.values.max() == 9999
    assert "name it in 'missing'" in kept.warnings[0]
    for missing in ("9999", "-1,9999", [9999], 9999):
        named = prepared(body, missing=missing)
        assert (named.values.max(), named.warnings) == (59, [])


@pytest.mark.parametrize("fields", [{"missing": "NA"}, {"missing": "[[1]]"}, {"missing": "inf"}, {"categories": "all"}])
def test_a_bad_value_is_refused(fields):
    with pytest.raises(BadOptionError, match=next(iter(fields))):
        prepared(AIR, **fields)


@pytest.mark.parametrize("fields", [{"missing": "-1"}, {"categories": "use"}])
def test_a_matrix_and_a_model_refuse_the_options_of_a_table(fields):
    for body, more in (("[[1], [2]]", {}), (AIR, {"start_from": "id"})):
        with pytest.raises(BadOptionError, match=next(iter(fields))):
            prepared(body, **fields, **more)


@pytest.mark.parametrize("scale", ["auto", "standard", "minmax"])
def test_a_text_column_weighs_no_more_than_a_numeric_one(scale):
    body = "sales,region\n1,n\n2,e\n1,s\n90,n\n91,e\n90,s\n"
    labels = fitted(body, k=2, columns="sales,region", scale=scale).result.labels
    assert adjusted_rand_score(labels, [0, 0, 0, 1, 1, 1]) == 1


def test_the_answers_of_a_survey_are_used():
    body = (
        "q1,q2,age\nAgree,Agree,20\nAgree,Strongly agree,60\nStrongly agree,Agree,41\n"
        "Disagree,Disagree,21\nStrongly disagree,Disagree,61\nDisagree,Strongly disagree,40\n"
    )
    assert reasons(prepared(body)) == {}
    assert reasons(prepared(body, categories="ignore")) == {"q1": "text", "q2": "text"}
    assert adjusted_rand_score(fitted(body, k=2).result.labels, [0, 0, 0, 1, 1, 1]) == 1


SCALES = [
    ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"],
    ["Very dissatisfied", "Somewhat dissatisfied", "No opinion", "Somewhat satisfied", "Very satisfied"],
    ["Not at all likely", "Not very likely", "Not sure", "Very likely", "Extremely likely"],
]


def test_a_short_survey_is_divided_by_its_answers_rather_than_by_age():
    rng, classes = np.random.default_rng(0), np.arange(300) % 2
    steps = rng.normal(0.6 + 2.8 * classes, 0.7, (3, 300)).round().clip(0, 4).astype(int)
    frame = pd.DataFrame({f"q{n}": np.array(SCALES[n])[steps[n]] for n in range(3)}).mask(rng.random((300, 3)) < 0.03)
    frame["age"] = rng.integers(18, 70, 300)
    result = kmeansd.fit(frame, k=2, include=["profile"])
    assert adjusted_rand_score(classes, result.labels) > 0.9
    for column, scale in zip(result.columns, SCALES, strict=False):
        assert column["scores"] == dict(zip(scale, range(-2, 3), strict=True))
    assert all(each["value"] in SCALES[int(each["column"][1])] for each in result.profile[0]["common_values"])
    assert_array_equal(kmeansd.predict(result, frame).labels, result.labels)

    new = pd.DataFrame({"q0": ["Pass", "AGREE"], "q1": "Very satisfied", "q2": "Very likely", "age": 30})
    unseen, blank = (kmeansd.predict(result, each, include=["distances"]) for each in (new, new.replace("Pass", None)))
    assert "1 cell that the model has not seen" in unseen.warnings[0]
    assert_allclose(unseen.distances, blank.distances)


@pytest.mark.parametrize(
    "values",
    [("male", "female", "other"), ("Employed", "Unemployed", "Student"), ("Paid early", "Paid late", "Not paid")],
)
def test_kinds_that_share_a_word_are_no_rating_scale(values):
    assert prepared(as_csv(kind=values * 20, x=NOISE), categories="use").values.shape[1] == 4


def test_a_table_of_text_alone_is_clustered():
    rng, classes = np.random.default_rng(0), np.arange(300) % 3
    answers = np.where(rng.random((300, 8)) < 0.9, classes[:, None], rng.integers(0, 3, (300, 8)))
    frame = pd.DataFrame(np.array(["red", "green", "blue"])[answers]).add_prefix("q").mask(rng.random((300, 8)) < 0.1)
    result = kmeansd.fit(frame.assign(name=[f"Person {n}" for n in range(300)]), k=3)
    assert adjusted_rand_score(classes, result.labels) > 0.95
    assert_array_equal(kmeansd.predict(result, frame).labels, result.labels)


def test_text_that_is_unrelated_to_every_other_column_is_left_out():
    rng, classes = np.random.default_rng(0), np.arange(200) % 4
    numbers = {"income": rng.normal(classes % 2 * 8), "spend": rng.normal(classes // 2 * 8)}
    texts = {name: rng.choice(["yes", "no"], 200) for name in ("gender", "mail", "app")}
    result = fitted(as_csv(**numbers, **texts, plan=np.array(["a", "b"])[classes % 2]), k=4).result
    assert reasons(result) == dict.fromkeys(texts, "unrelated to the other columns")
    assert adjusted_rand_score(classes, result.labels) == 1
    assert reasons(prepared(as_csv(**numbers, app=texts["app"]), categories="use")) == {}


def test_booleans_are_used_as_0_and_1():
    frame = pd.get_dummies(pd.DataFrame({"noise": NOISE, "plan": ["a", "b", "b"] * 20}))
    for body in (frame.to_parquet(), frame.to_csv(index=False), frame.to_json(orient="records")):
        assert_array_equal(prepared(body).values, frame.astype(float))
    result = kmeansd.fit(frame, k=3)
    assert_array_equal(kmeansd.predict(result, frame.astype(float)).labels, result.labels)
    assert kmeansd.fit(frame, k=3, categories="ignore").features == ["noise"]


def test_a_count_with_a_name_is_data():
    count = np.arange(1, N + 1)
    assert reasons(prepared(as_csv(tenure_months=count, noise=NOISE, visits=count[::-1]))) == {}


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Rank", np.arange(N) + 1, "row id"),
        ("InvoiceNo", 536365 + np.arange(N) // 7, "code"),
        ("StockCode", [f"{20000 + n % 9 * 811}{'A' * (n % 8 == 0)}" for n in range(N)], "code"),
        ("Part No", [f"{20 + n % 9}{'A' * (n % 3 == 0)}" for n in range(N)], "code"),
        ("class", np.arange(N) % 3, "class label"),
        ("Target", np.arange(N) % 2, "class label"),
    ],
)
def test_a_numeric_column_left_out_on_a_guess_is_warned_of(name, cells, reason):
    table = prepared(body := as_csv(**{name: cells}, noise=NOISE))
    assert reasons(table) == {name: reason}
    assert f"'{name}' looks like a {reason}" in table.warnings[0]
    assert reasons(prepared(body, columns=[name, "noise"])) == {}


def test_the_row_names_of_r_are_ids_and_a_target_of_many_values_is_a_feature():
    names = [f"{n // 3 + 1}{['', '.1', '.2'][n % 3]}" for n in range(N)]
    assert reasons(prepared(as_csv(**{"": names}, target=NOISE))) == {"#0": "row id"}


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %I:%M %p", "%d/%m/%y", "%d-%b-%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_a_named_date_is_one_number(spelling):
    dates = pd.Series(pd.date_range("2023-01-01", periods=N, freq="131h"))
    dates = pd.to_datetime(dates.dt.strftime(spelling), format=spelling)
    days = (dates - pd.Timestamp(0)) / pd.Timedelta(days=1)
    outcome = fitted(as_csv(joined=dates.dt.strftime(spelling), noise=NOISE), k=3, columns="joined,noise")
    assert_allclose(outcome.prepared.values[:, 0], days)
    typed = pd.DataFrame({"joined": dates, "noise": NOISE})
    for body in (typed.to_parquet(), typed.to_csv()):
        assert_array_equal(predicted(outcome.model, body).labels, outcome.result.labels)
    assert_allclose(prepared(typed.to_parquet(), columns="joined").values[:, 0], days)
    with pytest.raises(BadInputError, match="must hold dates"):
        predicted(outcome.model, typed.assign(joined=1).to_parquet())


def test_dates_that_can_be_read_two_ways_are_warned_of():
    table = prepared("when,x\n01/02/2024,1\n03/02/2024,2\n,3\nsoon,4\n" + "03/02/2024,2\n" * 9, columns="when,x")
    assert table.values[1, 0] - table.values[0, 0] == 2
    assert "day first" in table.warnings[0]
    assert "'soon' in row 3" in table.warnings[1]


@pytest.mark.parametrize("codes", [[-9, -8, -7], [-999, -998], [-999.25]])
def test_a_series_of_codes_is_blank(codes):
    classes = np.arange(N) % 2
    rating = np.r_[codes * 2, (1 + 3 * classes + (NOISE > 0))[2 * len(codes) :]]
    result = fitted(as_csv(rating=rating, spend=NOISE + 9 * classes), k=2).result
    assert result.columns[0]["missing"] == codes
    assert adjusted_rand_score(classes, result.labels) == 1


def test_a_cluster_of_whole_negative_numbers_is_no_series_of_codes():
    temperatures = np.arange(N) % 3 + np.where(np.arange(N) % 2, -9, 25)
    assert prepared(as_csv(temperature=temperatures, wind=NOISE)).blanks is None


def test_repeated_codes_are_left_out_by_their_names():
    cycle = np.arange(N) % 20
    assert reasons(prepared(as_csv(x=NOISE, Invoice=500_000 + cycle, order=9000 + 500 * cycle))) == {"Invoice": "code"}
    table = prepared(as_csv(x=NOISE, ProductCode=100 + cycle, grade_code=cycle % 5, lines_of_code=100 + cycle))
    assert reasons(table) == {"ProductCode": "code"}


def test_blanks_are_filled_alike_in_any_order_of_the_rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 30))).add_prefix("x")
    frame, order = frame.mask(rng.random(frame.shape) < 0.1), rng.permutation(3000)
    filled, shuffled = (prepared(each.to_csv(index=False)).values for each in (frame, frame.iloc[order]))
    assert_allclose(shuffled, filled[order], atol=1e-9)
