"""Tile sizes. Each fits every supported card; `python -m benchmarks.gpu tiles` times others for the filter."""

from kmeansd_kernels.backends.gpu.card import Card, Tile

MAX_DIRECT_COLUMNS = 8

PER_ROW = Tile(2048, warps=8)
NARROW = Tile(256, 4, warps=8)
WIDE = Tile(32, 32, warps=8)
SCAN = Tile(8, centers=128)
TRIALS = Tile(64, centers=16, warps=8)
TOTALS = Tile(256, warps=8)
JUDGE = Tile(512, warps=8)
CENTERS = Tile(4, 128)

DIRECT = [Tile(1024, 2, 4), Tile(1024, 3, 4), Tile(512, 4, 4), Tile(512, MAX_DIRECT_COLUMNS, 4)]
ONE_STEP = [Tile(128, 32, 64, stages=3), Tile(128, 64, 64, stages=3), Tile(128, 128, 64, stages=3)]
STEPPED = Tile(128, 64, 128, warps=8, stages=3)
STEPPED_ON_HOPPER = Tile(128, 64, 256, warps=8, stages=3)
SHORTLIST = Tile(128, 64, 64, warps=8, stages=3)  # its centres must divide those of the others


def for_matrix(n_features: int) -> Tile:
    """For kernels that read each value once."""
    return NARROW if n_features <= MAX_DIRECT_COLUMNS else WIDE


def for_shortlists(filtering: Tile) -> Tile:
    return SHORTLIST._replace(columns=min(filtering.columns, SHORTLIST.columns))


def for_filter(card: Card, n_features: int) -> Tile:
    stepped = STEPPED_ON_HOPPER if card.capability == 90 else STEPPED
    return next((tile for tile in DIRECT + ONE_STEP if n_features <= tile.columns), stepped)
