import numpy as np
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
