"""The part of a profile that comes from a table's text: common values, and the names of typical rows."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pyarrow as pa

from kmeansd.inputs.columns.cells import categories_of, is_text, plain
from kmeansd.inputs.columns.roles import DATE, ROW_ID
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Table
from kmeansd.outputs.wording import shortened
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import CommonValue
from kmeansd_kernels.arrays import Labels
from kmeansd_kernels.control import Control

_MAX_COLUMNS = 30
_MAX_VALUES = 5
_PROBED_ROWS = 5000
_MAX_DISTINCT = 0.7  # of the probed cells; with more, a column holds names rather than categories


def common_values(
    table: Table, prepared: Prepared, labels: Labels, count: int, control: Control
) -> list[list[CommonValue]]:
    """Each of the first clusters' commonest value in each column of categories, the most over-represented first."""
    names = (name for name in cancellable(_text_columns(table, prepared), control) if _repeats(table.cells[name]))
    sizes = np.bincount(labels, minlength=count)
    common: list[list[CommonValue]] = [[] for _ in range(count)]
    for name in islice(names, _MAX_COLUMNS):
        words, codes = categories_of(table.cells[name])
        control.check()
        is_known = codes >= 0
        pairs, counts = np.unique((labels.astype(np.int64) * len(words) + codes)[is_known], return_counts=True)
        clusters, values = np.divmod(pairs, max(len(words), 1))
        overall = np.bincount(values, counts) / len(labels)
        by_count = np.lexsort((-counts, clusters))
        bests = by_count[np.unique(clusters[by_count], return_index=True)[1]]
        for best in cancellable(bests[clusters[bests] < count], control):
            cluster, value = clusters[best], int(values[best])
            share, overall_share = float(counts[best] / sizes[cluster]), float(overall[value])
            common[cluster].append(
                CommonValue(column=name, value=words[value].as_py(), share=share, overall_share=overall_share)
            )
    return [sorted(each, key=lambda value: value["overall_share"] - value["share"])[:_MAX_VALUES] for each in common]


def row_names(table: Table, prepared: Prepared, rows: Iterable[list[int]]) -> list[list[str]]:
    """From the first text column that tells rows apart, or else from an id."""
    texts = (name for name in _text_columns(table, prepared) if not _repeats(table.cells[name]))
    ids = (each["name"] for each in prepared.columns or [] if each.get("reason") == ROW_ID)
    if (name := next(texts, None) or next(ids, None)) is None:
        return [[] for _ in rows]
    cells = table.cells[name]
    return [[shortened(str(cells[row]), 60) for row in each if cells[row].is_valid] for each in rows]


def _text_columns(table: Table, prepared: Prepared) -> list[str]:
    """Those that were left out describe a cluster as well as those that made it."""
    names = [each.name for each in prepared.preprocessor.ingredients if each.categories and each.name in table.names]
    for column, kind in zip(prepared.columns or [], table.cells.schema.types, strict=False):
        is_left_out_text = not column["used"] and "mean" not in column and column["reason"] not in (DATE, ROW_ID)
        if is_left_out_text and (is_text(kind) or pa.types.is_boolean(kind)):
            names.append(column["name"])
    return names


def _repeats(cells: pa.ChunkedArray) -> bool:
    head = plain(cells[:_PROBED_ROWS].combine_chunks())
    return len(head.unique()) <= max(_MAX_DISTINCT * len(head), 1)
