"""Quick fits that between them call every compiled kernel, so that no request waits for the compiler."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Config


def warm_up_fits() -> Iterator[tuple[Floats, Config]]:
    rng = np.random.default_rng(0)
    config = Config(k=3, max_iter=2, device="cpu")
    tiny = rng.random((60, 2))
    yield tiny, replace(config, k=None, k_max=3, init="farthest", scale="standard", metric="cosine")
    yield tiny, replace(config, k=None, k_max=3)  # is compared with noise
    yield tiny, replace(config, init="partition", algorithm="online", metrics=True)
    yield tiny, replace(config, algorithm="medians", metric="manhattan")
    yield tiny, replace(config, algorithm="medoids")
    yield tiny, config
    yield tiny, replace(config, algorithm="batch", init="uniform", init_range=(8, 9))  # leaves clusters empty
    yield tiny, replace(config, algorithm="batch", max_iter=4)
    for rows, n_features, k in ((45_000, 2, 8), (150, 500, 30), (450, 500, 8)):  # the narrow, wide and middle filters
        values = rng.random((rows, n_features))
        yield values, replace(config, k=k, algorithm="batch", init="farthest")
        yield values, replace(config, k=k, algorithm="batch")
    yield values, replace(config, k=8)  # searches a projection
    yield values, replace(config, k=8, init="rows")
    yield values[:70, :70], replace(config, algorithm="medoids")  # keeps its distances
