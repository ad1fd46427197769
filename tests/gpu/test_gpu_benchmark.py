"""Time on a GPU is scarce, so the command that measures one is first run on the emulator."""

import re
from functools import partial

import numpy as np

from benchmarks import gpu
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.tiles import Tile
from tests.gpu.strict_cupy import StrictCupy

SHAPE = (64, 20, 4)


def test_the_comparison_runs(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "ITERATIONS", 2)
    monkeypatch.setattr(gpu, "PEERS", {"an_absent_peer": None})
    device = StrictCupy()
    gpu.compare(GpuBackend(device), gpu.measure_ceilings(device, side=32), SHAPE, "mixture")
    assert re.search(r"k=4 \| mixture \| [\d.]+ ms \| \d+% \| not installed", capsys.readouterr().out)


def test_many_clusters_are_compared_on_held_out_rows(machine, monkeypatch, capsys):
    """The stand-in for the peer puts every centre at zero, which must show as a larger error."""
    monkeypatch.setattr(gpu, "HELD_OUT_ROWS", 30)
    monkeypatch.setattr(gpu, "Config", partial(gpu.Config, algorithm="batch", init="rows", max_iter=1))
    monkeypatch.setattr(gpu, "find_spec", lambda _: True)
    monkeypatch.setattr(gpu, "best_of", lambda run, runs: (2.0, run(None)))
    monkeypatch.setattr(gpu, "by_emeans", lambda values, k, n_epochs: (n_epochs, 0.5, np.zeros((k, values.shape[1]))))
    machine(StrictCupy())
    gpu.compare_many_clusters(GpuBackend(StrictCupy()), (200, 3, 4), lambda _: True)
    assert re.search(r"nepochs=5 \| 5.00 s \(2.5×\) \| 0.50 s \| \+\d", capsys.readouterr().out)


def test_the_sweep_times_tiles_that_fit_and_reports_those_that_do_not(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "other_tiles", lambda *_: [Tile(64, 32, 128, stages=2), Tile(64, 32, 256, stages=20)])
    gpu.sweep(GpuBackend(StrictCupy()), SHAPE, lambda _: True)
    assert re.findall(r"\): (?:[\d.]+ )?(\w+)", capsys.readouterr().out) == ["ms", "ms", "failed"]
