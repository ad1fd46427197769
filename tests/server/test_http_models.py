import io
import json
import signal
from contextlib import ExitStack
from http.client import HTTPResponse
from itertools import cycle

import numpy as np
import pandas as pd
import pytest

import kmeansd
from tests.server.samples import LABELS, PEOPLE, POINTS, begin_post, noise, npy, problem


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


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_rows_that_arrive_together_get_the_answers_they_would_alone(server, client, metric):
    model = client.cluster(noise(300, 19), k=7, metric=metric, scale="standard", save=True).model
    path, rows = f"/v1/models/{model}/predict", noise(40, 19, seed=1)[:, None]
    good = [npy(row.astype(kind)) for row, kind in zip(rows, cycle(["f8", "f4", "f2", "i1"]))]
    for bodies in (
        good,
        [*good[:9], npy(rows[0] * 100)],
        [*good[:5], npy(rows[0] * np.nan), npy(rows[0, :, 1:]), npy(rows[:2, 0])],
    ):
        alone = [server.http.post(path, content=body).json() for body in bodies]
        with ExitStack() as stack:
            callers = [stack.enter_context(begin_post(server, path, body[:-1], len(body))) for body in bodies]
            server.process.send_signal(signal.SIGSTOP)  # so that it finds all the requests complete at once
            for caller, body in zip(callers, bodies, strict=True):
                caller.sendall(body[-1:])
            server.process.send_signal(signal.SIGCONT)
            replies = [stack.enter_context(HTTPResponse(caller)) for caller in callers]
            for reply, expected in zip(replies, alone, strict=True):
                reply.begin()
                assert json.load(reply) == expected


def test_steps_runs_batch_from_a_model_too(client):
    model = client.cluster(noise(300, 2), k=3, save=True)
    assert client.result(client.submit(noise(300, 2), start_from=model, output="steps")).algorithm == "batch"


def test_every_output_carries_the_warnings_and_tables_carry_the_scores(http, client):
    model, rows = client.cluster(noise(500, 2), k=3, save=True).model, noise(20, 2) * [1, 1000]
    prediction = client.predict(model, rows, include=["anomalies"])
    assert ["'#1'" in warning for warning in prediction.warnings] == [True]
    for output, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        rendered = client.render_prediction(model, rows, output, include=["anomalies"])
        assert (rendered.warnings, rendered.model) == (prediction.warnings, model)
        assert read(io.BytesIO(rendered.content)).anomaly_score.to_numpy() == pytest.approx(prediction.anomaly_scores)
    assert client.render_prediction(model, rows, "plot").warnings == prediction.warnings
    refused = http.post(f"/v1/models/{model}/predict?include=anomalies&output=plot", content=npy(rows))
    assert "include=anomalies" in problem(refused, 422)


def test_a_jobs_model_warns_of_a_single_row(http, client):
    predict = f"/v1/models/{client.wait(client.submit(noise(500, 2), k=3)).model}/predict"
    assert http.post(predict, json=[[0.5, 0.5]]).json()["warnings"] == []
    assert "'#1'" in http.post(predict, json=[[0.5, 50]]).json()["warnings"][0]
    assert http.post(f"{predict}?include=anomalies", json=[[0.5, 50]]).json()["anomaly_scores"][0] > 1


def test_a_model_file_keeps_the_names_and_sizes_of_its_segments(http, client):
    fitted = client.cluster(PEOPLE, k=2, save=True, include=["profile"])
    sent = http.post("/v1/models", content=http.get(f"/v1/models/{fitted.model}/file").content).json()["id"]
    assert client.model(sent).names == [segment["name"] for segment in fitted.profile]
    assert client.model(sent).sizes == fitted.sizes.tolist()
