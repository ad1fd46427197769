import io

import numpy as np

import kmeansd
from tests.server.samples import noise, npy, problem


def test_a_saved_model_keeps_its_prices_in_a_format_that_0_1_0_refuses(http, client):
    values = noise(600) ** 3
    fitted = client.cluster(values, k=6, balanced=True, save=True)
    assert fitted.sizes.tolist() == [100] * 6
    assert client.model(fitted.model).prices == fitted.prices.tolist()
    np.testing.assert_array_equal(client.predict(fitted.model, values).labels, fitted.labels)
    assert client.predict(fitted.model, values[7:8]).labels == fitted.labels[7]
    stored = np.load(io.BytesIO(http.get(f"/v1/models/{fitted.model}/file").content))
    assert b'"version":2' in stored["fields"].tobytes()


def test_a_stored_job_draws_the_steps_that_a_request_does(http):
    body, query = npy(noise(200) ** 3), "k=4&balanced=true&algorithm=batch&max_iter=2"
    job = http.post(f"/v1/jobs?{query}", content=body).json()["id"]
    assert http.get(f"/v1/jobs/{job}?wait=60").json()["status"] == "succeeded"
    direct = http.post(f"/v1/cluster?{query}&output=steps", content=body)
    assert http.get(f"/v1/jobs/{job}/result?output=steps").content == direct.content


def test_an_unset_k_differs_from_auto_and_impossible_limits_are_refused(http):
    values = noise(300) / 100 + np.arange(300)[:, None] % 5
    for query, k in (("size_max=150", 2), ("size_max=150&k=auto", 5)):
        assert http.post(f"/v1/cluster?{query}", content=npy(values)).json()["k"] == k
    assert "300 / 10 = 30" in problem(http.post("/v1/cluster?k=2&size_max=10", content=npy(values)), 422)


def test_an_image_is_limited_in_pixels(tmp_path):
    from PIL import Image

    Image.fromarray((np.random.default_rng(0).random((40, 40, 3)) ** 3 * 8).astype(np.uint8) * 30).save(
        tmp_path / "a.png"
    )
    result = kmeansd.fit(tmp_path / "a.png", k=4, size_min=380, size_max=420)
    assert 380 <= np.bincount(result.labels).min() <= np.bincount(result.labels).max() <= 420
