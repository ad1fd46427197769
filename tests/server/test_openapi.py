import re
import subprocess
import sys

from kmeansd.schema.options import FIT_OPTIONS
from tests.server.samples import POINTS
from tests.servers import serve


def test_every_example_works(http, client):
    model, tried = client.cluster(POINTS, k=2, save=True).model, 0
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for media_type, form in operations.get("post", {}).get("requestBody", {}).get("content", {}).items():
            examples = [each["value"] for each in form.get("examples", {}).values()]
            for example in examples or filter(None, [form.get("example")]):
                if "predict" not in path or media_type == "application/json":
                    body = {"json": example} if media_type == "application/json" else {"content": example}
                    response = http.post(path.replace("{id}", model), **body)
                    assert response.is_success, (path, example, response.text)
                    tried += 1
    assert tried >= 15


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
