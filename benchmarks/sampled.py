"""The cost of one sampled iteration at rate 0.1, against one batch iteration that skips no row.

python -m benchmarks.sampled
"""

import numpy as np

import kmeansd
from benchmarks.matrices import best_time, mixture
from kmeansd_kernels.backends.cpu import CpuBackend
from kmeansd_kernels.survey import survey_points
from kmeansd_kernels.watch import Watch

K = 256


def main():
    values = mixture(1_000_000, 32, K)
    start = values[:K].astype(float)

    def sampled(iterations):
        options = {"algorithm": "sampled", "sample_rate": 0.1, "init": start, "device": "cpu"}
        return best_time(lambda: kmeansd.fit(values, max_iter=iterations, **options), 4)[0]

    points, _ = survey_points(values, None, "none", False, Watch())
    # Rows that have just been loaded have no bounds yet.
    unpruned, _ = best_time(lambda: CpuBackend().load(points, 2, Watch()).assign(np.array(start)))
    each = (sampled(60) - sampled(10)) / 50
    print(f"Unpruned batch iteration {unpruned * 1e3:.1f} ms, sampled {each * 1e3:.1f} ms: {each / unpruned:.1%}")


if __name__ == "__main__":
    main()
