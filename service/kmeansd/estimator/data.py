"""Recognises data that needs no check but the engine's. scikit-learn's checks take longer than a small fit."""

import sys
from typing import Any

import numpy as np
from scipy import sparse


def read_plain_data(X: Any) -> tuple[Any, list[str]]:
    """Return the rows and any names of their columns. The rows are None if scikit-learn must convert or judge them."""
    if is_plain_matrix(X):
        return np.ascontiguousarray(X), []
    if type(X) in (sparse.csr_matrix, sparse.csr_array):
        return X if X.ndim == 2 and all(X.shape) and X.dtype in (np.float64, np.float32) else None, []
    if (pandas := sys.modules.get("pandas")) and type(X) is pandas.DataFrame and not X.empty:
        names = X.columns.tolist()
        has_plain_names = set(map(type, names)) == {str} and X.columns.is_unique
        if has_plain_names and all(isinstance(each, np.dtype) and each.kind in "fiu" for each in X.dtypes.tolist()):
            return np.ascontiguousarray(X.to_numpy()), names
    return None, []


def is_plain_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu" and X.size > 0


def make_stand_in(X: Any) -> Any:
    """Return an array of this shape and type that takes no memory, for scikit-learn to judge in a tensor's place."""
    return np.broadcast_to(np.zeros((), X.dtype), X.shape)


def dtype_for(X: Any) -> type[np.floating[Any]]:
    """Return the type of the centres that are fitted to these rows."""
    return np.float32 if X.dtype == np.float32 else np.float64
