"""Estimates the memory and time that describing an outcome and writing it take, beyond the outcome itself.

Bytes are bounds, counted from the arrays that each stage makes and checked against peak resident memory. Seconds are
rough figures from one slow core.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.source import Matrix, Picture, Source, Sparse, Table
from kmeansd.outputs.palette import MAX_ENTRIES
from kmeansd.outputs.profile import SECONDS_PER_SEGMENT
from kmeansd.outputs.projection import (
    MAX_FRAMES,
    MAX_SPARSE_FEATURES,
    PLOTTED_ROWS,
    PROJECTED_ROWS,
    STEPPED_ROWS,
    limit_sample_size,
)
from kmeansd.schema.options import Output
from kmeansd_kernels import engine
from kmeansd_kernels.metric import MetricName

_FLOAT_TEXT_BYTES = 28  # 25 letters at most, in a buffer that grows by an eighth
_SEGMENT_BYTES = 6_000  # a cluster's profile, as objects and as text
_STEP_BYTES = 400  # a step of a history, likewise, without its centres
_COLUMN_BYTES = 8_000  # a column's name and Arrow's or Parquet's objects for it
_FIGURE_BYTES = 40 * 2**20  # a canvas and its copies, fonts and marks
_FRAME_BYTES = 2**21  # a picture of a GIF, and Pillow's copy of it
_INDEXED_PIXEL_BYTES = 4  # its entry, Pillow's copy, and a PNG that does not compress
_FULL_PIXEL_BYTES = 14  # likewise with four channels, beside an index of 32 bits
_LABEL_TEXT_BYTES = 8


class Shape(NamedTuple):
    source: Source
    rows: int  # as they are clustered: for a picture, its distinct colours
    n_features: int
    k: int
    metric: MetricName
    n_snapshots: int = 0
    n_nearest: int = 0  # centres that a prediction lists for each row

    @property
    def n_row_values(self) -> int:
        """A sparse row is read, and written, as far fewer values than it has features."""
        return self.source.values.nnz // self.rows + 1 if isinstance(self.source, Sparse) else self.n_features


def memory_to_answer(shape: Shape, include: Collection[str], output: Output) -> int:
    """Bound the bytes for the views that `include` names, and then for the whole reply."""
    needed = _BOUNDS[output](shape, include)
    if "history" in include:
        needed += shape.n_snapshots * _STEP_BYTES
    if "profile" in include:
        needed += _bound_profile(shape)
    if "projection" in include:
        frames = min(shape.n_snapshots, MAX_FRAMES) * ("history" in include)
        needed += _bound_projection(shape, PROJECTED_ROWS)
        needed += (frames + 3) * (24 * min(shape.source.rows, 2 * PROJECTED_ROWS) + 4 * _FLOAT_TEXT_BYTES * shape.k)
    return needed


def seconds_to_answer(shape: Shape, include: Collection[str], output: Output) -> float:
    """Estimate the work that grows with the rows, and that no deadline can shorten."""
    values, rows = shape.rows * shape.n_row_values, shape.source.rows
    cells = rows * (len(shape.source.names) if isinstance(shape.source, Table | Sparse) else shape.n_features)
    seconds = rows * (6e-8 if "distances" in include else 1e-8)
    if "profile" in include or output == "plot":
        seconds += 1e-8 * values + 3e-8 * shape.rows + SECONDS_PER_SEGMENT * shape.k * ("profile" in include)
    return seconds + (cells + 2 * rows) * {"csv": 1e-7, "parquet": 2e-8, "image": 1e-8}.get(output, 0)


def _bound_json(shape: Shape, include: Collection[str]) -> int:
    """This also covers an NPZ file, whose smaller arrays leave room for the piece that is being copied."""
    floats = (shape.k + 2) * shape.n_features * (1 + shape.n_snapshots * ("history" in include))
    if isinstance(shape.source, Sparse) and "history" not in include:  # A zero takes 4 letters, or 8 bytes.
        floats = min(floats, floats // 3 + shape.source.values.nnz)
    floats += shape.source.rows * (("distances" in include) + shape.n_nearest)
    scratch = min(64 * (floats + shape.source.rows), 2**23)
    labels = shape.source.rows * (1 + shape.n_nearest)
    return _FLOAT_TEXT_BYTES * floats + _LABEL_TEXT_BYTES * labels + 64 * shape.k + scratch


def _bound_npz(shape: Shape, include: Collection[str]) -> int:
    history = shape.n_snapshots * shape.k * shape.n_features * ("history" in include)
    return _bound_json(shape, include) + _FLOAT_TEXT_BYTES * history  # Its text is made whole, and then copied in.


def _bound_csv(shape: Shape, _: Collection[str]) -> int:
    from kmeansd.outputs.labelled import CSV_BATCHES_AT_ONCE, bound_text_bytes, count_batch_rows

    source, text = shape.source, bound_text_bytes(shape.source, shape.n_nearest)
    at_once = min(1, CSV_BATCHES_AT_ONCE * count_batch_rows(source, shape.n_nearest) / source.rows)
    return int(text * (1.125 + 3 * at_once)) + _COLUMN_BYTES * (len(source.names) + 2 * shape.n_nearest)


def _bound_parquet(shape: Shape, _: Collection[str]) -> int:
    from kmeansd.outputs.labelled import ROW_GROUP_BYTES

    source = shape.source
    size, n_columns = 12 * source.rows * (1 + shape.n_nearest), len(source.names) + 2 * shape.n_nearest
    size += source.cells.nbytes if isinstance(source, Table) else source.rows * shape.n_row_values * 8
    return size * 3 // 2 + 3 * min(size, ROW_GROUP_BYTES) + _COLUMN_BYTES * n_columns + 2**22


def _bound_plot(shape: Shape, _: Collection[str]) -> int:
    return _FIGURE_BYTES + _bound_profile(shape) + _bound_projection(shape, PLOTTED_ROWS)


def _bound_steps(shape: Shape, _: Collection[str]) -> int:
    return _FIGURE_BYTES + min(shape.n_snapshots, MAX_FRAMES) * _FRAME_BYTES + _bound_projection(shape, STEPPED_ROWS)


def _bound_image(shape: Shape, _: Collection[str]) -> int:
    has_alpha = isinstance(shape.source, Picture) and shape.source.alpha is not None
    per_pixel = _INDEXED_PIXEL_BYTES if shape.k <= MAX_ENTRIES and not has_alpha else _FULL_PIXEL_BYTES
    return per_pixel * shape.source.rows + 1_500 * shape.k + 2**20  # Each centre has an entry for each opacity.


def _bound_profile(shape: Shape) -> int:
    if isinstance(shape.source, Sparse):
        values = shape.source.values
        by_column = (48 * shape.k + 160) * values.n_used_columns + 8 * shape.n_features
        return 56 * shape.rows + 72 * values.nnz + shape.k * _SEGMENT_BYTES + by_column
    rows = 56 * shape.rows + min(25 * shape.source.rows, 2**23) * isinstance(shape.source, Picture)
    needed = rows + shape.k * (_SEGMENT_BYTES + 48 * shape.n_features) + min(32 * shape.rows * shape.n_features, 2**22)
    if isinstance(shape.source, Table):
        from kmeansd.outputs.profile.words import bound_word_search

        needed += (32 + _FLOAT_TEXT_BYTES) * shape.k * shape.n_features + bound_word_search(shape.source)
    return needed


def _bound_projection(shape: Shape, max_rows: int) -> int:
    if isinstance(shape.source, Sparse):  # Its sample is narrowed, but each frame's centres are whole.
        narrowed = shape._replace(source=Matrix(np.empty((shape.rows, 0))), n_features=MAX_SPARSE_FEATURES)
        whole = 80 * shape.source.values.nnz + (24 * shape.k * bool(shape.n_snapshots) + 32) * shape.n_features
        return _bound_projection(narrowed, max_rows) + whole
    rows = min(2 * limit_sample_size(max_rows, shape.n_features), 2 * shape.source.rows)
    sample = rows * (32 * shape.n_features + 200)
    sample += engine.memory_to_predict(rows, shape.n_features, shape.k, shape.metric)
    sampling = 32 * shape.rows if isinstance(shape.source, Picture) else min(48 * shape.rows, 2**24)
    return sample + sampling + shape.k * (32 * shape.n_features + 64 * min(shape.n_snapshots, MAX_FRAMES) + 200)


_BOUNDS = {
    "json": _bound_json,
    "npz": _bound_npz,
    "csv": _bound_csv,
    "parquet": _bound_parquet,
    "plot": _bound_plot,
    "steps": _bound_steps,
    "image": _bound_image,
}
