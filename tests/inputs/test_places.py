"""Tables of latitudes and longitudes, alone and among other features."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import kmeansd
from tests.answers import rendered

TOWNS = np.arange(90) % 3


def towns(latitude, longitudes, spread=0.02):
    """Return the latitudes and longitudes of three towns on one parallel."""
    noise = np.random.default_rng(0).normal(0, spread, (2, 90))
    return latitude + noise[0], (np.array(longitudes)[TOWNS] + noise[1] + 180) % 360 - 180


def has_warning(result, text):
    return any(text in each for each in result.warnings)


def test_two_places_across_the_date_line_meet_there():
    result = kmeansd.fit(b"latitude,longitude\n-16.8,179.9\n-16.9,-179.9\n", k=1, include=["profile"])
    np.testing.assert_allclose(np.abs([result.centroids[0], result.profile[0]["means"]]), [[16.85, 180]] * 2, atol=1e-3)
    assert result.profile[0]["name"] == "Around 16.85°S 180°"
    assert result.metric == "haversine"
    assert has_warning(result, "haversine")
    assert result.error == pytest.approx(12, rel=0.01)


@pytest.mark.parametrize("spread", [0.02, 0])
@pytest.mark.parametrize("others", [{}, {"flag": (np.arange(90) < 45) * 1.0}])
def test_towns_on_one_parallel_get_a_cluster_each(others, spread):
    latitudes, longitudes = towns(48, [179, 180, 181], spread)
    result = kmeansd.fit({"latitude": latitudes, "longitude": longitudes} | others, k=6 if others else 3)
    assert adjusted_rand_score(TOWNS + 3 * others.get("flag", 0), result.labels) == 1


@pytest.mark.parametrize(
    "names",
    [
        ("lat", "lon"),
        ("Lat", "Long_"),
        ("LAT", "LNG"),
        ("pickup_latitude", "pickup_longitude"),
        ("Latitude (°N)", "Longitude (deg E)"),
        ("decimalLatitude", "decimalLongitude"),
        ("reclat", "reclong"),
        ("Lattitude", "Longtitude"),
        ("lat_y", "lon_x"),
        ("纬度", "经度"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_coordinates_are_known_by_name_in_either_order(names, step):
    table = dict(list(zip(names, towns(35, [139, 140, 141]), strict=True))[::step])
    result = kmeansd.fit(table | {"id": np.arange(90)}, k=3)
    assert (result.metric, result.features) == ("haversine", list(names))
    np.testing.assert_allclose(result.centroids[:, 0], 35, atol=0.02)
    np.testing.assert_array_equal(kmeansd.predict(result, table).labels, result.labels)
    np.testing.assert_array_equal(kmeansd.fit(table, start_from=result).labels, result.labels)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("latency", "longevity"), {}),
        (("lat_accel", "long_accel"), {}),
        (("lat_rad", "lon_rad"), {}),
        (("pickup_lat", "dropoff_lon"), {}),
        (("lat", "lon"), {"metric": "euclidean"}),
        (("lat", "lon"), {"scale": "standard"}),
        (("lat", "lon"), {"init": [[35, 9], [35, 10], [35, 11]]}),
        (("lat", "lon"), {"algorithm": "medians"}),
    ],
)
def test_haversine_is_not_chosen_otherwise(names, options):
    result = kmeansd.fit(dict(zip(names, towns(35, [9, 10, 11]), strict=True)), k=3, **options)
    assert result.metric is None
    assert not result.warnings


def test_swapped_degrees_are_named():
    table = dict(zip(("lon", "lat"), towns(35, [139, 140, 141]), strict=True))
    assert has_warning(kmeansd.fit(table, k=3), "swapped")
    with pytest.raises(kmeansd.BadInputError, match="swapped"):
        kmeansd.fit(table, k=3, metric="haversine")
    with pytest.raises(kmeansd.BadInputError, match="Choose 'lat' and 'lon' in 'columns'"):
        kmeansd.fit(table | {"sales": TOWNS * 1.5}, k=3, metric="haversine")


def test_rows_that_lack_a_coordinate_move_no_centre():
    latitudes, longitudes = towns(-17, [179, 180, 181])
    latitudes += TOWNS
    whole = kmeansd.fit({"lat": latitudes, "lon": longitudes}, k=3)
    table = {"lat": [*latitudes, -15, None, None, -999, -999], "lon": [*longitudes, None, 179, None, -999, -999]}
    result = kmeansd.fit(table, k=3)
    np.testing.assert_allclose(np.sort(result.centroids, axis=0), np.sort(whole.centroids, axis=0))
    assert result.labels[90:92].tolist() == result.labels[[2, 0]].tolist()
    assert has_warning(result, "2 rows with only one coordinate")


@pytest.mark.parametrize("others", [{}, {"sales": TOWNS * 1.5}])
def test_a_geocoders_zeros_are_blanks(others, tmp_path):
    latitudes, longitudes = towns(51.5, [-1, 0, 1])
    latitudes[:6] = longitudes[:6] = 0
    longitudes[7] = 0  # This one is in Greenwich.
    table = {"lat": latitudes, "lon": longitudes} | others
    result = kmeansd.fit(table, k=3, include=["profile"])
    assert adjusted_rand_score(TOWNS[6:], result.labels[6:]) == 1
    np.testing.assert_allclose(result.centroids[:, 0], 51.5, atol=0.02)
    assert has_warning(result, "read as a blank in 6 rows")
    result.save(tmp_path / "towns.model")
    predicted = kmeansd.predict(tmp_path / "towns.model", table)
    np.testing.assert_array_equal(predicted.labels, result.labels)
    assert has_warning(predicted, "read as a blank in 6 rows")
    assert kmeansd.fit(table, k=3, missing="none").centroids[:, 0].min() == pytest.approx(0)


@pytest.mark.parametrize("limit", [{"balanced": True}, {"size_max": 30}])
def test_rows_of_unknown_place_count_toward_size_limits(limit):
    latitudes, longitudes = towns(51.5, [-1, 0, 1])
    latitudes[:9] = 0, 0, 0, *[np.nan] * 6
    longitudes[:6] = 0, 0, 0, *[np.nan] * 3
    result = kmeansd.fit({"lat": latitudes, "lon": longitudes}, k=3, **limit)
    assert np.bincount(result.labels).tolist() == [30] * 3
    assert has_warning(result, "counted toward the size limits")


def test_zero_is_a_place_on_a_grid():
    latitudes, longitudes = np.mgrid[-30:31:10, -40:41:10].reshape(2, -1)
    assert not has_warning(kmeansd.fit({"lat": latitudes, "lon": longitudes}, k=3), "blank")


def test_radians_are_not_taken_for_degrees():
    places = np.radians(towns(35, [139, 140, 141]))
    result = kmeansd.fit(dict(zip(("lat", "lon"), places, strict=True)), k=3)
    assert result.metric is None
    assert has_warning(result, "radians")
    assert has_warning(kmeansd.fit(places.T, k=3, metric="haversine"), "radians")


@pytest.mark.parametrize("middle", [-74, 180])
def test_among_other_features_a_wild_place_is_capped(middle):
    latitudes, longitudes = towns(41, [middle - 0.5, middle, middle + 0.5])
    longitudes[0] = 74
    table = {"lat": latitudes, "lon": longitudes, "flag": (np.arange(90) < 45) * 1.0}
    result = kmeansd.fit(table, k=6)
    assert adjusted_rand_score((TOWNS + 3 * table["flag"])[1:], result.labels[1:]) == 1
    assert has_warning(result, "'lon' has 74 in row 0 (")
    predicted = kmeansd.predict(result, table | {"lon": longitudes % 360}, include=["anomalies"])
    np.testing.assert_array_equal(predicted.labels, result.labels)
    assert predicted.anomaly_scores.argmax() == 0


def test_a_far_town_is_no_code_tail_or_wild_value():
    latitudes, longitudes = towns(48, [2, 2.5, 3])
    latitudes[:6], longitudes[:6] = 40.7, -74
    result = kmeansd.fit({"lat": latitudes, "lon": longitudes, "sales": np.arange(90) % 7 * 1.5}, k=4)
    assert not result.warnings
    assert result.scaling.keys() == {"offset", "scale", "wraps"}
    assert result.centroids[result.labels[0], :2] == pytest.approx([40.7, -74])


def test_among_other_features_a_place_is_scaled_as_one_and_wrapped(tmp_path):
    latitudes, longitudes = towns(60, [177, 180, 183], spread=0.2)
    table = {"sales": np.random.default_rng(1).normal(TOWNS * 9), "lng": longitudes, "lat": latitudes}
    result = kmeansd.fit(table, k=3, include=["profile"])
    scaling, middle = result.scaling, result.labels[1]
    assert scaling["scale"][1] / scaling["scale"][2] == pytest.approx(2, rel=0.01)
    assert [abs(result.centroids[middle, 1]), abs(result.profile[middle]["means"][1])] == pytest.approx([180] * 2, 1e-3)
    assert "easterly lng" in result.profile[result.labels[2]]["name"].lower()

    rows, centers = np.column_stack(list(table.values())), result.centroids.copy()
    for each in (rows, centers):
        each[:, 1] -= 360 * np.floor((each[:, 1] - scaling["wraps"][0]["west"]) / 360)
    labels = (((rows[:, None] - centers) / scaling["scale"]) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(labels, result.labels)
    result.save(tmp_path / "sales.model")
    predicted = kmeansd.predict(tmp_path / "sales.model", table | {"lng": longitudes % 360})
    np.testing.assert_array_equal(predicted.labels, result.labels)


@pytest.mark.parametrize("others", [{}, {"sales": np.arange(90) % 7 * 1.5}])
def test_anomalies_are_measured_across_the_date_line(others):
    table = dict(zip(("lat", "lon"), towns(-17, [179, 180, 181]), strict=True)) | others
    result = kmeansd.fit(table, k=3)
    own = kmeansd.predict(result, table, include=["anomalies"])
    assert own.anomaly_scores.max() == pytest.approx(1)
    assert not own.warnings
    assert kmeansd.predict(result, table | {"lon": np.full(90, -160.0)}, include=["anomalies"]).anomaly_scores.min() > 5


def test_a_long_table_across_the_date_line_is_like_itself():
    latitudes, longitudes = (np.tile(each, 1000) for each in towns(-17, [177, 178, 181]))
    table = {"lat": latitudes, "lon": longitudes, "sales": np.arange(90_000) % 7 * 1.5}
    assert not kmeansd.predict(kmeansd.fit(table, k=3), table).warnings


@pytest.mark.parametrize("latitude", [0, 60, 89])
def test_the_projection_is_a_map_in_km(latitude):
    places = np.column_stack(towns(latitude, [178, 180, 185]))
    view = kmeansd.fit(places, k=3, metric="haversine", include=["projection", "history"]).projection
    expected = 6371 * haversine_distances(np.radians(places))
    found = np.linalg.norm(view["points"][:, None] - view["points"], axis=2)
    assert view["is_map"]
    np.testing.assert_allclose(np.sort(found, axis=None), np.sort(expected, axis=None), rtol=2e-3, atol=1e-6)
    np.testing.assert_array_equal(view["frames"][-1]["labels"], view["labels"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("places", "output"),
    [
        ([[10, 20]], "plot"),
        ([[90, 0], [89, 10], [89, 190]], "steps"),
        ([[0, 0], [0, 180], [-90, 0], [50, -100]], "plot"),
    ],
)
def test_maps_of_one_place_a_pole_and_the_world_are_drawn(places, output):
    picture = Image.open(io.BytesIO(rendered(places, output, k=min(len(places), 2), metric="haversine")))
    assert np.ptp(np.asarray(picture.convert("L"))[100:600, 110:950]) > 100
