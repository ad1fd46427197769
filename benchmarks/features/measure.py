"""The time and peak memory of a call, in this process, in a server or in a process of its own. Linux only."""

import ctypes
import gc
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

_ENOUGH_SECONDS, _MAX_RUNS = 0.4, 30
_LONG_SECONDS = 2  # a shorter run is repeated at least once, since the first also pays for imports
# A child inherits its parent's peak, so a small parent stands between.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Run(NamedTuple):
    seconds: float
    memory: float
    answer: Any


def _status(pids, field):
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 for status in statuses)


def resident(pids):
    return _status(pids, "VmRSS")


def best_of(run):
    """Return the quickest of a few runs, with the least peak among them."""
    time.sleep(0.1)  # the other side's OpenMP threads spin for a while
    runs = [run()]
    while len(runs) < _MAX_RUNS and not _are_enough(runs):
        runs[-1] = runs[-1]._replace(answer=None)
        runs.append(run())
    return Run(min(each.seconds for each in runs), min(each.memory for each in runs), runs[-1].answer)


def _are_enough(runs):
    return sum(each.seconds for each in runs) >= (_LONG_SECONDS if len(runs) == 1 else _ENOUGH_SECONDS)


def measure_call(call, pids, baseline):
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    began = time.perf_counter()
    answer = call()
    return Run(time.perf_counter() - began, _status(pids, "VmHWM") - baseline, answer)


def in_this_process(call, input_bytes):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    baseline = resident(["self"]) - input_bytes
    return best_of(lambda: measure_call(call, ["self"], baseline))


def in_own_process(words, output):
    def run():
        command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
        seconds, peak = subprocess.run(command, capture_output=True, check=True).stdout.split()[-2:]
        return Run(float(seconds), int(peak), output.read_bytes())

    return best_of(run)
