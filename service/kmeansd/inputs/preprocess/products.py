"""Matrix products for the small samples that imputing and projecting learn from."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers

_PRODUCTS_ON_ONE_THREAD = 2**18  # OpenBLAS's limit


def multiply(left: Numbers, right: Floats) -> Floats:
    """Multiply in blocks too small for BLAS's threads, which stall for long on a busy machine."""
    (n_rows, n_inner), n_columns = left.shape, right.shape[1]
    step = max(_PRODUCTS_ON_ONE_THREAD // (min(n_rows, n_inner) * n_columns), 1)
    if n_rows >= n_inner:
        return np.concatenate([left[start : start + step] @ right for start in range(0, n_rows, step)])
    product = np.zeros((n_rows, n_columns))
    for start in range(0, n_inner, step):
        product += left[:, start : start + step] @ right[start : start + step]
    return product
