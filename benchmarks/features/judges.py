"""One figure from an answer, worked out alike for both sides, to show whether they did the same job."""

import io
import json

import numpy as np
import pandas as pd
from PIL import Image
from scipy.spatial.distance import cdist

from benchmarks.features.data import numbers_in


def _fields(answer):
    return json.loads(answer) if isinstance(answer, bytes) else answer


def loss_in(metric):
    def loss(data, answer):
        return cdist(numbers_in(data), _fields(answer)["centroids"], metric).min(axis=1).mean()

    return loss


loss = loss_in("sqeuclidean")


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
