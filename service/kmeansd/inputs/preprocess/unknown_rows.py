"""Rows of which too little is known for them to move a centre."""

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.schema.errors import counted
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Indices

_SHOWN = 5


def set_aside(prepared: Prepared, options: Options, rows: Indices, description: str) -> None:
    """Take their weight from these rows, and warn. Under size limits they keep it, or a cluster could hold too many."""
    effect = "counted toward the size limits"
    if not (options.balanced or options.size_min or options.size_max):
        prepared.weights = np.ones(len(prepared.dense)) if prepared.weights is None else prepared.weights.copy()
        prepared.weights[rows], effect = 0, "moving no centre"
    prepared.warnings.append(f"Found {counted(len(rows), 'row')} {description} and {effect}: {list_rows(rows)}.")


def list_rows(rows: Indices) -> str:
    more = f" and {len(rows) - _SHOWN:,} more" if len(rows) > _SHOWN else ""
    return f"row {', '.join(map(str, rows[:_SHOWN]))}{more} (counted from 0)"
