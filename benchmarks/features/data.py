"""Rows of several awkward kinds, most of them generated. A kind's clusters are the same at every size."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import vectors

CITIES = ["Amsterdam", "Buenos Aires", "Kuala Lumpur", "Nairobi"]
_CLUSTERS = 14


def _around_centers(noise, spread=1.3):
    """Make clusters of unequal sizes that overlap, so that no fit ends early."""
    rng = np.random.default_rng(81)
    centers = rng.normal(0, spread * min(1, 8 / noise.shape[1] ** 0.5), (_CLUSTERS, noise.shape[1]))
    shares = rng.dirichlet(np.full(_CLUSTERS, 2))
    noise += centers.astype(noise.dtype)[rng.choice(_CLUSTERS, len(noise), p=shares)]
    return noise


def float32(rows, columns):
    return _around_centers(np.random.default_rng(82).standard_normal((rows, columns), np.float32))


def float64(rows, columns):
    return _around_centers(np.random.default_rng(83).standard_normal((rows, columns)))


def skewed(rows, columns):
    return np.exp(float32(rows, columns) / 2)


def heavy_tailed(rows, columns):
    return _around_centers(np.random.default_rng(84).standard_t(2.5, (rows, columns)).astype(np.float32))


def duplicated(rows, columns):
    """A few rows are most of the data."""
    distinct = float32(max(rows // 10, 100), columns)
    return distinct[np.random.default_rng(85).zipf(1.2, rows) % len(distinct)]


def in_order(rows, columns):
    values = float32(rows, columns)
    return values[values[:, 0].argsort()]


def integer(rows, columns):
    return (float32(rows, columns) * 6 + 40).astype(np.int32)


def customers(rows, columns):
    """Make a table of measures, one of them with blanks, between an id and a text column."""
    frame = pd.DataFrame((float64(rows, columns) * 10 + 200).round(2)).add_prefix("measure_")
    frame.loc[49::50, "measure_1"] = np.nan
    cities = pd.Series(CITIES, name="city").take(np.random.default_rng(86).integers(len(CITIES), size=rows))
    return pd.concat([pd.Series(np.arange(rows), name="customer_id"), frame, cities.reset_index(drop=True)], axis=1)


def photo(pixels, _):
    """Resize scikit-learn's china.jpg, and add grain."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    unit = (pixels / 12) ** 0.5
    scene = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((round(4 * unit), round(3 * unit))))
    return (scene + np.random.default_rng(87).integers(-6, 7, scene.shape, np.int16)).clip(0, 255).astype(np.uint8)


def patches(rows, _):
    return vectors.make_patches(rows)


def places(rows, _):
    from benchmarks.size_limits import make_places

    return make_places(rows)


@cache
def _weigh_words(columns):
    """The commonest word comes last, since a LIBSVM file is only as wide as the columns that it uses."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    from benchmarks.sparse import read_documents

    matrix = TfidfVectorizer(max_features=columns, sublinear_tf=True).fit_transform(read_documents())
    return matrix[:, matrix.getnnz(axis=0).argsort()].sorted_indices()


def documents(rows, columns):
    """Draw from the TF-IDF rows of Python's standard library."""
    matrix = _weigh_words(columns)
    return matrix[np.random.default_rng(88).choice(np.flatnonzero(matrix.getnnz(axis=1)), rows)]


def numbers_in(data, most=20_000):
    """Return evenly spaced rows of what is clustered, as float64."""
    if sparse.issparse(data):
        return data[:: max(data.shape[0] // 2000, 1)].toarray()
    if isinstance(data, pd.DataFrame):
        data = data.filter(like="measure").fillna(200).to_numpy()
    values = data.reshape(-1, data.shape[-1])
    return values[:: max(len(values) // most, 1)].astype(np.float64)
