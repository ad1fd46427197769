"""Every feature and interface beside its nearest peer, at a usual size, a hundredth of it and ten times it.

    python -m benchmarks.features [WORD ...] [--sizes small usual tenfold]

A WORD picks the cases with it in their group, name, data or interface, such as `inputs`, `csv`, `skewed` or `http`.
With no arguments, what it prints is benchmarks/results/features.md.
The case of many clusters needs Debian's dataset-fashion-mnist.
"""

import argparse
import os
import sys
import warnings
from functools import partial

os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # as the `kmeansd` command sets it

from benchmarks.features import report
from benchmarks.features.cases import GROUPS, SIZES
from benchmarks.features.interfaces import size_of
from kmeansd_kernels import warmup


def agreement(case, data, ours, peer):
    if not (case.judge and peer):
        return ""
    mine, theirs = case.judge(data, ours.answer), case.judge(data, peer.answer)
    figure = f"{mine} against {theirs}" if isinstance(mine, int) else f"{mine / theirs - 1:+.1%}"
    return f"{case.judge.__name__.replace('_', ' ')} {figure}"


def measure_at(size, case, measure_ours, measure_peer):
    rows = case.rows_at(size)
    data = case.make(rows, case.shape[1])
    given = case.form(data) if case.form else data
    ours = measure_ours(given)
    peer = measure_peer(given, ours.answer) if size != "tenfold" or case.peer_at_tenfold else None
    words = f"{case.make.__name__.replace('_', ' ')}, {rows:,} × {case.shape[1]:,}"
    words += f", {size_of(given) / 1e6:.0f} MB" if case.form and size_of(given) > 1e6 else ""
    iterations = ours.answer.get("iterations") if isinstance(ours.answer, dict) else None
    return report.Measured(words, ours, peer, agreement(case, data, ours, peer), iterations)


def is_picked(group, case, words):
    description = f"{group} {case.name} {case.make.__name__} {case.through.__name__}".lower()
    return not words or any(word.lower() in description for word in words)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers', about duplicates and convergence
    warmup.warm_up(partial(print, file=sys.stderr))
    print(report.introduction(sys.argv[1:]))
    for group, cases in GROUPS.items():
        if picked := [case for case in cases() if is_picked(group, case, arguments.words)]:
            print(report.heading(group), flush=True)
        for case in picked:
            if sizes := [size for size in case.sizes if size in arguments.sizes]:
                with case.through(case, case.options_for_run()) as sides:
                    by_size = {size: measure_at(size, case, *sides) for size in sizes}
                print(*report.rows(case, by_size), sep="\n", flush=True)


if __name__ == "__main__":
    main()
