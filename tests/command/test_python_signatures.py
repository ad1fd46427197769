"""The keywords of `kmeansd.fit` and `kmeansd.predict`."""

import inspect
import os
import subprocess
import sys
from typing import Literal, get_args, get_origin

import pytest

import kmeansd
from kmeansd.schema.options import FIT_OPTIONS, PREDICT_OPTIONS, Options

POINTS = [[1, 1], [1.5, 2], [5, 7], [4.5, 5]]


def keywords(function):
    return {
        name: each for name, each in inspect.signature(function).parameters.items() if each.kind == each.KEYWORD_ONLY
    }


def literals(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for part in get_args(annotation) for value in literals(part)}


def choices(schema):
    parts = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return {*schema.get("enum", ()), *filter(None, [schema.get("const")])}.union(*map(choices, parts))


@pytest.mark.parametrize(("function", "names"), [("fit", FIT_OPTIONS), ("predict", PREDICT_OPTIONS)])
def test_the_keywords_are_the_options_that_need_no_server(function, names):
    defaults = {name: each.default for name, each in keywords(getattr(kmeansd, function)).items()}
    assert defaults == dict.fromkeys(names - {"output", "save"} | {"threads", "progress"})


def test_the_annotations_offer_each_options_choices():
    schemas = Options.model_json_schema()["properties"]
    for name, keyword in keywords(kmeansd.fit).items():
        assert literals(keyword.annotation) == choices(schemas.get(name, {})), name


def test_a_wrong_keyword_is_explained():
    with pytest.raises(kmeansd.BadOptionError, match="Did you mean 'k'"):
        kmeansd.fit(POINTS, n_clusters=2)
    with pytest.raises(kmeansd.BadOptionError, match="belongs to a fit"):
        kmeansd.predict(kmeansd.fit(POINTS, k=2), POINTS, k=2)


def test_the_command_leaves_scipy_and_pandas_importable():
    script = "from kmeansd.cli import main; main(['--version']); import scipy.sparse, pandas"
    subprocess.run([sys.executable, "-c", script], check=True, env={"PYTHONPATH": os.pathsep.join(sys.path)})
