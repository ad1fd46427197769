"""No array is shared between a caller, a result and a model."""

import numpy as np
import pytest

import kmeansd

EVERYTHING = "distances,metrics,history,profile,projection"


def arrays_in(value):
    if isinstance(value, np.ndarray):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [array for each in items for array in arrays_in(each)]


@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
@pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled", "online", "medians", "medoids"])
def test_editing_a_result_or_its_inputs_changes_nothing_else(algorithm, scale, tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 2))
    given = {"init": values[:3].copy(), "weights": np.ones(60)}
    untouched = [each.copy() for each in (values, *given.values())]
    result = kmeansd.fit(values, algorithm=algorithm, scale=scale, include=EVERYTHING, **given)
    result.save(tmp_path / "before.model")
    answers = [result, kmeansd.predict(result, values), kmeansd.fit(values, start_from=result, algorithm=algorithm)]
    assert all(map(np.array_equal, (values, *given.values()), untouched))

    arrays = [values, *given.values(), *(array for each in answers for array in arrays_in(each.to_dict()))]
    for number, array in enumerate(arrays):
        array[...] = number
    assert all((array == number).all() for number, array in enumerate(arrays))
    result.save(tmp_path / "after.model")
    assert (tmp_path / "after.model").read_bytes() == (tmp_path / "before.model").read_bytes()
