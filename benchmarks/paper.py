"""The experiment of M. F. Amasyalı's "K-means with Sampling", with `auto` as a third column.

    python -m benchmarks.paper [--starts 100] [--picture FILE]

Gaussians of covariance 0.05 I lie on a unit grid. `batch` and `sampled` get the same starts and 50 iterations; `auto`
seeds itself. A run is stuck if its error ends 3% above that of a run from the true centres.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.matrices import best_time
from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

ITERATIONS = 50
STARTS = "rows", "uniform"
RATES = 0.05, 0.1, 0.2, 0.5, 1, 2
STUCK = 1.03


class Setting(NamedTuple):
    grid: tuple[int, ...]
    rows_each: int
    rate: float

    def __str__(self):
        return f"{'×'.join(map(str, self.grid))}, {self.rows_each:,} rows each, rate {self.rate}"

    @property
    def centers(self):
        return np.array(list(itertools.product(*map(range, self.grid))), float)

    @property
    def values(self):
        centers = self.centers.repeat(self.rows_each, axis=0)
        return np.random.default_rng(0).normal(centers, 0.05**0.5)


SETTINGS = Setting((3, 3), 100, 0.1), Setting((4, 4), 100, 0.1), Setting((2, 2, 2), 100, 0.1), Setting((3, 3), 10, 0.95)


def config_for(setting, algorithm, init, seed):
    if algorithm == "auto":
        return Config(k=len(setting.centers), seed=seed)
    rate = setting.rate if algorithm == "sampled" else None
    return Config(
        len(setting.centers), algorithm=algorithm, init=init, seed=seed, max_iter=ITERATIONS, tol=0, sample_rate=rate
    )


def errors_of(setting, algorithm, init, starts):
    """Return an error for each seed. A seed gives `batch` and `sampled` the same start."""
    values = setting.values
    return np.array(
        [engine.cluster(values, config_for(setting, algorithm, init, seed)).error for seed in range(starts)]
    )


def chance_of_no_gain(batch, sampled):
    """Return the p-value of a two-sided paired t-test."""
    return stats.ttest_rel(batch, sampled).pvalue


def stuck(setting, errors):
    return errors > STUCK * engine.cluster(setting.values, Config(algorithm="batch", init=setting.centers)).error


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(starts):
    print_row("Setting", "Start", "batch", "sampled", "auto", "p", "Stuck: batch, sampled, auto")
    for setting, init in itertools.product(SETTINGS, STARTS):
        runs = [errors_of(setting, algorithm, init, starts) for algorithm in ("batch", "sampled", "auto")]
        spreads = (f"{errors.mean():.3f} ± {errors.std(ddof=1):.3f}" for errors in runs)
        counts = ", ".join(str(stuck(setting, errors).sum()) for errors in runs)
        print_row(setting, init, *spreads, f"{chance_of_no_gain(*runs[:2]):.0e}", counts)


def sweep(starts):
    print_row("Start", *(f"Rate {rate}" for rate in RATES))
    for init in STARTS:
        means = [errors_of(SETTINGS[0]._replace(rate=rate), "sampled", init, starts).mean() for rate in RATES]
        print_row(init, *(f"{mean:.3f}" for mean in means))


def time_methods():
    print_row("Setting", "batch, ms", "sampled, ms", "auto, ms")
    for setting in SETTINGS[0], SETTINGS[0]._replace(rows_each=100_000):
        values = setting.values

        def five_fits(algorithm, setting=setting, values=values):
            return [engine.cluster(values, config_for(setting, algorithm, "rows", seed)) for seed in range(5)]

        times = (best_time(lambda name=name: five_fits(name), 0.5)[0] / 5 for name in ("batch", "sampled", "auto"))
        print_row(setting, *(f"{seconds * 1000:.1f}" for seconds in times))


def draw(path, starts):
    """Above, the runs from the start where `batch` has its median error. Below, the errors from all starts."""
    from matplotlib.figure import Figure

    setting, figure = SETTINGS[0], Figure((11, 5.6), layout="constrained")
    axes = figure.subplots(2, 3, sharex="row", sharey="row", height_ratios=(2.2, 1))
    runs = {algorithm: errors_of(setting, algorithm, "rows", starts) for algorithm in ("batch", "sampled", "auto")}
    seed = int(runs["batch"].argsort()[starts // 2])
    bins = np.histogram_bin_edges(np.concatenate(list(runs.values())), 30)
    for (algorithm, errors), (above, below) in zip(runs.items(), axes.T, strict=True):
        fit = engine.cluster(setting.values, config_for(setting, algorithm, "rows", seed))
        above.scatter(*setting.values.T, s=7, c=fit.labels, cmap="tab10", vmax=10, linewidths=0)
        above.scatter(*fit.centroids.T, s=110, marker="X", color="black", edgecolors="white")
        above.set(title=f"{algorithm}: error {fit.error:.3f}", xticks=[], yticks=[], aspect="equal")
        below.hist(errors, bins, color="#4c78a8")
        below.set(xlabel=f"Error ({stuck(setting, errors).sum()} of {starts} runs stuck)")
        below.spines[["top", "right"]].set_visible(False)
    axes[1, 0].set_ylabel("Runs")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--picture", help="also draw the first setting, to this file")
    arguments = parser.parse_args()
    compare(arguments.starts)
    print(f"\nMean error of sampled on {SETTINGS[0]._replace(rate='varied')}")
    sweep(arguments.starts)
    print()
    time_methods()
    if arguments.picture:
        draw(arguments.picture, arguments.starts)


if __name__ == "__main__":
    main()
