"""Quick fits that between them call every compiled kernel, so that no request waits for the compiler."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.plan import Plan


def rehearsal() -> Iterator[tuple[Floats, Plan]]:
    rng = np.random.default_rng(0)
    plan = Plan(k=3, max_iter=2, device="cpu")
    tiny = rng.random((60, 2))
    yield tiny, replace(plan, k=None, k_max=3, init="farthest", scale="standard", metric="cosine")
    yield tiny, replace(plan, k=None, k_max=3)  # is compared with noise
    yield tiny, replace(plan, init="partition", algorithm="online", metrics=True)
    yield tiny, replace(plan, algorithm="medians", metric="manhattan")
    yield tiny, replace(plan, algorithm="medoids")
    yield tiny, plan
    yield tiny, replace(plan, algorithm="batch", init="uniform", init_range=(8, 9))  # leaves clusters empty
    yield tiny, replace(plan, algorithm="batch", max_iter=4)
    for rows, width, k in ((45_000, 2, 8), (150, 500, 30), (450, 500, 8)):  # the narrow, wide and middle filters
        values = rng.random((rows, width))
        yield values, replace(plan, k=k, algorithm="batch", init="farthest")
        yield values, replace(plan, k=k, algorithm="batch")
    yield values, replace(plan, k=8)  # searches a projection
    yield values, replace(plan, k=8, init="rows")
    yield values[:70, :70], replace(plan, algorithm="medoids")  # keeps its distances
