"""Matrix products and bases for the small samples that imputing and projecting learn from."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers

_PRODUCTS_ON_ONE_THREAD = 2**18  # OpenBLAS's limit
_VALUES_IN_QR_ON_ONE_THREAD = 2**13  # its limit for the outer products that QR is made of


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


def orthonormalize(basis: Floats) -> Floats:
    """Return the Q of a narrow matrix from those of its blocks (tall-skinny QR), which also keeps to one thread."""
    if basis.size <= _VALUES_IN_QR_ON_ONE_THREAD:
        orthonormal: Floats = np.linalg.qr(basis).Q
        return orthonormal
    blocks = list(map(np.linalg.qr, np.array_split(basis, 1 + basis.size // _VALUES_IN_QR_ON_ONE_THREAD)))
    rotations = np.split(orthonormalize(np.concatenate([block.R for block in blocks])), len(blocks))
    return np.concatenate([block.Q @ rotation for block, rotation in zip(blocks, rotations, strict=True)])
