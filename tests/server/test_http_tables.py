"""The preparation of a table, through a server and its stored models."""

import numpy as np

SPEND = np.random.default_rng(0).lognormal(4, 1.5, 200).round(2)
TABLE = "spend,age,plan\n" + "".join(
    f"{spend},{9999 if row % 20 == 0 else 20 + row % 40},{'ab'[row % 2]}\n" for row, spend in enumerate(SPEND)
)


def test_a_stored_model_tells_and_repeats_its_preparation(http, client):
    fitted = client.cluster(TABLE.encode(), k=3, missing=[9999, -1], categories="use", save=True)
    assert (fitted.features, fitted.columns[1]["missing"]) == (["spend", "age", "plan=a", "plan=b"], [9999])
    assert [log["feature"] for log in fitted.scaling["logs"]] == ["spend"]
    assert client.model(fitted.model).scaling["logs"] == fitted.scaling["logs"]
    assert client.predict(fitted.model, TABLE.encode()).labels.tolist() == fitted.labels.tolist()
    by_query = http.post("/v1/cluster?k=3&missing=9999&missing=-1&categories=use", content=TABLE)
    assert by_query.json()["labels"] == fitted.labels.tolist()
