"""Memory, cancellation and the deadline hold from the first row to the last byte.

Times are CPU seconds on one thread, which a busy machine does not lengthen.
"""

import ctypes
import gc
import itertools
import multiprocessing
import re
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from threadpoolctl import threadpool_limits

import kmeansd
from kmeansd import outputs, pipeline
from kmeansd.inputs.objects import read_object
from kmeansd.jobs.stored_outcome import load_outcome, load_result, memory_to_load, save_outcome
from kmeansd.schema.options import Options
from kmeansd_kernels import engine, warmup
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.resources import Resources
from tests.answers import as_png, customers, rendered

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")

CASES = 3 * len(outputs.FORMATS)
EXTRAS = ["distances", "metrics", "stability", "history", "profile", "projection"]
UNCLAIMED_BYTES = 2**21  # the allocators' own pages; a server lets claims of twice this pass uncounted


class CountingControl(Control):
    """Notes the time of each check, and may be cancelled at one of them."""

    def __init__(self, cancelled_at=None):
        super().__init__(resources=Resources(threads=1))
        self.times, self._cancelled_at = [time.process_time()], cancelled_at

    def check(self):
        if len(self.times) == self._cancelled_at:
            self.cancel()
        self.times.append(time.process_time())
        super().check()

    def longest_pause(self):
        return np.diff([*self.times, time.process_time()]).max()


@pytest.fixture(scope="module", autouse=True)
def warm_on_one_thread():
    pool = pa.default_memory_pool()
    warmup.warm_up(lambda _: None)
    for output in ("csv", "parquet", "plot", "steps"):
        rendered(customers(), output, k=2, max_iter=1)
    pa.set_memory_pool(pa.system_memory_pool())  # as a server has it
    with threadpool_limits(1):
        yield
    pa.set_memory_pool(pool)


def resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@contextmanager
def within(claim):
    gc.collect(1)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, mapped = resident("VmRSS"), resident("RssFile")
    yield
    peak = resident("VmHWM") - before - (resident("RssFile") - mapped)
    assert peak <= claim + UNCLAIMED_BYTES


def random_request(seed):
    """Each output in turn, with a random input and random options."""
    rng = np.random.default_rng(seed)
    output = list(outputs.FORMATS)[seed % len(outputs.FORMATS)]
    kind = "image" if output == "image" else rng.choice(["matrix", "matrix", "table", "image"])
    n_features = int(rng.choice([1, 2, 5, 40, 600]))
    rows = int(rng.choice([30_000, 400_000])) // n_features
    if kind == "image":
        data = as_png(Image.fromarray(rng.integers(0, 24, (300, 400, rng.choice([3, 4])), np.uint8) * 11))
    elif kind == "table":
        data = (
            pd.DataFrame(rng.normal(size=(rows, n_features)))
            .add_prefix("x")
            .assign(kind=rng.choice(list("abcd"), rows))
        )
    else:
        data = (500 + 50 * rng.normal(size=(rows, n_features))).astype(rng.choice(["float64", "float32", "int16"]))
    algorithm = str(rng.choice(["auto", "auto", "batch", "sampled", "online", "medians"]))
    fields = {
        "output": output,
        "algorithm": algorithm,
        "k": min(int(rng.choice([2, 9, 300])), rows // 2),
        "max_iter": int(rng.choice([3, 12])),
        "n_init": int(rng.choice([1, 1, 2])),
        "metric": "cosine"
        if algorithm != "medians" and n_features > 1 and kind != "image" and rng.random() < 0.2
        else None,
        "include": [each for each in EXTRAS if rng.random() < 0.3],
    }
    return request(data, **fields)


def request(data, **fields):
    options = Options.parse(fields)
    return read_object(data, options), options


def answer(source, options, control):
    outcome = pipeline.run(source, options, control=control)
    outputs.write(outcome, options.output)
    return outcome


def seconds_to_label(outcome):
    began, model = time.process_time(), outcome.model
    engine.predict(outcome.prepared.values, model.centers, model.metric, model.scaling, "cpu")
    return time.process_time() - began


@pytest.mark.parametrize("seed", range(CASES))
def test_any_request_keeps_to_its_claim_and_can_be_cancelled_anywhere(seed):
    source, options = random_request(seed)
    with within(pipeline.memory_needed(source, options)):
        outcome = answer(source, options, control := CountingControl())
        pause, checks = control.longest_pause(), len(control.times)
    assert pause < 1 + seconds_to_label(outcome)

    asked = Options.parse({"output": "plot" if options.output == "steps" else options.output})
    with within(pipeline.memory_to_predict(source, outcome.model, asked)):
        outputs.write(
            pipeline.predict(source, outcome.model, asked, control=(control := CountingControl())), asked.output
        )
        pause = control.longest_pause()
    assert pause < 1 + seconds_to_label(outcome)

    cancelled_at = int(np.random.default_rng(seed).integers(1, checks))
    with pytest.raises(kmeansd.CancelledError):
        answer(source, options, CountingControl(cancelled_at))


@pytest.mark.parametrize("seed", range(CASES, CASES * 4 // 3))
def test_any_job_is_stored_and_fetched_within_its_claims(seed, tmp_path):
    source, later = random_request(seed)
    options, path = later.model_copy(update={"output": "json"}), tmp_path / "result.npz"
    with within(pipeline.memory_needed(source, options, any_output=True)):
        outcome = pipeline.run(source, options, any_output=True)
        save_outcome(outcome, path)
    control = CountingControl()
    if outputs.FORMATS[later.output].module:
        writing = pipeline.memory_to_write(source, outcome.model, later)
        with within(memory_to_load(path, with_drawn=True) + writing):
            outputs.write(load_outcome(path, outcome.model, source, later, control), later.output)
    else:
        with within(memory_to_load(path, with_drawn=False)):
            outputs.write_result(load_result(path, control), later.output, control)
    assert control.longest_pause() < 1 + seconds_to_label(outcome)


@pytest.mark.parametrize("seed", range(2 * CASES, CASES * 7 // 3))
def test_any_request_keeps_to_its_deadline(seed):
    source, options = random_request(seed)
    options = options.model_copy(update={"time_limit": 0.1, "max_iter": 10**5, "n_init": 10**5, "tol": 0})
    began = time.process_time()
    outcome = answer(source, options, Control(resources=Resources(threads=1)))
    seconds = time.process_time() - began
    assert seconds < 0.1 + 1 + seconds_to_label(outcome)


def normal(rows, n_features):
    return np.random.default_rng(0).normal(size=(rows, n_features))


SAMPLED = {"algorithm": "sampled", "init": "rows"}


@pytest.mark.parametrize("output", ["steps", "plot"])
def test_thousands_of_wandering_centres_are_drawn_in_short_stretches(output):
    source, options = request(normal(20_000, 2), k=10_000, sample_rate=0.01, max_iter=8, output=output, **SAMPLED)
    with within(pipeline.memory_needed(source, options)):
        answer(source, options, control := CountingControl())
    assert control.longest_pause() < 1


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        pytest.param((200_000, 4), {"k": 100, "sample_rate": 0.0005}, id="unasked"),
        pytest.param((200_000, 4), {"k": 100, "sample_rate": 0.0005, "include": "history"}, id="history"),
        pytest.param((200_000, 4), {"k": 100, "sample_rate": 0.0005, "output": "steps"}, id="steps"),
        pytest.param((40, 20_000), {"k": 20, "sample_rate": 0.05, "include": "history,projection"}, id="wide history"),
    ],
)
def test_a_jobs_iterations_are_described_within_its_deadline(shape, fields):
    source, options = request(normal(*shape), max_iter=20_000, time_limit=0.5, **SAMPLED, **fields)
    began = time.process_time()
    outcome = pipeline.run(source, options, any_output=True)
    outputs.write(outcome, options.output)
    assert time.process_time() - began < 1.5


def test_a_job_that_asks_for_no_history_keeps_a_short_path(tmp_path):
    fields = {"k": 500, "sample_rate": 0.005, **SAMPLED}
    claim = pipeline.memory_needed(*request(normal(1000, 500), max_iter=1200, **fields))
    assert claim < 2**28
    source, options = request(normal(1000, 500), max_iter=150, **fields)
    with within(2**28):
        save_outcome(pipeline.run(source, options, any_output=True), tmp_path / "result.npz")


@pytest.mark.parametrize(("rows", "n_features", "k"), [(5000, 12, None), (20_000, 12, 3), (260_000, 3, 3)])
def test_the_claim_covers_a_search_of_narrow_rows(rows, n_features, k):
    values, config = normal(rows, n_features).astype(np.float32), Config(k=k, max_iter=3, distances=True)
    tracemalloc.start()
    engine.cluster(values, config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= engine.memory_needed(rows, n_features, config, values.itemsize)


@pytest.fixture(scope="module")
def fresh_process():
    """Earlier tests leave holes in the heap. Large arrays wander among them, and each hole stays resident."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warmup.warm_up, (str,)) as process:
        yield process


def fit_centres_that_rival_the_rows(algorithm):
    source, options = request(
        normal(200, 5000), k=100, algorithm=algorithm, max_iter=3, sample_rate=0.3 if algorithm == "sampled" else None
    )
    with threadpool_limits(1), within(pipeline.memory_needed(source, options)):
        answer(source, options, Control(resources=Resources(threads=1)))


@pytest.mark.parametrize("algorithm", ["auto", "sampled", "online"])
def test_the_claim_covers_centres_that_rival_the_rows(fresh_process, algorithm):
    fresh_process.submit(fit_centres_that_rival_the_rows, algorithm).result()


def test_a_plot_needs_no_more_memory_for_a_huge_max_iter():
    needed = [pipeline.memory_needed(*request(normal(99, 2), k=3, max_iter=n, output="plot")) for n in (300, 10**9)]
    assert needed[0] == needed[1]


def test_long_steps_are_spread_evenly_from_the_start_to_the_end():
    source, options = request(normal(99, 2), k=3, sample_rate=0.2, max_iter=1000, output="steps", **SAMPLED)
    path = pipeline.run(source, options).path
    whole = pipeline.run(source, options.including("history")).path
    iterations = [each.iteration for each in path]
    assert (iterations[0], iterations[-1], 60 <= len(path) <= 120) == (0, 1000, True)
    assert len({after - before for before, after in itertools.pairwise(iterations[:-1])}) == 1
    assert all(np.allclose(each.centroids, whole[each.iteration].centroids) for each in path)


def fit_a_table_far_wider_than_long():
    rendered(customers(), "json", k=2)  # loads the code
    source, options = request(pd.DataFrame(normal(60, 8000)).add_prefix("gene"), k=4)
    with within(pipeline.memory_needed(source, options)):
        answer(source, options, Control(resources=Resources(threads=1)))


def test_the_claim_covers_preparing_a_table_far_wider_than_long(fresh_process):
    fresh_process.submit(fit_a_table_far_wider_than_long).result()
