"""The start-up check of the tuned kernels: the plain back end's cases, and what only this back end does."""

from contextlib import closing

import numpy as np

from kmeansd_kernels.backends import selfcheck
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.streamed import LANES
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.backends.reference import ArrayBackend
from kmeansd_kernels.backends.selfcheck import Answers, Case
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import Metric

STREAMED_CASES = [Case(20, "float16", 5, rows=64, cosine=True)]
CONTENDED_CASES = [Case(20, "float16", 70)]


def check_tuned(backend: GpuBackend) -> None:
    def load_streamed(points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        chunk = points.n_rows // (LANES + 2)  # one stays on the card, and some lane takes a second
        return backend.load_split(points, range(chunk, points.n_rows, chunk), metric, control)

    for case in CONTENDED_CASES:
        _check_contended(backend, case)
    with backend.card.limited_to(programs=1):  # which must then go round each strided loop more than once
        selfcheck.check_cases(backend.load, selfcheck.CASES)
    selfcheck.check_cases(load_streamed, STREAMED_CASES)


def _check_contended(backend: GpuBackend, case: Case) -> None:
    """Every program that the card runs at once gets a tile, and they all add to the same few lists and sums.

    The rows are copies of the case's, so the host's reference needs only the originals, weighted by their copies.
    """
    rng, card = np.random.default_rng(case.n_features), backend.card
    points, centers = selfcheck.make_problem(rng, case)
    originals = rng.integers(case.rows, size=card.most_programs * tiles.for_filter(card, case.n_features).rows + 1)
    weights = rng.uniform(0.5, 2, len(originals))
    copies = points.subset(originals, weights)
    merged = points.subset(slice(None), np.bincount(originals, weights, case.rows).astype(np.float64))

    def answers(rows: Rows, order: slice | np.ndarray) -> Answers:
        with closing(rows):
            yield "weights under contention", rows.assign(centers).weights
            yield "labels under contention", rows.labels()[order]
            yield "means under contention", selfcheck.iterate(rows, centers, case.cosine)
            yield "last labels under contention", rows.labels()[order]

    ours, reference = (
        backend.load_split(copies, [], case.metric, Control()),
        ArrayBackend().load(merged, case.metric, Control()),
    )
    selfcheck.compare(answers(ours, slice(None)), answers(reference, originals), case)
