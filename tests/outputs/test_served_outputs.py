import json

import pytest
from PIL import Image

import kmeansd
from tests.answers import as_csv, as_png, customers, rendered
from tests.servers import serve


@pytest.fixture(scope="module")
def server():
    with serve() as running:
        yield running


@pytest.mark.parametrize(
    ("body", "later"),
    [
        pytest.param(as_csv(customers()), ["csv", "parquet", "plot", "steps"], id="table"),
        pytest.param(as_png(Image.linear_gradient("L").resize((9, 30))), ["csv", "image", "plot"], id="image"),
    ],
)
def test_a_stored_job_gives_each_output_as_a_direct_call_does(server, body, later):
    with kmeansd.Client(server.url) as client:
        job = client.submit(body, k=4, algorithm="auto")
        for output in later:
            assert client.render_result(job, output).content == rendered(body, output, k=4, algorithm="auto"), output


def test_a_columns_name_stays_text_in_the_headers(server):
    name = "<script>\x1b=1+1 é"
    body = f'"{name}\r\nSet-Cookie: a=b",y\n' + "".join(f"{row}.5,{row % 3}\n" for row in range(20)) + "oops,1\n"
    reply = server.http.post("/v1/cluster?k=2&output=csv", content=body)
    header = reply.headers["Kmeansd-Warnings"]
    assert (header.isascii(), header.isprintable(), "Set-Cookie" in reply.headers) == (True, True, False)
    assert "=1+1 é" in json.loads(header)[0]
