"""The result of "K-means with Sampling", on the benchmark's own settings."""

from dataclasses import replace

import pytest

from benchmarks import paper
from kmeansd_kernels import engine


@pytest.mark.parametrize("init", paper.STARTS)
@pytest.mark.parametrize("setting", paper.SETTINGS, ids=str)
def test_sampling_lowers_the_mean_error_and_its_spread(setting, init):
    batch, sampled = (paper.errors_of(setting, algorithm, init, starts=100) for algorithm in ("batch", "sampled"))
    assert sampled.mean() < batch.mean()
    assert sampled.std() < batch.std()
    assert paper.chance_of_no_gain(batch, sampled) < 0.05


@pytest.mark.parametrize("init", paper.STARTS)
def test_a_seed_gives_both_methods_the_same_start(init):
    setting = paper.SETTINGS[0]
    configs = (replace(paper.config_for(setting, name, init, seed=3), history=True) for name in ("batch", "sampled"))
    batch, sampled = (sorted(engine.cluster(setting.values, config).start.centroids.tolist()) for config in configs)
    assert batch == sampled
