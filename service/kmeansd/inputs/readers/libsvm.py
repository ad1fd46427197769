"""Reads LIBSVM's format, in which a line is a label and then index:value pairs. The label is no feature.

scikit-learn's reader is no dependency of ours, and does not work block by block.
"""

import re
from codecs import BOM_UTF8
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.body import BLOCK_BYTES, Buffer, align_to_lines, iter_slices
from kmeansd.inputs.source import Sparse
from kmeansd.schema.errors import BadInputError, TooLargeError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import MAX_COLUMNS, SparseValues

_COMMENT = re.compile(rb"#[^\n]*")
_STATED_BASE = re.compile(rb"# Column indices are (zero|one)-based")  # as scikit-learn writes it
_PAIR = r"(?i)^\d{1,18}:[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_SCRATCH_PER_BYTE = 32  # A word of one letter and its space take this much in offsets, positions and flags.


class _Block(NamedTuple):
    lengths: Indices  # of each row
    indices: Numbers
    data: Floats


def read(body: Buffer, options: Options, limits: Limits, control: Control) -> Sparse:
    """Indices count from 1, unless one is 0 or a comment says so."""
    blocks: list[_Block] = []
    first_line = 1
    for text in align_to_lines(iter_slices(body, BLOCK_BYTES), limits):
        control.check()
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        limits.memory.add(scratch=_SCRATCH_PER_BYTE * len(text))
        blocks.append(_parse_block(text if blocks else text.removeprefix(BOM_UTF8), first_line))
        limits.memory.add(kept=2 * sum(each.nbytes for each in blocks[-1]))  # They are joined.
        first_line += text.count(b"\n")
    lengths, indices, data = map(np.concatenate, zip(*blocks, strict=True))
    if not len(indices):
        raise BadInputError("The LIBSVM file has no index:value pair.")
    stated = _STATED_BASE.search(body[:4096])
    first_index = 0 if indices.min() == 0 or (stated and stated[1] == b"zero") else 1
    indices -= first_index
    shape = len(lengths), int(indices.max()) + 1
    return Sparse.of(SparseValues(data, indices, np.append(0, lengths.cumsum()), shape), first_index, bool(stated))


def _parse_block(text: bytes, first_line: int) -> _Block:
    content = pa.array([_COMMENT.sub(b"", text).decode("ascii", "replace")], pa.large_string())
    lines = pc.ascii_trim_whitespace(pc.split_pattern(content, "\n").flatten())
    is_row = np.asarray(pc.binary_length(lines)) > 0
    by_line = pc.ascii_split_whitespace(lines)
    words, line_of = by_line.flatten(), np.asarray(pc.list_parent_indices(by_line))
    is_pair, firsts = ~np.asarray(pc.starts_with(words, "qid:")), np.asarray(by_line.offsets)[:-1]
    is_pair[firsts] &= np.asarray(pc.match_substring(words.take(firsts), ":"))  # A row may lack its label.
    pairs, line_of = words.filter(is_pair), line_of[is_pair]
    try:
        indices, data = _split_pairs(pairs)
    except ValueError:
        at = int(np.argmin(pc.match_substring_regex(pairs, _PAIR)))
        place = f"Line {first_line + line_of[at]:,} of the LIBSVM file"
        raise BadInputError(f"{place} has {quoted(pairs[at].as_py())}, which is no index:value pair.") from None
    if indices.max(initial=0) > MAX_COLUMNS:
        raise TooLargeError(f"The LIBSVM file has an index of {indices.max():,}; the limit is {MAX_COLUMNS:,} columns.")
    return _Block(np.bincount(line_of, minlength=len(lines))[is_row], indices.astype(np.int32), data)


def _split_pairs(pairs: pa.Array) -> tuple[Numbers, Floats]:
    halves = pc.split_pattern(pairs, ":", max_splits=1).flatten()
    if len(halves) != 2 * len(pairs):
        raise ValueError
    places = np.arange(0, len(halves), 2)
    return np.asarray(halves.take(places).cast(pa.uint64())), np.asarray(halves.take(places + 1).cast(pa.float64()))
