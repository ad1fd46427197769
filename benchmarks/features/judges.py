"""One figure from an answer, worked out alike for both sides, to show whether they did the same job."""

import io
import json

import numpy as np
import pandas as pd
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from benchmarks.features.data import numbers_in


def _fields(answer):
    return json.loads(answer) if isinstance(answer, bytes) else answer


def loss_in(metric):
    def loss(data, answer):
        return cdist(numbers_in(data), _fields(answer)["centroids"], metric).min(axis=1).mean()

    return loss


loss = loss_in("sqeuclidean")


def inertia(values, answer):
    """Judge by the labels, which under size limits are not always the nearest centres."""
    return np.square(values - answer["centroids"][answer["labels"]]).sum()


def squared_arcs(places, answer):
    arcs = haversine_distances(np.radians(numbers_in(places)), np.radians(answer["centroids"]))
    return np.square(arcs.min(axis=1)).mean()


def distances(_, answer):
    return answer["nearest_distances"].mean(dtype=np.float64)


def stability(_, answer):
    return np.mean(answer["stability"])


def k(_, answer):
    return len(answer["centroids"])


def silhouette(_, answer):
    return answer["metrics"]["silhouette"]


def distance(_, answer):
    read = pd.read_parquet if answer.startswith(b"PAR1") else pd.read_csv
    return read(io.BytesIO(answer))["distance"].mean()


def error(pixels, answer):
    drawn = np.asarray(Image.open(io.BytesIO(answer)).convert("RGB"))
    return np.square(numbers_in(drawn) - numbers_in(pixels)).mean()
