"""Tile sizes. Each fits every supported GPU; `python -m benchmarks.gpu tiles` times others for the filter."""

from typing import NamedTuple

MAX_FLOAT32_FEATURES = 8  # Above this, the float16 filter runs.


class Tile(NamedTuple):
    """What one program takes at a time. A kernel gets those of ROWS, COLUMNS and CENTERS that it asks for."""

    rows: int
    columns: int = 0
    centers: int = 0
    warps: int = 4
    stages: int = 1


PER_ROW = Tile(2048, warps=8)
FEW_FEATURES = Tile(256, 4, warps=8)
MANY_FEATURES = Tile(32, 32, warps=8)
SCAN = Tile(8, centers=128)
CANDIDATES = Tile(64, centers=16, warps=8)
TOTALS = Tile(256, warps=8)
PROOF = Tile(512, warps=8)
CENTERS = Tile(4, 128)
NEARBY_SCORES = Tile(64, 16, 64)
NEARBY_SUMS = Tile(64, 32, warps=8)
GROUP_MINIMA = Tile(64, centers=64, warps=8)
GROUP_RANKS = Tile(64, centers=64)

FLOAT32 = [Tile(1024, 2, 4), Tile(1024, 3, 4), Tile(512, 4, 4), Tile(512, MAX_FLOAT32_FEATURES, 4)]
ONE_STEP = [Tile(128, 32, 64, stages=3), Tile(128, 64, 64, stages=3), Tile(128, 128, 64, stages=3)]
STEPPED = Tile(128, 64, 128, warps=8, stages=3)
STEPPED_ON_HOPPER = Tile(128, 64, 256, warps=8, stages=3)
SHORTLIST = Tile(128, 64, 64, warps=8, stages=3)  # Its centres must divide those of the others.


def choose_for_matrix(n_features: int) -> Tile:
    """Return the tile for kernels that read each value once."""
    return FEW_FEATURES if n_features <= MAX_FLOAT32_FEATURES else MANY_FEATURES


def choose_for_shortlists(filtering: Tile) -> Tile:
    return SHORTLIST._replace(columns=min(filtering.columns, SHORTLIST.columns))


def choose_for_filter(capability: int, n_features: int) -> Tile:
    stepped = STEPPED_ON_HOPPER if capability == 90 else STEPPED
    return next((tile for tile in FLOAT32 + ONE_STEP if n_features <= tile.columns), stepped)
