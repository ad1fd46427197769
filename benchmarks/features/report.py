"""Measurements as rows of a Markdown table. A figure that misses its goal is bold."""

import re
from pathlib import Path
from typing import NamedTuple

import kmeansd
from benchmarks.features.measure import Run
from kmeansd_kernels.native.simd import LANES
from kmeansd_kernels.resources import DEFAULT_RESOURCES

MIN_LEAD, MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 2, 13, 11
HEADINGS = (
    "Feature", "Data", "Through", "kmeansd", "Peer", "Its cost", "Lead", "Answers", "Lead when small", "10×: time",
    "10×: memory",
)  # fmt: skip


class Measured(NamedTuple):
    data: str
    ours: Run
    peer: Run | None
    agreement: str
    iterations: int | None


def introduction(arguments):
    command = " ".join(["python -m benchmarks.features", *arguments])
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or "an unnamed CPU"
    machine = f"{DEFAULT_RESOURCES.threads} cores of {processor}, with vectors of {32 * LANES} bits"
    return f"""# Every feature

From `{command}`, with {kmeansd.__version__} on {machine}.
[The manual](../../docs/benchmarks.md#every-feature) gives the method.

The lead is the peer's time over ours, and "Answers" sets ours against the peer's. Memory is the peak that a call adds
to its process, with its input; for the command it is the whole process's. Bold marks a lead under {MIN_LEAD}, or
growth over {MAX_TIME_GROWTH} in time or {MAX_MEMORY_GROWTH} in memory."""


def line(cells):
    return f"| {' | '.join(cells)} |"


def heading(group):
    return f"\n## {group.capitalize()}\n\n{line(HEADINGS)}\n{'|---' * len(HEADINGS)}|"


def rows(case, by_size):
    small, usual, tenfold = (by_size.get(size) for size in ("small", "usual", "tenfold"))
    growth = _growth(usual, tenfold) if usual and tenfold else ("", "")
    shown = usual or tenfold or small
    yield line([*_side_by_side(case, shown, shown is usual), _lead(small) if small else "", *growth])
    if usual and tenfold and tenfold.peer:
        yield line([*_side_by_side(case, tenfold, False), "", "", ""])


def _side_by_side(case, measured, has_goal):
    lead = _lead(measured, MIN_LEAD if has_goal and case.peer else 0)
    ours, peer = _cost(measured.ours), _cost(measured.peer)
    return case.name, measured.data, case.through.__name__, ours, case.peer_name, peer, lead, measured.agreement


def _cost(run):
    if run is None:
        return ""
    time = f"{run.seconds:.2f} s" if run.seconds >= 1 else f"{run.seconds * 1e3:.3g} ms"
    return f"{time}, {max(run.memory, 0) / 1e6:,.0f} MB"


def _lead(measured, least=0):
    if measured.peer is None:
        return ""
    lead = measured.peer.seconds / measured.ours.seconds
    return _marked(f"{lead:.1f}" if lead >= 0.1 else f"1/{1 / lead:.0f}", lead < least)


def _growth(usual, tenfold):
    time, note = tenfold.ours.seconds / usual.ours.seconds, ""
    memory = max(tenfold.ours.memory, 1e6) / max(usual.ours.memory, 1e6)
    if usual.iterations != tenfold.iterations:
        note = f" ({usual.iterations}, then {tenfold.iterations} iterations)"
    return _marked(f"{time:.1f}", time > MAX_TIME_GROWTH) + note, _marked(f"{memory:.1f}", memory > MAX_MEMORY_GROWTH)


def _marked(text, misses):
    return f"**{text}**" if misses else text
