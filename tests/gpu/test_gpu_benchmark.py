"""Time on a GPU is scarce, so the command that measures one is first run on the emulator."""

import re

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


def test_the_sweep_times_tiles_that_fit_and_reports_those_that_do_not(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "other_tiles", lambda *_: [Tile(64, 32, 128, stages=2), Tile(64, 32, 256, stages=20)])
    gpu.sweep(GpuBackend(StrictCupy()), SHAPE, lambda _: True)
    assert re.findall(r"\): (?:[\d.]+ )?(\w+)", capsys.readouterr().out) == ["ms", "ms", "failed"]
