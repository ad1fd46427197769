import contextlib
import io
import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import kmeansd
from kmeansd.schema.options import FIT_OPTIONS
from tests.answers import as_csv, as_png, customers, hostile_csv, rendered
from tests.servers import ROOT, serve

TABLE = as_csv(customers())
COMMAND = [sys.executable, "-m", "kmeansd", "fit"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / part) for part in ("service", "kernels")))
    (tmp_path / "in.csv").write_bytes(TABLE)
    return tmp_path


def fit(line, stdin=b"", **process):
    return subprocess.run(COMMAND + line.split(), input=stdin, capture_output=True, **process)


def predict(line):
    return subprocess.run([*COMMAND[:-1], "predict", *line.split()], input=b"", capture_output=True)


def on_terminal(line):
    ours, theirs = pty.openpty()
    with subprocess.Popen(COMMAND + line.split(), stdout=theirs, stderr=theirs), contextlib.suppress(OSError):
        os.close(theirs)
        shown = b""
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    return shown.decode()


def cause_of(failure):
    assert (failure.returncode, failure.stdout) == (1, b"")
    [line] = [line for line in failure.stderr.decode().splitlines() if not line.startswith("[")]
    return line


def test_it_writes_labelled_rows_and_prints_the_segments(folder):
    printed = fit("in.csv -k 4 -o out.csv", check=True).stdout.decode()
    assert (folder / "out.csv").read_bytes() == rendered(TABLE, "csv", k=4)
    assert "200 rows in 4 clusters" in printed
    assert "customer_id (row id)" in printed
    assert printed.splitlines()[-1].split()[:7] == ["3", "20", "10%", "1.00", "Very", "high", "age,"]


def test_options_reach_the_fit_from_standard_input():
    line = "-k 3 --algorithm batch --max-iter 1 --init uniform --init-range -2,90 --columns age --columns visits --json"
    result = json.loads(fit(line, TABLE, check=True).stdout)
    expected = kmeansd.fit(
        TABLE, k=3, algorithm="batch", max_iter=1, init="uniform", init_range=[-2, 90], columns=["age", "visits"]
    )
    assert result["centroids"] == expected.centroids.tolist()
    assert "profile" not in result


def test_a_saved_model_labels_a_later_file_whose_columns_have_changed(folder):
    assert b"Saved as a.model" in fit("in.csv -k 4 -o out.csv --save a.model", check=True).stdout
    first = pd.read_csv("out.csv")
    later = first.drop(columns=["cluster", "distance"]).iloc[::-2, ::-1].assign(campaign=range(100))
    later.to_csv("later.csv", index=False)
    printed = predict("a.model later.csv -o labelled.csv").stdout.decode()
    expected = first.cluster[::-2].tolist()
    assert pd.read_csv("labelled.csv").cluster.tolist() == expected
    assert printed.splitlines()[-1].split()[:2] == ["3", str(expected.count(3))]
    assert kmeansd.predict("a.model", later).labels.tolist() == expected
    assert json.loads(fit("later.csv --start-from a.model --json").stdout)["labels"] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("in.csv in.csv", "in.csv is not a whole model"),
        (f"model_{'0' * 32} in.csv", "use --server"),
        ("a.model in.csv --seed 3", "'seed' does not belong"),
    ],
)
def test_predict_says_what_is_wrong(line, cause):
    assert cause in cause_of(predict(line))


def test_neither_a_model_nor_a_redirected_input_is_replaced(folder):
    (folder / "model.npz").write_bytes(b"earlier")
    assert "is the input" in cause_of(predict("model.npz in.csv -o model.npz"))
    assert "is the input" in cause_of(fit("in.csv --start-from model.npz -o model.npz"))
    with (folder / "in.csv").open() as rows:
        assert "is the input" in cause_of(subprocess.run([*COMMAND, "-o", "in.csv"], stdin=rows, capture_output=True))


def test_help_lists_every_option():
    described = fit("--help", check=True).stdout.decode()
    assert all(f"--{name.replace('_', '-')} " in described for name in FIT_OPTIONS)


def test_rows_on_standard_output_leave_the_segments_to_standard_error():
    done = fit("- -k 4 -o -", TABLE, check=True)
    assert len(pd.read_csv(io.BytesIO(done.stdout))) == 200
    assert b"mostly student" in done.stderr


def test_png_is_a_plot_for_a_table_and_the_image_for_an_image(folder):
    (folder / "in.png").write_bytes(as_png(Image.fromarray(np.arange(60, dtype=np.uint8).reshape(4, 5, 3))))
    fit("in.csv -k 2 --output plot.PNG", check=True)
    assert b"20 pixels in 2 clusters" in fit("in.png -k 2 -o small.png --save a.model", check=True).stdout
    assert b"20 pixels labelled" in predict("a.model in.png").stdout
    assert Image.open("plot.PNG").width >= 1000
    assert Image.open("small.png").size == (5, 4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.csv -o out.csv", "missing.csv: No such file"),
        ("in.csv -k 999 -o out.csv", "only 200 rows"),
        ("in.csv --algorithm fast -o out.csv", "'algorithm' must be"),
        ("in.csv -o in.csv", "is the input"),
        ("in.csv -o nowhere/out.csv", "no folder nowhere"),
        ("in.csv -o out.xlsx", "tells no format"),
        ("in.csv --n-clusters 3", "Did you mean 'k'"),
        ("in.csv out.csv", "Unexpected argument 'out.csv'"),
        ("in.csv --save", "such as segments.model"),
        ("in.csv --save out.csv", "For the labelled rows"),
        ("in.csv --save nowhere/a.model", "no folder nowhere"),
        ("in.csv --json --output csv", "--json takes standard output"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(folder, line, cause):
    (folder / "out.csv").write_bytes(b"earlier")
    assert cause in cause_of(fit(line))
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"in.csv": TABLE, "out.csv": b"earlier"}


def test_a_write_that_fails_halfway_leaves_the_earlier_file(folder):
    (folder / "out.csv").write_bytes(b"earlier")
    failure = fit("in.csv -k 4 -o out.csv", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)))
    assert "too large" in cause_of(failure)
    assert {each.name: each.read_bytes() for each in folder.iterdir()} == {"in.csv": TABLE, "out.csv": b"earlier"}


@pytest.mark.parametrize("line", ["", "--json", "--output csv"])
def test_no_control_code_of_the_users_reaches_a_terminal(folder, line):
    (folder / "in.csv").write_bytes(hostile_csv())
    shown = on_terminal(f"in.csv -k 4 {line}").replace("\r\x1b[K", "")
    assert "<script>" in shown
    assert shown.replace("\r\n", "").isprintable()


def test_long_work_shows_progress_and_an_interrupt_writes_nothing(folder):
    np.save("in.npy", np.random.default_rng(0).random((5000, 4)))
    line = "in.npy -k 20 --algorithm batch --n-init 100000000 -o out.csv"
    with subprocess.Popen(COMMAND + line.split(), stderr=subprocess.PIPE, text=True) as process:
        progress = process.stderr.readline()
        process.send_signal(signal.SIGINT)
    assert re.match(r"\[\d+ s\] \w+", progress)
    assert process.returncode == -signal.SIGINT
    assert sorted(each.name for each in folder.iterdir()) == ["in.csv", "in.npy"]


def test_a_server_gives_the_same_answers_and_keeps_only_what_is_saved(folder, monkeypatch):
    with serve(api_key="a-key-for-this-test") as server, kmeansd.Client(server.url, "a-key-for-this-test") as client:
        assert "API key" in cause_of(fit(f"in.csv --server {server.url}"))
        monkeypatch.setenv("KMEANSD_API_KEY", "a-key-for-this-test")
        remote = fit(f"-k 4 -o out.csv --server {server.url}", TABLE, check=True)
        assert remote.stdout == fit("in.csv -k 4").stdout
        assert (folder / "out.csv").read_bytes() == rendered(TABLE, "csv", k=4)
        assert "only 200 rows" in cause_of(fit(f"in.csv -k 999 -o out.csv --server {server.url}"))
        saved = json.loads(fit(f"in.csv -k 4 --save --json --server {server.url}", check=True).stdout)
        assert [each.id for each in (*client.jobs(), *client.datasets(), *client.models())] == [saved["model"]]
        assert b"200 rows labelled" in predict(f"{saved['model']} in.csv -o again.csv --server {server.url}").stdout
        assert pd.read_csv("again.csv").cluster.tolist() == saved["labels"]


def test_a_first_run_says_that_it_is_compiling(folder, monkeypatch):
    assert b"Compiling" not in [fit("in.csv -k 2").stderr for _ in range(2)][-1]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder / "empty"))
    with subprocess.Popen([*COMMAND, "in.csv", "-k", "2"], stderr=subprocess.PIPE) as process:
        says_so = any(line.startswith(b"Compiling") for line in process.stderr)
        process.kill()
    assert says_so
