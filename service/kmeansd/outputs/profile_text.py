"""Finds the parts of a profile that come from a table's text. It is apart from `profile` because it loads Arrow."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import pyarrow as pa

from kmeansd.inputs.cells import decode_dictionary, encode_categories, is_text
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.sniff.roles import DATE, ROW_ID
from kmeansd.inputs.source import Table
from kmeansd.outputs.wording import shortened
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import CommonValue
from kmeansd_kernels.arrays import Labels
from kmeansd_kernels.control import Control

_MAX_COLUMNS = 30
_MAX_VALUES = 5
_PROBED_ROWS = 5000
_MAX_DISTINCT_SHARE = 0.7  # of the probed cells; with more, a column holds names rather than categories


def count_common_values(
    table: Table, prepared: Prepared, labels: Labels, n_clusters: int, control: Control
) -> list[list[CommonValue]]:
    """Find each cluster's commonest value in each categorical column, the most over-represented first."""
    texts = cancellable(_list_text_columns(table, prepared), control)
    names = (name for name in texts if _is_categorical(table.cells[name]))
    sizes = np.bincount(labels, minlength=n_clusters)
    common: list[list[CommonValue]] = [[] for _ in range(n_clusters)]
    for name in islice(names, _MAX_COLUMNS):
        categories, codes = encode_categories(table.cells[name])
        control.check()
        is_known = codes >= 0
        pairs, counts = np.unique((labels.astype(np.int64) * len(categories) + codes)[is_known], return_counts=True)
        clusters, values = np.divmod(pairs, max(len(categories), 1))
        overall = np.bincount(values, counts) / len(labels)
        by_count = np.lexsort((-counts, clusters))
        modes = by_count[np.unique(clusters[by_count], return_index=True)[1]]
        for mode in cancellable(modes[clusters[modes] < n_clusters], control):
            cluster, value = clusters[mode], int(values[mode])
            share, overall_share = float(counts[mode] / sizes[cluster]), float(overall[value])
            common[cluster].append(
                CommonValue(column=name, value=categories[value].as_py(), share=share, overall_share=overall_share)
            )
    return [sorted(each, key=lambda value: value["overall_share"] - value["share"])[:_MAX_VALUES] for each in common]


def name_rows(table: Table, prepared: Prepared, rows: Iterable[list[int]]) -> list[list[str]]:
    """Name rows by the first text column that tells them apart, or else by an id."""
    texts = (name for name in _list_text_columns(table, prepared) if not _is_categorical(table.cells[name]))
    ids = (each["name"] for each in prepared.columns or [] if each.get("reason") == ROW_ID)
    if (name := next(texts, None) or next(ids, None)) is None:
        return [[] for _ in rows]
    cells = table.cells[name]
    return [[shortened(str(cells[row]), 60) for row in each if cells[row].is_valid] for each in rows]


def _list_text_columns(table: Table, prepared: Prepared) -> list[str]:
    """Columns that were left out describe a cluster as well as those that were used."""
    names = [each.name for each in prepared.preprocessor.column_specs if each.categories and each.name in table.names]
    for column, dtype in zip(prepared.columns or [], table.dtypes.values(), strict=False):
        is_left_out_text = not column["used"] and "mean" not in column and column["reason"] not in (DATE, ROW_ID)
        if is_left_out_text and (is_text(dtype) or pa.types.is_boolean(dtype)):
            names.append(column["name"])
    return names


def _is_categorical(cells: pa.ChunkedArray) -> bool:
    head = decode_dictionary(cells[:_PROBED_ROWS].combine_chunks())
    return len(head.unique()) <= max(_MAX_DISTINCT_SHARE * len(head), 1)
