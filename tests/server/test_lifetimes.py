import pytest

from tests.server.samples import PEOPLE, problem
from tests.servers import eventually

BRIEFLY = {"Kmeansd-Lifetime": "60"}


def locate(identifier):
    return f"/v1/{identifier.partition('_')[0]}s/{identifier}"


def renew(http, identifiers, seconds):
    http.put("/v1/lifetimes", json={"ids": identifiers, "seconds": seconds}).raise_for_status()


def store_each_kind(http, headers):
    dataset = http.post("/v1/datasets", content=PEOPLE, headers=headers).json()["id"]
    blobs = http.post("/v1/datasets/generate", json={"centers": 2, "rows_per_center": 5}, headers=headers).json()["id"]
    job = http.post("/v1/jobs", json={"dataset": dataset, "k": 2}, headers=headers).json()["id"]
    fitted = http.get(f"/v1/jobs/{job}?wait=600").json()["model"]
    saved = http.post("/v1/cluster?k=2&save=true", content=PEOPLE, headers=headers).json()["model"]
    sent = http.post("/v1/models", content=http.get(f"/v1/models/{saved}/file").content, headers=headers).json()["id"]
    return [dataset, blobs, job, fitted, saved, sent]


def test_temporary_things_are_unlisted_and_deleted_when_their_time_is_up(server, http):
    temporary, lasting = store_each_kind(http, BRIEFLY), store_each_kind(http, {})
    listed = {each["id"] for kind in ("datasets", "jobs", "models") for each in http.get(f"/v1/{kind}").json()["items"]}
    assert listed & {*temporary, *lasting} == set(lasting)

    renewed, *lapsing = temporary
    renew(http, [*temporary, *lasting, "nonsense"], 1)
    renew(http, [renewed], 60)
    eventually(lambda: not any(any(server.data_dir.glob(f"*/{each}")) for each in lapsing), 20)
    assert {http.get(locate(each)).status_code for each in lapsing} == {404}
    assert {http.get(locate(each)).status_code for each in [renewed, *lasting]} == {200}
    renew(http, [renewed], 0)
    assert http.get(locate(renewed)).status_code == 404


def test_a_running_job_ends_with_its_lifetime(server, http):
    endless = {"k": 2, "algorithm": "sampled", "max_iter": 10**9}
    job = http.post("/v1/jobs", params=endless, content=PEOPLE, headers={"Kmeansd-Lifetime": "1"}).json()["id"]
    eventually(lambda: not (server.data_dir / "jobs" / job).exists(), 20)
    assert http.get(locate(job)).status_code == 404


def test_an_alias_keeps_a_temporary_model_until_it_is_removed(http):
    model = http.post("/v1/cluster?k=2&save=true", content=PEOPLE, headers=BRIEFLY).json()["model"]
    http.put("/v1/aliases/borrowed", json={"model": model}).raise_for_status()
    renew(http, [model], 0)
    assert http.post("/v1/models/borrowed/predict", content=PEOPLE).status_code == 200
    http.delete("/v1/aliases/borrowed").raise_for_status()
    eventually(lambda: http.get(locate(model)).status_code == 404, 20)


@pytest.mark.parametrize("seconds", ["-1", "86401", "soon", "nan"])
def test_a_bad_lifetime_is_refused(http, seconds):
    assert "Lifetime" in problem(http.post("/v1/datasets", content=PEOPLE, headers={"Kmeansd-Lifetime": seconds}), 422)
    assert "'seconds'" in problem(http.put("/v1/lifetimes", json={"ids": [], "seconds": seconds}), 422)
