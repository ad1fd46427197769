"""Passes over the labels, for each of which NumPy would first copy them to 64 bits."""

import numpy as np

from kmeansd_kernels.arrays import Indices, Labels
from kmeansd_kernels.native.jit import kernel


@kernel
def renumber_labels(labels: Labels, numbers: Indices) -> None:
    for row in range(len(labels)):
        labels[row] = numbers[labels[row]]


@kernel
def count_labels(labels: Labels, k: int) -> Indices:
    counts = np.zeros(k, np.int64)
    for label in labels:
        counts[label] += 1
    return counts
