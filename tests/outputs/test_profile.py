import numpy as np
import pandas as pd
import pytest

import kmeansd
from kmeansd.runtime.archive import unpack
from tests.answers import SEGMENTS, as_csv, customers, hostile_csv, rendered


def test_segments_are_named_by_what_sets_them_apart():
    profile = kmeansd.fit(as_csv(customers()), k=4, include="profile").profile
    assert [each["share"] for each in profile] == [share for share, _ in SEGMENTS.values()]
    for segment, plan in zip(profile, SEGMENTS, strict=True):
        assert f"mostly {plan} (plan)" in segment["name"]
        assert f"plan is {plan} in 100%" in segment["summary"]
    assert "very high income" in profile[2]["name"].lower()
    assert profile[3]["name"].startswith("Very high age, very low visits")


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"max_iter": 1}, {"weights": "age"}])
def test_figures_match_pandas(options):
    frame = customers()
    result = kmeansd.fit(as_csv(frame), k=3, include="profile,distances", **options)
    weights = frame.age if "weights" in options else np.ones(len(frame))
    assert sum(len(segment["traits"]) for segment in result.profile) >= 4
    for segment in result.profile:
        inside = result.labels == segment["cluster"]
        for trait in segment["traits"]:
            column = frame[trait["column"]]
            mean, overall = np.average(column, weights=weights * inside), np.average(column, weights=weights)
            spread = np.average((column - overall) ** 2, weights=weights) ** 0.5
            figures = trait["mean"], trait["overall_mean"], trait["deviations"]
            assert figures == pytest.approx((mean, overall, (mean - overall) / spread))
        [common] = segment["common_values"]
        shares = frame.plan[inside].value_counts(normalize=True)
        assert common["share"] == pytest.approx(shares[common["value"]]) == shares.max()
        nearest = np.argsort(np.where(inside, result.distances, np.inf), kind="stable")[: min(3, inside.sum())]
        assert segment["typical_rows"] == nearest.tolist()
        assert segment["examples"] == frame.customer_id[nearest].tolist()
        assert segment["example_column"] == "customer_id"


def test_an_encoded_column_is_described_by_its_values_and_blanks_are_no_value():
    body = b"x,kind\n1,a\n2, a\n3,\n4,NA\n5,\n6,a\n90,b\n91,b\n"
    first, _ = kmeansd.fit(body, k=2, columns="x,kind", include="profile").profile
    assert [each["column"] for each in first["traits"]] == ["x"]
    assert first["common_values"] == [{"column": "kind", "value": "a", "share": 0.5, "overall_share": 0.375}]


def test_clusters_that_would_share_a_name_get_figures_that_differ():
    times = 1.7e9 + np.repeat(np.arange(12) * 20.0, 5)
    names = [each["name"] for each in kmeansd.fit(times, k=12, include="profile").profile]
    assert len(set(names)) == 12
    assert any("1,700,000,020" in name for name in names)


def test_a_row_of_no_weight_is_never_typical_and_an_empty_cluster_says_so():
    result = kmeansd.fit([0, 1, 2], init=[1, 99], weights=[1, 0, 1], empty="keep", include="profile")
    assert [(each["name"], each["typical_rows"]) for each in result.profile] == [
        ("Near the overall average", [0, 2]),
        ("Empty", []),
    ]


def test_words_hold_no_control_codes():
    for segment in kmeansd.fit(hostile_csv(), k=4, include="profile").profile:
        assert (segment["name"] + segment["summary"]).isprintable()


def test_profile_and_projection_survive_the_binary_format():
    options = {"k": 4, "include": "profile,projection,history"}
    back = kmeansd.Result.from_dict(unpack(rendered(as_csv(customers()), "npz", **options)))
    direct = kmeansd.fit(as_csv(customers()), **options)
    assert back.profile == direct.profile
    assert np.array_equal(back.projection["frames"][0]["centers"], direct.projection["frames"][0]["centers"])


def two_groups(**columns):
    """Sixty rows that spend little and forty that spend much."""
    noise = np.random.default_rng(0).normal(size=100)
    return pd.DataFrame({"spend": np.repeat([10, 50], [60, 40]) + noise, **columns})


def profile_of(frame, **options):
    return kmeansd.fit(as_csv(frame), **{"k": 2, "include": "profile", **options}).profile


def test_a_coded_column_is_described_by_its_values():
    names = [each["name"] for each in profile_of(two_groups(Channel=np.repeat([1, 2], [60, 40])))]
    assert names == ["Low spend, Channel mostly 1", "High spend, Channel mostly 2"]


@pytest.mark.parametrize(("name", "values"), [("class", [3, 7]), ("InvoiceNo", [536365, 536999])])
def test_left_out_labels_and_repeated_ids_describe_segments(name, values):
    first, second = profile_of(two_groups(**{name: np.repeat(values, [60, 40])}))
    assert f"{name} is {values[0]} in 100%" in first["summary"]
    assert [each["column"] for each in second["traits"]] == ["spend"]


def test_years_have_no_thousands_mark():
    first, _ = profile_of(two_groups(born=np.repeat([1950, 1990], [60, 40]) + np.arange(100) % 5))
    assert "born averages 1952 (overall 1968)" in first["summary"]


def test_naming_the_columns_keeps_the_examples_and_makes_no_trait_of_a_date():
    frame = two_groups(ID=np.arange(100) * 7 + 5000, joined=np.repeat(["2020-01-01", "2023-06-30"], [60, 40]))
    assert profile_of(frame, columns="spend") == profile_of(frame)
    assert all(each["examples"] and not each["common_values"] for each in profile_of(frame, columns="spend"))
    _, late = profile_of(frame, columns="spend,joined")
    assert late["name"] == "Late joined, high spend"
    assert "joined averages 2023-06-30" in late["summary"]


@pytest.mark.parametrize("in_one_column", [True, False])
def test_embeddings_are_described_by_the_text_beside_them(in_one_column):
    rng, topics = np.random.default_rng(0), [["rocket", "orbit", "lunar"], ["flour", "oven", "dough"]]
    topic = np.repeat([0, 1], [60, 40])
    texts = [f"The {' and the '.join(rng.choice(topics[each], 2))}, take {row}" for row, each in enumerate(topic)]
    vectors = rng.normal(size=(2, 32))[topic] + 0.1 * rng.normal(size=(100, 32))
    frame = pd.DataFrame({"vector": list(vectors)}) if in_one_column else pd.DataFrame(vectors).add_prefix("e")
    profile = kmeansd.fit(frame.assign(id=range(100), text=texts), k=2, include="profile").profile
    for segment, words in zip(profile, topics, strict=True):
        assert sorted(segment["words"]) == sorted(segment["name"].lower().split(", ")) == sorted(words)
        assert segment["examples"] == [texts[row] for row in segment["typical_rows"]]
        assert not segment["traits"]


def test_rows_of_nothing_but_blanks_are_counted_apart():
    frame = two_groups(name=[f"n{row}" for row in range(100)])
    frame.loc[:19, "spend"] = np.nan
    profile = profile_of(frame)
    assert [(each["size"], each["share"]) for each in profile] == [(40, 0.5), (40, 0.5)]
    assert sum(each["blank_rows"] for each in profile) == 20


def test_means_are_plain_beside_logs_and_blanks_and_a_long_tail_still_has_a_low_end():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.exp(rng.normal(size=(900, 1)) * 1.5 + 0.3 * rng.normal(size=(900, 2))), columns=["a", "b"])
    frame.loc[::9, "b"] = np.nan
    result = kmeansd.fit(frame, k=3, include="profile,stability")
    assert result.scaling["logs"]
    assert np.allclose([each["means"] for each in result.profile], frame.groupby(result.labels).mean())
    assert "Low a, low b" in [each["name"] for each in result.profile]
    assert [each["stability"] for each in result.profile] == result.stability.tolist()


def test_a_series_of_years_is_named_as_a_whole_and_by_its_rows():
    years = {str(year): two_groups().spend * (year - 1990) for year in range(2000, 2020)}
    frame = pd.DataFrame({"place": [f"p{row}" for row in range(100)], "series": "GDP per head (dollars)", **years})
    profile = kmeansd.fit(frame, k=2, include="profile").profile
    assert [each["name"] for each in profile] == ["Low in most columns", "High in most columns"]
    assert profile[0]["examples"] == frame.place[profile[0]["typical_rows"]].tolist()


def test_thousands_of_clusters_are_described_only_while_there_is_time():
    rows = np.random.default_rng(0).normal(size=(6000, 2))
    result = kmeansd.fit(rows, init=rows, algorithm="batch", time_limit=1e-3, include="profile")
    assert [bool(each["summary"]) for each in result.profile] == [True] * 5000 + [False] * 1000
    assert "first 5,000 clusters" in result.warnings[-1]


def test_a_slight_lean_gives_way_to_values_that_most_rows_have():
    rng, is_bar = np.random.default_rng(0), np.arange(400) % 2
    frame = pd.DataFrame({"price": rng.normal(0.9 * is_bar), "bar": is_bar, "chocolate": is_bar, "fruity": 1 - is_bar})
    for segment in kmeansd.fit(frame, k=2, include="profile").profile:
        assert segment["traits"][0]["level"].startswith("slightly")
        assert "price" not in segment["name"]
        assert "chocolate mostly" in segment["name"]


def test_examples_are_names_rather_than_codes():
    frame = pd.DataFrame({"iso": ["NOR", "SWE", "TCD", "MLI"], "country": ["Norway", "Sweden", "Chad", "Mali"]})
    profile = kmeansd.fit(frame.assign(income=[90, 80, 2, 3]), k=2, include="profile").profile
    assert {name for segment in profile for name in segment["examples"]} == set(frame.country)


def test_codes_need_not_be_consecutive():
    groups = np.arange(90) % 3
    frame = pd.DataFrame({"spend": np.random.default_rng(0).normal(20 * groups), "zone": 10 + 10 * groups})
    names = [segment["name"] for segment in kmeansd.fit(frame, k=3, include="profile").profile]
    assert sorted(name.split("zone ")[1] for name in names) == ["mostly 10", "mostly 20", "mostly 30"]
