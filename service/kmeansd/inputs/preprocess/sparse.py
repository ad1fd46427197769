"""Prepares a sparse matrix, which is clustered as it is. A LIBSVM file's columns are first lined up with a model's."""

from dataclasses import replace

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.source import Sparse
from kmeansd.schema.errors import BadInputError, BadOptionError, counted
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.data.sparse import SparseValues

_SAMPLED_ROWS = 512
_MIN_LEAD = 3  # in standard deviations of a vote whose signs are random, which passes it about once in 740 times


def prepare_sparse(source: Sparse, options: Options, preprocessor: Preprocessor | None) -> Prepared:
    if options.scale not in ("auto", "none"):
        raise BadOptionError(f"scale={options.scale} would make a sparse matrix dense. Scale its columns beforehand.")
    if preprocessor and (preprocessor.tails or preprocessor.places):
        raise BadInputError("This model logs, caps or wraps its features, which cannot go with a sparse matrix.")
    own = Preprocessor("matrix", source.values.shape[1], first_index=source.first_index)
    prepared = Prepared(source, own, source.values)
    if preprocessor and source.first_index is not None:
        _line_up_columns(prepared, source, preprocessor)
    return prepared


def choose_first_index(source: Sparse, preprocessor: Preprocessor, centroids: Floats) -> Preprocessor:
    """Tell a model that was not fitted on LIBSVM how this file counts.

    A file with neither index 0 nor the last does not show it. A reading is then taken if it lies clearly nearer to
    the centres: both in all, and by a vote of the file's indices.
    """
    values = source.values
    is_shown = source.first_index != 1 or source.states_first_index or values.shape[1] == preprocessor.width
    if is_shown or preprocessor.first_index is not None:
        return preprocessor
    sample = values.select(slice(None, None, -(-len(values) // _SAMPLED_ROWS)))
    if not np.isfinite(sample.data).all():  # The engine refuses these, and says where they are.
        return preprocessor
    with np.errstate(all="ignore"):
        (cost_from_1, errors_from_1), (cost_from_0, errors_from_0) = (
            _measure_reading(sample, shift, centroids) for shift in (0, 1)
        )
        leads = np.bincount(np.unique(sample.indices, return_inverse=True)[1], errors_from_1 - errors_from_0)
        leads *= np.sign(cost_from_1 - cost_from_0)
        votes = np.sign(leads) * np.abs(leads) ** 0.5  # The root keeps a few common columns from deciding alone.
        is_clear = votes.sum() > _MIN_LEAD * np.linalg.norm(votes)
    if not is_clear:
        raise BadInputError(
            "The LIBSVM file does not show whether its indices count from 0 or from 1, and the model was fitted on "
            "another format. Begin the file with the line '# Column indices are zero-based', as scikit-learn's "
            "files are by default, or '# Column indices are one-based'."
        )
    return replace(preprocessor, first_index=0) if cost_from_0 < cost_from_1 else preprocessor


def _measure_reading(sample: SparseValues, shift: int, centroids: Floats) -> tuple[float, Floats]:
    """Return the inertia, less the rows' squared lengths, and each value's squared difference from its centre's."""
    rows, is_inside = sample.list_rows(), sample.indices + shift < centroids.shape[1]
    columns, data = np.where(is_inside, sample.indices + shift, 0), sample.data * is_inside
    products = np.array([np.bincount(rows, centroid[columns] * data, len(sample)) for centroid in centroids])
    scores = np.einsum("ij,ij->i", centroids, centroids)[:, None] - 2 * products
    nearest = centroids[scores.argmin(axis=0)[rows], columns] * is_inside
    return float(scores.min(axis=0).sum()), (sample.data - nearest) ** 2


def _line_up_columns(prepared: Prepared, source: Sparse, preprocessor: Preprocessor) -> None:
    """The file does not state its width, and an index must name the feature that it did in the fit."""
    values, width = source.values, preprocessor.width
    assert source.first_index is not None
    first_index = source.first_index if preprocessor.first_index is None else preprocessor.first_index
    indices, data, indptr = values.indices + np.int32(source.first_index - first_index), values.data, values.indptr
    if len(kept := np.flatnonzero((indices >= 0) & (indices < width))) < len(indices):
        prepared.warnings.append(
            f"Left out {counted(len(indices) - len(kept), 'value')} outside the model's features, "
            f"whose indices run from {first_index} to {first_index + width - 1}."
        )
        indices, data, indptr = indices[kept], data[kept], kept.searchsorted(indptr)
    prepared.values = SparseValues(data, indices, indptr, (len(values), width))
