import gzip
import io
import json
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image

from kmeansd import KmeansdError, Result, outputs, pipeline
from kmeansd.inputs.store import open_source, store_file
from kmeansd.jobs.stored_outcome import load_outcome, load_result, save_outcome
from kmeansd.model import Model
from kmeansd.runtime.archive import pack, to_json, unpack
from tests.inputs.reading import NUMBERS, fitted, npy, predicted, read, text


def png():
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 3, (6, 7, 4), np.uint8) * 100).save(file, "PNG")
    return file.getvalue()


BODIES = {
    "npy": npy(NUMBERS),
    "gzipped npy": gzip.compress(npy(NUMBERS)),
    "json": str(NUMBERS.tolist()).encode(),
    "table": ("A title\n" + text()).encode(),
    "image": png(),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_stored_source_gives_the_same_result(name, tmp_path):
    upload, folder = tmp_path / "upload", tmp_path / "dataset"
    upload.write_bytes(BODIES[name])
    folder.mkdir()
    options = store_file(upload, folder, {"k": 3}).options
    later, at_once = pipeline.run(open_source(folder), options).result, fitted(BODIES[name], k=3).result
    assert_equal(later.to_dict() | {"seconds": 0}, at_once.to_dict() | {"seconds": 0})


@pytest.mark.parametrize("name", BODIES)
def test_a_stored_outcome_has_what_every_output_needs(name, tmp_path):
    source, options = read(BODIES[name], k=3)
    outcome = pipeline.run(source, options, any_output=True)
    path, model = tmp_path / "result.npz", Model.from_bytes(outcome.model.to_bytes())
    save_outcome(outcome, path)
    later = load_outcome(path, model, source, options)
    assert later.result.history is later.result.distances is None
    assert_equal(load_result(path).to_dict(), outcome.result.to_dict())
    assert_equal((later.labels, later.distances), (outcome.labels, outcome.distances))
    assert_equal(*([astuple(each) for each in whole.path] for whole in (later, outcome)))
    assert_array_equal(later.prepared.values, outcome.prepared.values)
    assert_array_equal(predicted(model, BODIES[name]).labels, outcome.result.labels)


def test_json_and_npz_both_carry_every_field():
    outcome = fitted(text(), k=3, include="history,distances", columns="name,age")
    archive = outputs.write_result(outcome.result, "npz")
    for fields in (json.loads(outputs.write_result(outcome.result, "json")), unpack(archive)):
        assert_equal(Result.from_dict(fields).to_dict(), outcome.result.to_dict())
        assert set(Result.json_schema()["required"]) <= set(fields) <= set(Result.json_schema()["properties"])
    assert_array_equal(np.load(io.BytesIO(archive))["labels"], outcome.result.labels)


def test_long_arrays_are_written_whole():
    values = np.arange(250_001) / 3
    assert json.loads(to_json({"values": values})) == {"values": values.tolist()}


def test_a_model_from_a_later_version_is_refused():
    with pytest.raises(KmeansdError, match="later version"):
        Model.from_bytes(pack(unpack(fitted(text(), k=2).model.to_bytes()) | {"version": 99}))
