"""Once the time is up, the rows are labelled as seldom as an exact answer allows."""

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.algorithms import fasterpam
from kmeansd_kernels.backends.cpu.rows import CpuRows
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control

ROWS, K = 20_000, 1500
MEDIANS, MEDOIDS = {"algorithm": "medians", "metric": "manhattan"}, {"algorithm": "medoids"}
FAR_START = {"algorithm": "batch", "init": "uniform", "init_range": (50, 60)}


@pytest.fixture
def labellings(monkeypatch):
    """The assignments to about K centres that move more than a tenth of the rows."""
    found, assign = [], CpuRows.assign

    def counted(rows, centers):
        totals = assign(rows, centers)
        found.extend([totals.moved] * (len(centers) > K // 2 and totals.moved > ROWS // 10))
        return totals

    monkeypatch.setattr(CpuRows, "assign", counted)
    return found


@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize(
    ("method", "most"),
    [(MEDIANS, 1), (MEDOIDS, 1), ({"algorithm": "batch"}, 1), (FAR_START, 2), (MEDOIDS | {"init": "rows"}, 1)],
    ids=str,
)
def test_a_spent_limit_leaves_only_the_labelling(method, most, whole_numbers, labellings, monkeypatch):
    monkeypatch.setattr(fasterpam, "run_parts", lambda *_: pytest.fail("medoids were ranked with no time to swap them"))
    values = np.random.default_rng(0).normal(scale=2, size=(ROWS, 8))
    values = values.round() if whole_numbers else values
    fit = engine.cluster(values, Config(k=K, **method), control=Control(0))
    assert (len(fit.sizes), fit.stopped) == (K, "time_limit")
    assert fit.sizes.min() > 0
    assert whole_numbers or (np.diff(fit.sizes) <= 0).all()
    assert len(labellings) <= most
    labels = engine.predict(values, fit.centers, method.get("metric", "euclidean"), None)[0]
    np.testing.assert_array_equal(fit.labels, labels)
