"""metric=haversine, against scikit-learn's distances."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.pairwise import haversine_distances

import kmeansd

REGIONS = {  # Each has its middle, and how far its places lie from that, in degrees.
    "date line": ((-17, 180), (3, 4)),
    "north pole": ((89.5, 0), (0.5, 180)),
    "south pole": ((-88, 0), (2, 180)),
    "globe": ((0, 0), (90, 180)),
    "one street": ((40.75, -73.98), (2e-4, 2e-4)),
}


def scatter(region, n_rows=400):
    middle, reach = REGIONS[region]
    places = middle + np.random.default_rng(0).uniform(-1, 1, (n_rows, 2)) * reach
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    return places


def km_between(these, those):
    return 6371 * haversine_distances(np.radians(these), np.radians(those))


def check_distances(result, places, weights=None):
    reference = km_between(places, result.centroids)
    np.testing.assert_array_equal(result.labels, reference.argmin(axis=1))
    np.testing.assert_allclose(result.distances, reference.min(axis=1), rtol=1e-9, atol=1e-9)
    assert result.error == pytest.approx(np.average(result.distances, weights=weights))
    assert result.inertia == pytest.approx((result.distances**2 * (1 if weights is None else weights)).sum())


@pytest.mark.parametrize("algorithm", ["auto", "batch", "sampled", "online", "medoids"])
@pytest.mark.parametrize("region", REGIONS)
def test_distances_are_great_circle_km(region, algorithm):
    places, weights = scatter(region), np.arange(400) % 3 + 1.0
    include = ["distances", "history"]
    result = kmeansd.fit(places, k=5, metric="haversine", algorithm=algorithm, weights=weights, include=include)
    check_distances(result, places, weights)
    last = result.history[-1]
    assert last["error"] == pytest.approx(result.error)
    np.testing.assert_allclose(last["centroids"], result.centroids, atol=1e-9)
    if algorithm == "medoids":
        np.testing.assert_array_equal(result.centroids, places[result.medoids])


@pytest.mark.parametrize("region", REGIONS)
def test_a_saved_model_predicts_and_starts_a_fit(region, tmp_path):
    places, path = scatter(region), tmp_path / "places.model"
    result = kmeansd.fit(places, k=6, metric="haversine", tol=0, include=["metrics"])
    result.save(path)
    reference = km_between(places, result.centroids)
    np.testing.assert_array_equal(kmeansd.predict(path, places).labels, result.labels)
    nearest = kmeansd.predict(path, places, nearest=6)
    np.testing.assert_allclose(nearest.nearest_distances, np.sort(reference), rtol=1e-7)
    for start in ({"start_from": path}, {"init": result.centroids, "metric": "haversine"}):
        np.testing.assert_array_equal(kmeansd.fit(places, **start).labels, result.labels)
    expected = silhouette_score(km_between(places, places), result.labels, metric="precomputed")
    assert result.metrics["silhouette"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("n_rows", "k"), [(60_000, 12), (30_000, 300)])
def test_one_citys_addresses_cluster_as_well_as_on_a_flat_map(n_rows, k):
    km = np.random.default_rng(1).normal(size=(n_rows, 2))
    places = (48.86, 2.35) + np.degrees(km / 6371) / (1, np.cos(np.radians(48.86)))
    result = kmeansd.fit(places, k=k, metric="haversine", include=["distances"])
    check_distances(result, places)
    assert result.inertia < 1.02 * kmeansd.fit(km, k=k).inertia


@pytest.mark.parametrize("degrees_apart", [1e-4, 0.1, 25])
def test_k_is_found_at_any_scale(degrees_apart):
    rng, towns = np.random.default_rng(2), np.arange(600) % 5
    grid = np.array([(0, 0), (0, 1), (1, 0), (1, -1), (-1, 0)])
    places = (10, 180) + (grid[towns] + rng.normal(0, 0.06, (600, 2))) * degrees_apart
    result = kmeansd.fit(places, metric="haversine")
    assert adjusted_rand_score(towns, result.labels) == 1
    assert next(each["inertia"] for each in result.k_scores if each["k"] == 5) == pytest.approx(result.inertia)
    assert kmeansd.fit((10, 180) + rng.normal(0, 0.1, (600, 2)) * degrees_apart, metric="haversine").k == 1


def test_centroids_keep_longitudes_of_0_to_360():
    places = scatter("globe")
    signed = kmeansd.fit(places, k=8, metric="haversine")
    places[:, 1] %= 360
    unsigned = kmeansd.fit(places, k=8, metric="haversine")
    np.testing.assert_array_equal(signed.labels, unsigned.labels)
    np.testing.assert_allclose(unsigned.centroids[:, 1], signed.centroids[:, 1] % 360)


def test_one_place_spelt_in_several_ways_is_one_cluster():
    result = kmeansd.fit([[90, 0], [90, 77], [5, 180], [5, -180]], k=4, metric="haversine")
    assert result.k == 2


@pytest.mark.parametrize(
    ("places", "options", "message"),
    [
        ([[0, 0], [139.7, 35.7]], {}, "Row 1 of the data .* latitude of 139.7.* swapped"),
        ([[0, 0], [10, 400]], {}, "longitude of 400"),
        ([[0, 0], [np.nan, 4]], {}, "latitude of nan"),
        ([[0, 0, 0]], {}, "two columns"),
        ([[0, 0]], {"init": [[95, 0]]}, "Row 0 of init"),
        ([[0, 0]], {"scale": "standard"}, "'scale'"),
        ([[0, 0]], {"init": "uniform", "init_range": [0, 1]}, "'init_range'"),
        ([[0, 0]], {"algorithm": "medians"}, "medians"),
    ],
)
def test_what_haversine_cannot_take_is_refused(places, options, message):
    with pytest.raises(kmeansd.KmeansdError, match=message):
        kmeansd.fit(places, k=1, metric="haversine", **options)
