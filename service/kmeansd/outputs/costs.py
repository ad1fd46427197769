"""What describing an outcome and writing it may take, beyond the outcome itself.

Bytes are bounds: counted from the arrays that each stage makes, and checked against peak resident memory.
Seconds are rough, from one slow core.
"""

from collections.abc import Collection
from typing import NamedTuple

from kmeansd.inputs.source import Picture, Source, Table
from kmeansd.outputs.projection import MAX_FRAMES, PLOTTED_ROWS, PROJECTED_ROWS, STEPPED_ROWS, sample_size
from kmeansd.schema.options import Output
from kmeansd_kernels import engine
from kmeansd_kernels.metric import MetricName

_FLOAT_TEXT = 28  # 25 letters at most, in a buffer that grows by an eighth
_SEGMENT_BYTES = 6_000  # a cluster's profile, as objects and as text
_STEP_BYTES = 400  # a step of a history, likewise, without its centres
_COLUMN_BYTES = 8_000  # a column's name and Arrow's or Parquet's objects for it
_FIGURE_BYTES = 40 * 2**20  # a canvas and its copies, fonts and marks
_FRAME_BYTES = 2**21  # a picture of a GIF, and Pillow's copy of it
_CSV_BATCHES_AT_ONCE = 16
_ROW_GROUP_BYTES = 2**26


class Shape(NamedTuple):
    source: Source
    rows: int  # as they are clustered: for a picture, its distinct colours
    width: int
    k: int
    metric: MetricName
    waypoints: int = 0


def memory_to_answer(shape: Shape, include: Collection[str], output: Output) -> int:
    """For the views that `include` names, and then the whole reply."""
    needed = _WRITING[output](shape, include)
    if "history" in include:
        needed += shape.waypoints * _STEP_BYTES
    if "profile" in include:
        needed += _profiling(shape)
    if "projection" in include:
        frames = min(shape.waypoints, MAX_FRAMES) * ("history" in include)
        needed += _projecting(shape, PROJECTED_ROWS)
        needed += (frames + 3) * (24 * min(shape.source.rows, 2 * PROJECTED_ROWS) + 4 * _FLOAT_TEXT * shape.k)
    return needed


def seconds_to_answer(shape: Shape, include: Collection[str], output: Output) -> float:
    """For the work that grows with the rows, and that no deadline can shorten."""
    values, rows = shape.rows * shape.width, shape.source.rows
    cells = rows * (len(shape.source.names) if isinstance(shape.source, Table) else shape.width)
    seconds = rows * (6e-8 if "distances" in include else 1e-8)
    if "profile" in include or output == "plot":
        seconds += 1e-8 * values + 3e-8 * shape.rows
    return seconds + (cells + 2 * rows) * {"csv": 1e-7, "parquet": 2e-8, "image": 1e-8}.get(output, 0)


def _fields(shape: Shape, include: Collection[str]) -> int:
    """JSON. An NPZ file's arrays are smaller, which leaves room for the piece of each that is being copied."""
    floats = (shape.k + 2) * shape.width * (1 + shape.waypoints * ("history" in include))
    floats += shape.source.rows * ("distances" in include)
    return _FLOAT_TEXT * floats + 12 * shape.source.rows + 64 * shape.k + min(64 * (floats + shape.source.rows), 2**23)


def _archive(shape: Shape, include: Collection[str]) -> int:
    history = shape.waypoints * shape.k * shape.width * ("history" in include)
    return _fields(shape, include) + _FLOAT_TEXT * history  # its text is made whole, and then copied in


def _csv(shape: Shape, _: Collection[str]) -> int:
    from kmeansd.outputs.labelled import rows_in_a_batch, text_bytes

    source, text = shape.source, text_bytes(shape.source)
    at_once = min(1, _CSV_BATCHES_AT_ONCE * rows_in_a_batch(source) / source.rows)
    return int(text * (1.125 + 3 * at_once)) + _COLUMN_BYTES * len(source.names)


def _parquet(shape: Shape, _: Collection[str]) -> int:
    source = shape.source
    size = 12 * source.rows
    size += source.cells.nbytes if isinstance(source, Table) else source.rows * shape.width * 8
    return size * 3 // 2 + 3 * min(size, _ROW_GROUP_BYTES) + _COLUMN_BYTES * len(source.names) + 2**22


def _plot(shape: Shape, _: Collection[str]) -> int:
    return _FIGURE_BYTES + _profiling(shape) + _projecting(shape, PLOTTED_ROWS)


def _steps(shape: Shape, _: Collection[str]) -> int:
    return _FIGURE_BYTES + min(shape.waypoints, MAX_FRAMES) * _FRAME_BYTES + _projecting(shape, STEPPED_ROWS)


def _image(shape: Shape, _: Collection[str]) -> int:
    return 24 * shape.source.rows + 1_500 * shape.k + 2**20  # each centre has an entry for each opacity


def _profiling(shape: Shape) -> int:
    rows = 56 * shape.rows + 25 * shape.source.rows * isinstance(shape.source, Picture)
    return rows + shape.k * (_SEGMENT_BYTES + 48 * shape.width) + min(32 * shape.rows * shape.width, 2**22)


def _projecting(shape: Shape, most_rows: int) -> int:
    rows = min(2 * sample_size(most_rows, shape.width), 2 * shape.source.rows)
    sample = rows * (32 * shape.width + 200) + engine.memory_to_predict(rows, shape.width, shape.k, shape.metric)
    drawing_rows = 32 * shape.rows if isinstance(shape.source, Picture) else min(48 * shape.rows, 2**24)
    return sample + drawing_rows + shape.k * (32 * shape.width + 64 * min(shape.waypoints, MAX_FRAMES) + 200)


_WRITING = {
    "json": _fields,
    "npz": _archive,
    "csv": _csv,
    "parquet": _parquet,
    "plot": _plot,
    "steps": _steps,
    "image": _image,
}
