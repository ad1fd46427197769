import io
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from kmeansd.schema.options import FIT_OPTIONS
from tests.programs import require_program
from tests.server.samples import LABELS, PEOPLE, POINTS
from tests.servers import serve


def test_every_example_works(http, client):
    model, dataset, tried = client.cluster(POINTS, k=2, save=True).model, client.upload(POINTS).id, []
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        form = operations.get("post", {}).get("requestBody", {}).get("content", {}).get("application/json", {})
        for example in [each["value"] for each in form.get("examples", {}).values()] or filter(
            None, [form.get("example")]
        ):
            body = example | {"dataset": dataset} if "dataset" in example else example
            response = http.post(path.replace("{id}", model), json=body)
            assert response.is_success, (path, example, response.text)
            tried.append(example)
    assert len(tried) >= 15
    assert sum("dataset" in each for each in tried) == 3


def test_a_generated_client_uploads_submits_and_predicts(tmp_path, monkeypatch):
    with serve(api_key="secret") as server:
        (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
        command = [sys.executable, "-m", "openapi_python_client", "generate", "--fail-on-warning", "--meta=none"]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # It runs ruff.
        command += ["--path=openapi.json", "--output-path=generated"]
        run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        monkeypatch.syspath_prepend(tmp_path)
        for module in (tmp_path / "generated").glob("api/*/*.py"):
            import_module(f"generated.api.{module.parent.name}.{module.stem}")
        from generated import AuthenticatedClient, models, types
        from generated.api.aliases import set_alias_v1_aliases_name_put as set_alias
        from generated.api.clustering import predict_v1_models_id_predict_post as predict
        from generated.api.datasets import upload_dataset_v1_datasets_post as upload
        from generated.api.jobs import get_job_v1_jobs_id_get as get_job
        from generated.api.jobs import get_result_v1_jobs_id_result_get as get_result
        from generated.api.jobs import submit_job_v1_jobs_post as submit
        from generated.api.models import download_model_v1_models_id_file_get as download_model
        from generated.api.models import upload_model_v1_models_post as upload_model

        with AuthenticatedClient(server.url, "secret", httpx_args={"trust_env": False}) as client:
            form = models.UploadDatasetV1DatasetsPostFilesBody(types.File(io.BytesIO(PEOPLE), "people.csv"))
            for body in (models.UploadDatasetV1DatasetsPostJsonBody(data=POINTS), types.File(io.BytesIO(PEOPLE)), form):
                dataset = upload.sync(client=client, body=body)
                assert dataset.rows == 5
            job = submit.sync(client=client, body=models.SubmitJobV1JobsPostJsonBody(dataset=dataset.id, k=2))
            assert get_job.sync(job.id, client=client, wait=600).status == "succeeded"
            result = get_result.sync(job.id, client=client)
            assert result.labels == LABELS
            copy = upload_model.sync(client=client, body=download_model.sync(result.model, client=client))
            set_alias.sync("live", client=client, body=models.AliasTarget(copy.id))
            for rows in ([[60, 90]], [{"age": 60, "income": 90}], {"age": [60], "income": [90]}):
                body = models.PredictV1ModelsIdPredictPostJsonBody.from_dict({"data": rows, "include": ["anomalies"]})
                prediction = predict.sync("live", client=client, body=body)
                assert (prediction.labels, prediction.model, len(prediction.anomaly_scores)) == ([1], copy.id, 1)
            assert predict.sync("gone", client=client, body=body).status == 404


def test_the_bearer_scheme_is_declared_though_this_server_needs_no_key(http):
    document = http.get("/openapi.json").json()
    assert document["components"]["securitySchemes"] == {"key": {"type": "http", "scheme": "bearer"}}
    assert document["security"] == [{"key": []}, {}]


def test_the_docs_page_says_what_overrides_k_and_downloads_whole_files(server):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"{server.url}/docs")
        page.get_by_text("Cluster rows").click()
        assert "overrides this" in page.locator("tr[data-param-name=k]").inner_text()
        for output, read in (
            ("parquet", lambda path: pd.read_parquet(path).cluster),
            ("npz", lambda path: np.load(path)["labels"]),
        ):
            page.locator("tr[data-param-name=output] select").select_option(output)
            page.get_by_role("button", name="Execute").click()
            with page.expect_download() as download:
                page.locator(f"a[download$='.{output}']").click()
            assert read(download.value.path()).tolist() == [0, 0, 1, 1]


def test_every_option_is_described(http):
    parameters = http.get("/openapi.json").json()["paths"]["/v1/cluster"]["post"]["parameters"]
    assert {each["name"] for each in parameters if each["description"]} == FIT_OPTIONS


def test_the_docs_page_loads_everything_from_this_server(http):
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", http.get("/docs").text)
    assert len(links) == 4
    for link in links:
        assert "//" not in link
        assert http.get(f"/{link}").status_code == 200


def test_schemathesis_finds_no_fault_and_no_mismatch(tmp_path):
    # No schema can say that k is at most the number of rows, or that the content overrules the Content-Type.
    # Events are left out because a generated job may never end.
    unknowable = "positive_data_acceptance,negative_data_rejection"
    with serve(max_dataset_bytes="1MiB") as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed=1"]
        command += ["--max-examples=10", "--phases=examples,fuzzing", f"--exclude-checks={unknowable}"]
        command += ["--exclude-path-regex=events", "--suppress-health-check=all", "--request-timeout=300"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert len(server.events("Request")) > 100
