"""Prepares a sparse matrix, which is clustered as it is. A LIBSVM file's columns are first lined up with a model's."""

from dataclasses import replace

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.source import Sparse
from kmeansd.schema.errors import BadInputError, BadOptionError, counted
from kmeansd.schema.options import Options
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.data.sparse import SparseValues

_SAMPLED_PRODUCTS = 2**18  # values × centres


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

    A file with neither index 0 nor the last does not show it, so the reading that lies nearer the centres wins.
    """
    values = source.values
    if source.first_index != 1 or preprocessor.first_index is not None or values.shape[1] >= preprocessor.width:
        return preprocessor
    n_sampled = max(_SAMPLED_PRODUCTS * len(values) // (len(centroids) * values.nnz), 1)
    sample = values.select(slice(None, None, -(-len(values) // n_sampled)))
    sq_lengths = np.einsum("ij,ij->i", centroids, centroids)

    def measure_cost(shift: int) -> float:
        """Return the inertia, less the rows' own squared lengths."""
        products = np.zeros((len(sample), len(centroids)))
        np.add.at(products, sample.list_rows(), (centroids[:, sample.indices + shift] * sample.data).T)
        return float((sq_lengths - 2 * products).min(axis=1).sum())

    with np.errstate(all="ignore"):  # The engine refuses values that are not finite.
        return replace(preprocessor, first_index=0) if measure_cost(1) < measure_cost(0) else preprocessor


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
