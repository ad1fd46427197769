import json
from pathlib import Path

import pytest

from kmeansd import BadOptionError
from kmeansd.schema.options import Options, collect
from tests.inputs.reading import read


def test_text_and_json_spell_the_same_options():
    pairs = [("k", "2"), ("init", "[[1,2],[3,4]]"), ("weights", "1,2"), ("weights", "3"), ("include", "metrics")]
    pairs += [("include", "history,profile"), ("header", "false"), ("delimiter", "tab"), ("seed", "")]
    given = Options.parse(collect(pairs)).given()
    assert given == {
        "k": 2,
        "init": [[1, 2], [3, 4]],
        "weights": [1, 2, 3],
        "include": ["metrics", "history", "profile"],
        "header": False,
        "delimiter": "\t",
    }
    assert Options.parse(json.loads(json.dumps(given))).given() == given


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_iters": 3}, "Did you mean 'max_iter'"),
        ({"n_clusters": 3}, "Did you mean 'k'"),
        ({"k": 0}, "'k' must be auto, or a whole number"),
        ({"k": 2.5}, "'k' must be auto, or a whole number"),
        ({"k": True}, "'k' cannot be true or false"),
        ({"tol": "nan"}, "'tol' must be a finite number"),
        ({"algorithm": "kmeans"}, "'algorithm' must be 'auto', 'batch'"),
        ({"algorithm": "batch", "sample_rate": 0.5}, "belongs to algorithm=sampled"),
        ({"algorithm": "batch", "metric": "manhattan"}, "belongs to algorithm=medians"),
        ({"algorithm": "medians", "metric": "cosine"}, "takes metric=manhattan"),
        ({"init_range": [0, 1]}, "belongs to init=uniform"),
        ({"init": "uniform", "init_range": [1, 0]}, "low below high"),
        ({"init": [[1, 2], [3]]}, "'init' must be"),
        ({"init": [[1], [2]], "k": 3}, "'init' has 2 centres"),
        ({"k": 3, "k_max": 5}, "belong to k=auto"),
        ({"k_min": 6, "k_max": 5}, "above k_max"),
        ({"start_from": "id", "columns": "a"}, "the model sets it"),
        ({"weights": [[1], [2]]}, "'weights' must be"),
        ({"encoding": "zlib"}, "text encoding"),
        ({"delimiter": "::"}, "one ASCII character"),
    ],
)
def test_bad_options_name_their_cause(fields, cause):
    with pytest.raises(BadOptionError, match=cause):
        Options.parse(fields)


def test_a_single_value_may_not_be_given_two_ways():
    with pytest.raises(BadOptionError, match="more than once"):
        collect([("k", "2"), ("k", "3")])


@pytest.mark.parametrize("option", [{"algorithm": "x" * 10**6}, {"x" * 10**6: 1}, {"include": ["x"] * 10**5}])
def test_a_large_body_with_one_bad_option_gets_a_short_reply(option):
    with pytest.raises(BadOptionError) as caught:
        read(json.dumps({"data": [[0.123456789, 1.0]] * 200_000} | option))
    assert len(str(caught.value)) < 200


def test_every_option_has_help_and_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "options.md").read_text()
    for name, field in Options.model_fields.items():
        assert field.description
        assert f"`{name}`" in page
