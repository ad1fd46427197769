"""Reading and preparing stay within the memory that they claim, and stop when they are cancelled."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import kmeansd
from kmeansd.inputs.preprocess.prepare import prepare
from kmeansd.inputs.store import store_file
from kmeansd.schema.errors import BadOptionError, CancelledError
from kmeansd_kernels.control import Control
from tests.inputs.peaks import BODIES, as_parquet, picture, start_peak, status, wide_csv
from tests.inputs.reading import read, text
from tests.servers import ROOT, serve

MIB = 2**20
UNCLAIMED = 8 * MIB  # threads' stacks, and code that is paged in
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads peaks from /proc")


@pytest.fixture(scope="module")
def bodies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bodies")
    for name, make in BODIES.items():
        (folder / f"{name}.body").write_bytes(make(1))
    return folder


@pytest.fixture(scope="module")
def peaks(bodies, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peaks")
    for path in bodies.iterdir():
        (folder / path.name).symlink_to(path)
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    subprocess.run([sys.executable, "-m", "tests.inputs.peaks", folder], check=True, cwd=ROOT, env=environment)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


@linux_only
@pytest.mark.parametrize("name", BODIES)
def test_the_claim_covers_the_real_peak_and_is_not_far_above_it(peaks, name):
    for peak, claim in peaks[name].values():
        assert peak <= claim + UNCLAIMED
    peak, claim = peaks[name]["read"]
    assert claim <= 2.5 * peak + UNCLAIMED


@pytest.mark.parametrize("name", BODIES)
def test_reading_stops_at_a_cancel(bodies, name, tmp_path):
    """The cancel comes with the first claim of a megabyte, so that reading has begun."""
    (tmp_path / "upload").symlink_to(bodies / f"{name}.body")
    control = Control()
    with pytest.raises(CancelledError):
        store_file(
            tmp_path / "upload", tmp_path, {}, reserve=lambda size: size > MIB and control.cancel(), control=control
        )


class CancelledLater(Control):
    def __init__(self, looks):
        super().__init__()
        self.looks = looks

    def check(self):
        self.looks -= 1
        if self.looks <= 0:
            self.cancel()
        super().check()


def test_preparing_stops_amid_a_long_column_of_text():
    table, options = read(b"a,b\n" + b"x,1\ny,2\n" * 1_000_000, columns="a")
    control = CancelledLater(looks=10**6)
    assert prepare(table, options, control=control).values.sum(axis=0).tolist() == [10**6, 10**6]
    with pytest.raises(CancelledError):
        prepare(table, options, control=CancelledLater(looks=(10**6 - control.looks) // 2))


def test_preparing_stops_amid_a_long_column():
    table, options = read(b"a\n" + b"$1\n$2\n" * 1_000_000)
    with pytest.raises(CancelledError):
        prepare(table, options, control=CancelledLater(looks=8))


@pytest.fixture(scope="module")
def server():
    with serve(max_memory_bytes="128MiB", workers=0) as server:
        yield server


SMALL_BUT_COSTLY = {
    "png": lambda: picture(Image.new("1", (16_000, 8000))),
    "gzip": lambda: gzip.compress(b"1,2\n" * 2**20) * 64,
    "parquet": lambda: as_parquet({"a": pa.chunked_array([np.zeros(10**6)] * 40)}),
    "wide": lambda: wide_csv(100_000),
}


@linux_only
@pytest.mark.parametrize("name", SMALL_BUT_COSTLY)
def test_a_server_refuses_before_the_memory_is_taken(server, name):
    model = server.http.post("/v1/cluster?k=2&save=true", content=text()).json()["model"]
    body, idle = SMALL_BUT_COSTLY[name](), start_peak(server.process.pid)
    for path in ("/v1/cluster?k=2", f"/v1/models/{model}/predict", "/v1/datasets", "/v1/jobs?k=2"):
        reply = server.http.post(path, content=body)
        assert (reply.status_code, "KMEANSD_MAX_MEMORY_BYTES" in reply.text) == (413, True)
        assert status("VmHWM", server.process.pid) - idle < 64 * MIB


def test_a_file_that_fits_is_not_refused_for_its_format(server):
    """A PNG that is not compressed takes little more than its size."""
    body = picture(Image.new("RGB", (1000, 1000), "red"), compress_level=0)
    assert server.http.post("/v1/datasets", content=body).status_code == 201


def test_the_client_refuses_masked_weights(server):
    with kmeansd.Client(server.url) as client, pytest.raises(BadOptionError, match=r"'weights'.*masked"):
        client.cluster([0, 1, 9], k=1, weights=np.ma.masked_array([1.0, 1.0, 5.0], [False, False, True]))
