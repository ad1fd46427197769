import numpy as np
import pytest

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS, noise, problem


@pytest.mark.parametrize(
    "options", [{}, {"scale": "standard"}, {"metric": "cosine"}, {"algorithm": "medians"}, {"algorithm": "sampled"}]
)
def test_predicting_the_training_rows_gives_the_fitted_labels(client, options):
    values = (noise(20_000) + 100).astype(np.float32)
    fitted = client.cluster(values, k=12, save=True, include=["distances"], **options)
    predicted = client.predict(fitted.model, values)
    np.testing.assert_array_equal(predicted.labels, fitted.labels)
    np.testing.assert_allclose(predicted.distances, fitted.distances, rtol=1e-6, atol=1e-12)
    assert client.predict(fitted.model, values[7:8]).labels == fitted.labels[7]


def test_columns_are_matched_by_name(http, client):
    predict = f"/v1/models/{client.cluster(PEOPLE, k=2, save=True).model}/predict"
    assert http.post(predict, content=b"income,extra,age\n90,x,60\n30,y,20\n").json()["labels"] == [1, 0]
    assert http.post(predict, json=[{"income": 90, "age": 60}]).json()["labels"] == [1]
    assert "income" in problem(http.post(predict, json=[{"age": 60}]), 422)
    assert "'k'" in problem(http.post(f"{predict}?k=3", content=PEOPLE), 422)
    assert http.post(f"{predict}?output=csv", content=PEOPLE).text.splitlines()[4].startswith("Di,58,91,1,")


def test_a_model_from_saving_to_deletion(client):
    fitted = client.cluster(PEOPLE, k=2, save=True)
    model = client.model(fitted.model)
    assert (model.centroids, model.counts, model.features) == (fitted.centroids.tolist(), [3, 2], ["age", "income"])
    assert model.scaling["offset"] == fitted.scaling["offset"].tolist()
    assert next(client.models()).id == model.id
    assert client.predict(model, client.upload(PEOPLE)).labels.tolist() == LABELS
    client.delete(model)
    with pytest.raises(kmeansd.NotFoundError):
        client.predict(model, PEOPLE)


def test_a_refit_keeps_the_cluster_numbers(client):
    model = client.cluster(POINTS, k=2, save=True).model
    mostly_the_second = [[1, 1], [5, 6], [5, 7], [4, 6]]
    assert client.cluster(mostly_the_second, start_from=model).labels.tolist() == [0, 1, 1, 1]
    assert client.result(client.submit(mostly_the_second, start_from=model)).labels.tolist() == [0, 1, 1, 1]


def test_online_learns_from_new_rows(client):
    model = client.cluster([0, 0, 0, 10], k=2, save=True).model
    updated = client.model(client.cluster([4], start_from=model, algorithm="online", save=True).model)
    assert (updated.centroids, updated.counts) == ([[1], [10]], [4, 1])
