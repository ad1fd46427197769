"""What a call in Python shows: reprs, progress and warnings."""

import io
import subprocess
import sys
import threading
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import kmeansd
from tests.servers import serve

ROWS = np.random.default_rng(0).normal(size=(3000, 12))
MARKUP = '<img src="x">&'
TABLE = {
    MARKUP: [float(row % 2 * 50 + row % 7) for row in range(60)],
    "plan": ["<script>", "</td>"] * 30,
}


def read_table(shown):
    page = ET.parse(io.StringIO(shown._repr_html_())).getroot()
    assert {each.tag for each in page.iter()} <= {"div", "strong", "table", "thead", "tbody", "tr", "th", "td", "p"}
    return [[cell.text for cell in row] for row in page.iter("tr")], "".join(page.itertext())


def test_large_answers_are_shown_briefly():
    result = kmeansd.fit(ROWS, k=50, algorithm="batch", include=["history", "distances"])
    prediction = kmeansd.predict(result, ROWS)
    assert repr(result).startswith(f"Result(k=50, sizes=[{result.sizes[0]}, ")
    assert repr(prediction).startswith("Prediction(rows=3000, k=50, ")
    for answer in (result, prediction):
        rows, text = read_table(answer)
        assert len(repr(answer)) < 160
        assert [int(row[1]) for row in rows[1:]] == result.sizes[:30].tolist()
        assert "20 more clusters" in text
    np.testing.assert_allclose(np.float64(read_table(result)[0][1][3:11]), result.centroids[0, :8], rtol=1e-5)


def test_segments_are_shown_and_users_text_stays_text():
    result = kmeansd.fit(TABLE, k=2, include=["profile"])
    rows, text = read_table(result)
    assert [row[3:] for row in rows[1:]] == [[each["name"], each["summary"]] for each in result.profile]
    assert MARKUP in text
    assert MARKUP in read_table(kmeansd.fit(TABLE, k=2))[0][0]


def test_a_servers_answers_are_shown_and_warn_too():
    with serve(workers=0) as server, kmeansd.Client(server.url) as client:
        model = client.model(client.cluster(TABLE, k=2, save=True))
        with pytest.warns(kmeansd.KmeansdWarning, match="Found 1 of the 2") as seen:
            client.cluster([1, 1], k=2)
    assert seen[0].filename == __file__
    assert MARKUP in read_table(model)[0][0]
    assert model.id in repr(model)
    assert "centroids" not in repr(model)


def test_warnings_point_at_the_caller():
    with pytest.warns(kmeansd.KmeansdWarning) as seen:
        result = kmeansd.fit([1, 1], k=2)
    assert [(str(each.message), each.filename) for each in seen] == [(result.warnings[0], __file__)]
    model = kmeansd.fit(TABLE, k=2, columns=list(TABLE))
    with pytest.warns(kmeansd.KmeansdWarning) as seen:
        prediction = kmeansd.predict(model, {MARKUP: [1.0, 2.0], "plan": ["new", "newer"]})
    assert [(str(each.message), each.filename) for each in seen] == [(each, __file__) for each in prediction.warnings]


def test_progress(capsys):
    reports = []
    result = kmeansd.fit(ROWS, k=5, progress=reports.append)
    assert (reports[0].stage, reports[-1].stage, reports[-1].done) == ("reading", "iterating", result.iterations)
    assert capsys.readouterr() == ("", "")
    kmeansd.predict(result, ROWS, progress=True)
    printed = capsys.readouterr()
    assert [line.split()[-1] for line in printed.err.split("\r")[1:]] == ["reading", "labelling", "done"]
    assert (printed.out, printed.err[-1]) == ("", "\n")
    with pytest.raises(ZeroDivisionError):
        kmeansd.fit(ROWS, k=5, progress=lambda at: 1 / (at.stage != "iterating"))


def test_threads_are_used_and_change_no_answer():
    data = np.tile(ROWS, (40, 1))
    alone, shared = (kmeansd.fit(data, k=40, algorithm="batch", max_iter=3, threads=threads) for threads in (1, 5))
    assert sum(each.name == "kmeansd-kernel" for each in threading.enumerate()) >= 4
    np.testing.assert_array_equal(alone.centroids, shared.centroids)
    np.testing.assert_array_equal(kmeansd.predict(alone, data, threads=1).labels, alone.labels)


@pytest.mark.parametrize("keywords", [{"threads": 0}, {"threads": 1.5}, {"threads": True}, {"progress": "yes"}])
def test_bad_values_are_named(keywords):
    with pytest.raises(kmeansd.BadOptionError, match=next(iter(keywords))):
        kmeansd.fit(ROWS, k=2, **keywords)


@pytest.mark.parametrize(("given", "meant"), [("n_jobs", "threads"), ("nthreads", "threads"), ("verbose", "progress")])
def test_other_names_for_threads_and_progress_are_corrected(given, meant):
    with pytest.raises(kmeansd.BadOptionError, match=f"Unknown option '{given}'. Did you mean '{meant}'"):
        kmeansd.fit(ROWS, k=2, **{given: 1})


def test_names_are_offered_for_completion_before_they_load():
    program = "import sys, kmeansd; print(*dir(kmeansd), 'numba' in sys.modules)"
    offered = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"fit", "predict", "Client", "KMeans", "False"} <= set(offered)
