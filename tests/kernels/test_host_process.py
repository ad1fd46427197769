"""A fit inside someone else's program, or in a bare container."""

import os
import subprocess
import sys

import pytest

from kmeansd_kernels import resources

INTERRUPTED = """
import random, signal
import numba, numpy as np
numba.njit(lambda: np.zeros(3))()
from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

values, config = np.random.default_rng(0).random((40, 2)), Config(k=3, algorithm="batch")
expected = engine.cluster(values, config).inertia
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(3000):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-4), 0.05)
        while True:
            engine.cluster(values, config)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
assert engine.cluster(values, config).inertia == expected
"""

HOMELESS = """
import pwd
def no_entry(uid): raise KeyError(uid)
pwd.getpwuid = no_entry
import kmeansd
print(kmeansd.fit([1, 2, 10, 12], k=2, algorithm="batch", init=[1, 10]).centroids.ravel().tolist())
"""


def run(program, **environment):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, **environment)


def test_ctrl_c_at_any_moment_is_a_keyboard_interrupt():
    finished = run(INTERRUPTED)
    assert finished.returncode == 0, finished.stderr


def test_a_user_with_no_home_can_fit():
    bare = {name: value for name, value in os.environ.items() if name not in ("HOME", "XDG_CACHE_HOME")}
    finished = run(HOMELESS, env=bare)
    assert finished.stdout == "[1.5, 11.0]\n", finished.stderr


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/a/b", {"a/cpu.max": "250000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        (
            "2:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ("", {}, 64),
    ],
)
def test_threads_follow_a_containers_quota(groups, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert resources.usable_cores() == expected
