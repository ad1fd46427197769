"""Finds the words that set each cluster's texts apart. It needs no list of stop words, so any language will do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.source import Table
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd_kernels.arrays import Indices

_MAX_WORDS = 8
_MAX_ROWS, _LETTERS_PER_ROW, _MAX_LETTERS = 20_000, 400, 2**20
_BYTES_PER_LETTER = 32  # its copies, and the indices of a word of four letters
_NOT_A_WORD = r"[^\pL\pM\pN]+"
_MIN_LETTERS = 3
_MIN_LIFT = 2  # A word must be this many times as common in the cluster as outside it.
_MAX_SHARE_OUTSIDE = 0.2  # Commoner words are grammar, such as "the" and "with".
_MIN_ROWS = 2


def find_distinctive_words(cells: pa.ChunkedArray, outcome: AnyOutcome) -> list[list[str]]:
    """Rank a cluster's words by p log(p / q), where p and q are the shares of rows with it inside and outside."""
    k = outcome.result.k
    rows, texts = _sample_texts(cells, outcome)
    labels = outcome.labels[rows].astype(np.int64)
    split = pc.split_pattern_regex(pc.utf8_lower(texts), _NOT_A_WORD)
    outcome.control.check()
    tokens = pc.list_flatten(split)
    is_word = pc.and_not(pc.greater_equal(pc.utf8_length(tokens), _MIN_LETTERS), pc.utf8_is_numeric(tokens))
    encoded = tokens.filter(is_word).dictionary_encode()
    n_words = max(len(encoded.dictionary), 1)
    row_of_token = np.asarray(pc.list_parent_indices(split).filter(is_word), np.int64)
    in_rows, words = np.divmod(np.unique(row_of_token * n_words + np.asarray(encoded.indices)), n_words)
    outcome.control.check()
    pairs, counts = np.unique(labels[in_rows] * n_words + words, return_counts=True)
    clusters, words = np.divmod(pairs, n_words)
    sizes = np.bincount(labels, minlength=k)[clusters]
    inside = counts / sizes
    outside = (np.bincount(words, counts)[words] - counts + 0.5) / (len(rows) - sizes + 1)
    kept = np.flatnonzero((counts >= _MIN_ROWS) & (inside >= _MIN_LIFT * outside) & (outside <= _MAX_SHARE_OUTSIDE))
    kept = kept[np.lexsort((-(inside * np.log(inside / outside))[kept], clusters[kept]))]
    kept = kept[np.arange(len(kept)) - np.searchsorted(clusters[kept], clusters[kept]) < 2 * _MAX_WORDS]
    found: list[list[str]] = [[] for _ in range(k)]
    for cluster, word in zip(clusters[kept].tolist(), encoded.dictionary.take(words[kept]).to_pylist(), strict=True):
        if len(found[cluster]) < _MAX_WORDS and not any(_are_forms_of_one_word(word, each) for each in found[cluster]):
            found[cluster].append(word)
    return found


def bound_word_search(table: Table) -> int:
    return _BYTES_PER_LETTER * min(_MAX_LETTERS, _LETTERS_PER_ROW * table.rows, int(table.cells.nbytes))


def _sample_texts(cells: pa.ChunkedArray, outcome: AnyOutcome) -> tuple[Indices, pa.Array]:
    """Return random rows and the start of each one's text, up to a total length."""
    rows = np.random.default_rng(0).choice(len(cells), min(len(cells), _MAX_ROWS), replace=False)
    texts, n_letters = [], 0
    for row in rows.tolist():
        texts.append((cells[row].as_py() or "")[:_LETTERS_PER_ROW])
        if (n_letters := n_letters + len(texts[-1])) >= _MAX_LETTERS:
            break
    outcome.control.check()
    return rows[: len(texts)], pa.array(texts, pa.string())


def _are_forms_of_one_word(first: str, second: str) -> bool:
    """Such as "card" and "cards"."""
    shorter, longer = sorted((first, second), key=len)
    return longer.startswith(shorter) and len(longer) - len(shorter) <= 2
