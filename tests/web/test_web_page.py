"""These share one server and one browser, so they stay in one file."""

import io
import json
import os
import re
import subprocess
from base64 import b64decode
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import kmeansd
from kmeansd.schema.options import FIT_OPTIONS, Options
from tests.answers import HOSTILE_NAMES, as_csv, as_png, customers, hostile_csv, rendered
from tests.programs import require_program
from tests.servers import ROOT, eventually, serve
from tests.web.analyst import (
    PATIENCE_MILLISECONDS,
    download,
    download_table,
    drop,
    press,
    read_canvas,
    read_sizes,
    read_ticks,
    set_options,
    wait,
)

KEY = "a-key-for-this-test"
JANUARY = customers()
FEBRUARY = JANUARY.drop(JANUARY.index[JANUARY.plan == "student"][:40])
TABLE = as_csv(JANUARY)
KINDS = ("datasets", "jobs", "models")
NUMERIC = ["age", "income", "visits", "basket"]
NOISE = as_csv(pd.DataFrame(np.random.default_rng(0).random((1500, 2)).round(3), columns=["x", "y"]))
ENDLESS = {"algorithm": "sampled", "max_iter": 10**9}
WIDE, PHONE = {"width": 1100, "height": 700}, {"width": 360, "height": 700}


@pytest.fixture(scope="module")
def server():
    require_program("chromium")
    with serve(api_key=KEY, max_queued_jobs=1) as server:
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="module")
def tab(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.goto(server.url)
        yield page


@pytest.fixture
def page(server, tab):
    """Load the page anew, with the key known. It must throw nothing, and load nothing from another host."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda request: server.url in request.url or faults.append(request.url),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(WIDE)
    tab.evaluate("key => sessionStorage.setItem('kmeansd-api-key', key)", KEY)
    tab.reload()
    wait(tab)
    lose_everything(server)  # A job that ended just as it was stopped leaves its model to expire.
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def list_stored(server, kind):
    """The server lists nothing of the page's, so its disk is read."""
    return sorted(each.name for each in (server.data_dir / kind).iterdir())


def lose_everything(server):
    """As when a laptop sleeps for longer than the server keeps what the page stores."""
    identifiers = [each for kind in KINDS for each in list_stored(server, kind)]
    server.http.put("/v1/lifetimes", json={"ids": identifiers, "seconds": 0}).raise_for_status()
    eventually(lambda: not any(list_stored(server, kind) for kind in KINDS), 20)


def submit_endless(server):
    return server.http.post("/v1/jobs", params={"k": 2, **ENDLESS}, content=NOISE).headers["Location"]


def await_stored(server, page, **counts):
    def has_them():
        page.evaluate("0")  # This lets the page's requests through.
        return counts == {kind: len(list_stored(server, kind)) for kind in counts}

    eventually(has_them, 20)


def read_shares(page):
    return [
        row.split("\t")[1:]
        for row in page.locator("#shares tbody tr").evaluate_all(
            "rows => rows.map((row) => [...row.cells].map((cell) => cell.textContent).join('\\t'))"
        )
    ]


def test_a_dropped_file_gives_a_plot_and_named_segments_with_no_option_set(page):
    blank = read_canvas(page, "plot")
    drop(page, "customers.csv", TABLE)
    expect(page.locator("#headline")).to_have_text("200 rows in 4 clusters")
    expect(page.locator(".segment h3").first).to_contain_text("mostly student")
    expect(page.locator(".segment").first).to_contain_text("stability 1.00")
    expect(page.locator("#columns label").first).to_contain_text("row id")
    expect(page.locator("#inertia")).to_be_visible()
    expect(page.locator("#silhouette")).to_be_visible()
    assert len(read_canvas(page, "plot")) > 5 * len(blank)


def test_next_months_file_is_labelled_with_the_same_segments(page):
    drop(page, "sales.2026.01.csv", TABLE)
    first_name, first = download(page)
    drop(page, "sales.2026.02.csv", as_csv(FEBRUARY))
    press(page, "Label with the same segments")
    assert read_shares(page)[:2] == [
        ["40.0%", "25.0% 40 rows", "−15.0 points"],
        ["30.0%", "37.5% 60 rows", "+7.5 points"],
    ]
    name, labelled = download(page, "Download these labels")
    before, after = (pd.read_csv(io.BytesIO(each)).cluster for each in (first, labelled))
    assert after.tolist() == before[FEBRUARY.index].tolist()

    press(page, "Find new segments")
    assert read_sizes(page) == [60, 40, 40, 20]
    names = [first_name, name, download(page)[0]]
    assert names == ["clustered-sales.2026.01.csv", "labelled-sales.2026.02.csv", "clustered-sales.2026.02.csv"]


def test_labelling_shows_the_warnings_and_names_a_column_that_is_gone(page):
    drop(page, "january.csv", TABLE)
    drop(page, "in-cents.csv", as_csv(FEBRUARY.assign(income=100 * FEBRUARY.income)))
    press(page, "Label with the same segments")
    expect(page.locator("#next-warnings")).to_contain_text("'income'")
    unusual = (download_table(page, "Download these labels").anomaly_score > 1).sum()
    expect(page.locator("#next-note")).to_contain_text(f"Far from every segment: {unusual} rows")
    drop(page, "renamed.csv", as_csv(FEBRUARY.rename(columns={"income": "pay", "visits": "trips", "basket": "spend"})))
    expect(page.locator("#next-note")).to_contain_text("need “income”, “visits” and “basket”")
    expect(page.locator("#label")).to_be_hidden()


def test_a_saved_model_labels_a_file_on_a_later_visit(page, tmp_path):
    set_options(page, weights="age")  # The shares that are compared are still those of rows.
    drop(page, "january.csv", TABLE)
    names = page.locator(".segment h3").all_inner_texts()
    fitted_sizes = read_sizes(page)
    name, model = download(page, "Save the model")
    (tmp_path / name).write_bytes(model)
    page.reload()
    page.set_input_files("#model-file", tmp_path / name)
    expect(page.locator("#headline")).to_have_text("4 clusters in january.model")
    assert page.locator(".segment h3").all_inner_texts() == names
    assert read_sizes(page) == fitted_sizes
    drop(page, "february.csv", as_csv(FEBRUARY))
    assert read_shares(page)[fitted_sizes.index(80)] == ["40.0%", "25.0% 40 rows", "−15.0 points"]
    expected = kmeansd.predict(tmp_path / name, FEBRUARY).labels
    assert download_table(page, "Download these labels").cluster.tolist() == expected.tolist()


def test_an_opened_model_leads_with_the_column_that_parts_its_segments(page, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 6)) * 1000).add_prefix("noise")
    kmeansd.fit(rows.assign(spend=rows.noise0 / 1e4 + rows.index % 2 * 5), k=2).save(tmp_path / "two.model")
    drop(page, "two.model", (tmp_path / "two.model").read_bytes())
    expect(page.locator(".segment .trait:first-of-type > :first-child")).to_have_text(["spend", "spend"])


def test_models_from_the_first_release_still_label(page):
    with ZipFile(ROOT / "tests/server/stored/0.1.0.zip") as stored:
        expected = json.loads(stored.read("written.json"))["model files"]
        for name in ("picture", "table"):
            for file in (f"{name}.model", name):
                drop(page, file, stored.read(f"files/{file}"))
            page.select_option("#labels-output", "csv")
            _, labelled = download(page, "Download these labels")
            labels = pd.read_csv(io.BytesIO(labelled), sep=None, engine="python").cluster
            assert labels.tolist() == expected[name]["labels"]


def test_places_are_drawn_as_a_map_on_one_scale(page):
    corners = np.repeat([[0, 10], [0, 14], [4, 10], [4, 14]], 30, axis=0)
    places = corners + np.random.default_rng(0).normal(0, 0.01, corners.shape)
    set_options(page, k=4)
    drop(page, "shops.csv", as_csv(pd.DataFrame(places, columns=["latitude", "longitude"])))
    expect(page.locator("#facts")).to_contain_text("km")
    drawn = np.asarray(Image.open(io.BytesIO(b64decode(read_canvas(page, "plot").partition(",")[2]))))
    is_colored = (np.ptp(drawn[..., :3], axis=2) > 80) & (drawn[..., 3] > 200)
    height, width = (np.ptp(each) for each in is_colored.nonzero())
    assert width == pytest.approx(height, rel=0.02)
    press(page, "Compare")
    expect(page.locator("#batch-note")).to_contain_text("km")


def test_a_sparse_file_is_clustered_and_a_narrower_one_labelled(page):
    lines = [f"0 {1 + 3 * (row % 3)}:{5 + row % 7} {2 + 3 * (row % 3)}:20\n" for row in range(60)]
    set_options(page, k=3)
    drop(page, "words.svm", "".join(lines).encode())
    assert read_sizes(page) == [20, 20, 20]
    labels = download_table(page).cluster
    drop(page, "more-words.svm", "".join(lines[::3]).encode())
    press(page, "Label with the same segments")
    assert download_table(page, "Download these labels").cluster.tolist() == labels[::3].tolist()


def test_a_large_upload_shows_progress_and_can_be_stopped(server, page, tmp_path):
    (tmp_path / "large.csv").write_bytes(b"x,y\n" + b"1.25,7.50\n" * 5_000_000)
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 2_000_000}
    network.send("Network.emulateNetworkConditions", slow)
    page.set_input_files("#file", tmp_path / "large.csv")
    page.wait_for_function("() => document.querySelector('progress')?.value > 0")
    expect(page.locator(".work")).to_contain_text("Sending large.csv")
    press(page, "Stop")
    network.send("Network.emulateNetworkConditions", slow | {"uploadThroughput": -1})
    network.detach()
    expect(page.locator("#problem")).to_be_hidden()
    eventually(lambda: not any((server.data_dir / "datasets").iterdir()), 20)


def test_a_fit_goes_on_through_a_download_and_a_comparison_until_it_is_stopped(server, page):
    drop(page, "customers.csv", TABLE)
    set_options(page, k=3, **ENDLESS)
    press(page, "Cluster", waits=False)
    expect(page.locator(".work")).to_contain_text("Refining")
    assert download(page)[1] == rendered(TABLE, "csv")
    set_options(page, max_iter="")
    press(page, "Compare", waits=False)
    expect(page.locator("#verdict")).to_contain_text("With 3 clusters")
    expect(page.locator(".work")).to_contain_text("Refining")
    press(page, "Stop")
    await_stored(server, page, jobs=1, models=1)
    expect(page.locator("#headline")).to_have_text("200 rows in 4 clusters")


def test_a_download_after_changes_or_a_refusal_is_the_result_on_screen(page):
    drop(page, "customers.csv", TABLE)
    page.get_by_role("checkbox", name="basket").uncheck()
    set_options(page, k=999)
    expect(page.locator("#stale")).to_have_text(
        "Out of date: you have changed “Columns” and “Clusters” since this result."
    )
    press(page, "Cluster")
    expect(page.locator("#problem")).to_contain_text("only 200 rows")
    assert download(page)[1] == rendered(TABLE, "csv")
    press(page, "Undo the changes")
    expect(page.locator("#stale")).to_be_hidden()
    assert (read_ticks(page), page.input_value("#option-k")) == (NUMERIC, "")


def test_a_fit_that_is_cut_short_says_so_and_downloads_as_shown(page):
    set_options(page, k=9, time_limit=0.05, **ENDLESS)
    drop(page, "noise.csv", NOISE)
    expect(page.locator("#cut-short")).to_contain_text("time limit of 0.05 s")
    labels = download_table(page).cluster
    assert np.bincount(labels).tolist() == read_sizes(page)
    page.select_option("#output", "json")
    assert json.loads(download(page)[1])["labels"] == labels.tolist()


def test_a_fit_with_size_limits_downloads_as_shown(page):
    set_options(page, k=3, balanced="true")
    drop(page, "tied.csv", as_csv(JANUARY[["age", "visits"]].round(-1)))  # Equal rows must part, unlike in predict.
    assert np.bincount(download_table(page).cluster).tolist() == read_sizes(page) == [67, 67, 66]
    set_options(page, k="", balanced="", size_min=20, size_max=45)
    press(page, "Cluster")
    assert len(sizes := read_sizes(page)) == 5
    assert 20 <= min(sizes) <= max(sizes) <= 45
    press(page, "Compare")
    expect(page.locator("#verdict")).to_contain_text("Not used here: “Smallest cluster” and “Largest cluster”")


def test_a_busy_worker_does_not_hold_up_the_page(server, page):
    other = submit_endless(server)
    drop(page, "customers.csv", TABLE)
    server.http.delete(other)
    assert download(page)[1] == rendered(TABLE, "csv")
    await_stored(server, page, jobs=0, models=1)


def test_a_file_is_sent_once_is_unlisted_and_goes_with_the_page(server, page):
    drop(page, "customers.csv", TABLE)
    [first] = list_stored(server, "datasets")
    for k in (2, 3):
        set_options(page, k=k)
        press(page, "Cluster")
    await_stored(server, page, jobs=1, models=1)
    assert list_stored(server, "datasets") == [first]
    assert [server.http.get(f"/v1/{kind}").json()["items"] for kind in KINDS] == [[], [], []]
    page.reload()
    await_stored(server, page, datasets=0, jobs=0, models=0)


def test_the_server_deletes_what_a_tab_has_stopped_renewing(server, page):
    other = page.context.new_page()
    other.add_init_script(f"sessionStorage.setItem('kmeansd-api-key', '{KEY}')")
    other.clock.install()
    other.goto(server.url)
    drop(other, "other.csv", TABLE)
    its_own = {each for kind in KINDS for each in list_stored(server, kind)}
    drop(page, "mine.csv", TABLE)
    with other.expect_request("**/v1/lifetimes") as renewal:
        other.clock.fast_forward(20_000)
    assert set(renewal.value.post_data_json["ids"]) == its_own
    assert renewal.value.response().ok

    other.evaluate("() => { window.fetch = () => new Promise(() => {}); }")  # It falls silent, as in a crash.
    other.close()
    server.http.put("/v1/lifetimes", json={"ids": list(its_own), "seconds": 1})
    await_stored(server, page, datasets=1, jobs=1, models=1)
    assert download(page)[1] == rendered(TABLE, "csv")


@pytest.mark.parametrize("options", [{"k": 9, "time_limit": 0.05, **ENDLESS}, {"k": 7, "balanced": "true"}])
def test_a_result_that_the_server_has_lost_still_downloads_and_labels(server, page, options):
    set_options(page, **options)
    drop(page, "january.csv", NOISE)
    before = download_table(page)
    lose_everything(server)
    pd.testing.assert_frame_equal(download_table(page), before)
    drop(page, "february.csv", NOISE)
    lose_everything(server)
    press(page, "Label with the same segments")
    assert len(download_table(page, "Download these labels")) == 1500


def test_a_fit_that_the_server_has_lost_says_so_and_can_be_run_again(server, page):
    set_options(page, k=3, **ENDLESS)
    drop(page, "customers.csv", TABLE, waits=False)
    expect(page.locator("#status")).to_contain_text("Refining")
    lose_everything(server)
    expect(page.locator("#problem")).to_contain_text("if the page is asleep")
    press(page, "Reset")
    press(page, "Cluster")
    expect(page.locator("#headline")).to_have_text("200 rows in 4 clusters")


@pytest.mark.parametrize("options", [{}, {"balanced": "true"}])
def test_a_full_queue_does_not_hold_up_the_page(server, page, options):
    others = [submit_endless(server)]
    eventually(lambda: server.http.get(others[0]).json()["status"] == "running")
    others.append(submit_endless(server))
    set_options(page, k=3, **options)
    drop(page, "customers.csv", TABLE)
    for other in reversed(others):
        server.http.delete(other)
    assert download(page)[1] == rendered(TABLE, "csv", k=3, **options)
    page.select_option("#output", "npz")
    assert np.bincount(np.load(io.BytesIO(download(page)[1]))["labels"]).tolist() == read_sizes(page)


def test_only_the_last_of_quick_changes_and_drops_counts(server, page):
    drop(page, "first.csv", NOISE, waits=False)
    drop(page, "customers.csv", TABLE)
    set_options(page, **ENDLESS)
    press(page, "Cluster", waits=False)
    expect(page.locator(".work")).to_contain_text(re.compile("Refining|Choosing"))
    press(page, "Stop")
    press(page, "Reset")
    for k in (2, 5, 3):
        set_options(page, k=k)
        press(page, "Cluster", waits=False)
    wait(page)
    expect(page.locator("#stale")).to_be_hidden()
    assert download(page) == ("clustered-customers.csv", rendered(TABLE, "csv", k=3))
    eventually(lambda: len(list_stored(server, "jobs")) <= 1, 20)  # There is none if the last fit found the queue full.


def test_the_copied_curl_repeats_the_result(page, tmp_path):
    name = "it's $(touch ran) `here`.csv"
    drop(page, name, TABLE)
    page.get_by_role("checkbox", name="basket").uncheck()
    set_options(page, k=3, algorithm="sampled")
    page.press("#option-k", "Enter")
    expect(page.locator("#facts")).to_contain_text("sampled")
    expected = rendered(TABLE, "csv", k=3, algorithm="sampled", exclude="basket")
    assert download(page)[1] == expected

    page.get_by_role("button", name="Copy as curl").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in command
    (tmp_path / name).write_bytes(TABLE)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"KMEANSD_API_KEY": KEY})
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {name: TABLE, f"clustered-{name}": expected}


def test_a_photo_is_shown_before_and_after_with_its_swatches(page):
    photo = as_png(Image.linear_gradient("L").resize((30, 20)))
    drop(page, "photo.png", photo)
    expect(page.locator("#headline")).to_have_text("600 pixels in 16 colours")
    expect(page.locator("#option-k")).to_have_attribute("placeholder", "16")
    expect(page.locator("#curl")).to_contain_text("k=16")
    set_options(page, k=4)
    press(page, "Cluster")
    for image in ("#original", "#quantised"):
        expect(page.locator(image)).to_have_js_property("naturalWidth", 30)
    name, reduced = download(page)
    assert (name, reduced) == ("reduced-photo.png", rendered(photo, "image", k=4))
    colors = {f"rgb{color}" for _, color in Image.open(io.BytesIO(reduced)).convert("RGB").getcolors()}
    swatches = page.locator(".swatch i")
    assert set(swatches.evaluate_all("all => all.map((each) => getComputedStyle(each).backgroundColor)")) == colors
    assert swatches.first.bounding_box()["height"] > 40


def test_the_columns_panel_shows_what_is_used(page):
    drop(page, "customers.csv", TABLE)
    expect(page.locator("#columns-count")).to_have_text("4 used, 2 left out")
    expect(page.locator("#run")).to_be_in_viewport(ratio=1)
    expect(page.locator("[name=columns], [name=exclude]")).to_have_count(0)
    press(page, "None")
    press(page, "Cluster")
    expect(page.locator("#problem")).to_have_text("Tick at least one column.")
    page.get_by_role("checkbox", name="plan").check()
    press(page, "Cluster")
    expect(page.locator("#columns-count")).to_have_text("1 used, 5 left out")
    press(page, "Choose for me")
    set_options(page, weights="visits")
    assert read_ticks(page) == ["age", "income", "basket"]


def test_a_table_with_no_numbers_and_a_very_wide_one_have_the_panel(page):
    drop(
        page, "people.csv", as_csv(pd.DataFrame({"name": [f"Person {row}" for row in range(40)], "seen": "2026-01-01"}))
    )
    expect(page.locator("#columns-count")).to_contain_text("None chosen yet")
    page.get_by_role("checkbox", name="name").check()
    set_options(page, k=2)
    press(page, "Cluster")
    expect(page.locator(".segment")).to_have_count(2)

    drop(page, "wide.csv", as_csv(pd.DataFrame(np.random.default_rng(0).random((20, 600)).round(3)).add_prefix("c")))
    page.fill("#column-search", "c59")
    press(page, "None")
    expect(page.locator("#columns-count")).to_have_text("589 used, 11 left out")


def test_typical_rows_are_row_numbers_and_ids_are_named_by_their_column(page):
    drop(page, "customers.csv", TABLE)
    rows = kmeansd.fit(JANUARY, include="profile").profile[0]["typical_rows"]
    expected = (
        f"Typical row numbers: {', '.join(map(str, rows))} Their customer_id: {' · '.join(JANUARY.customer_id[rows])}"
    )
    expect(page.locator(".segment").first).to_contain_text(expected)


def test_a_wrong_key_and_an_error_are_said_in_view_on_a_phone(page):
    page.set_viewport_size(PHONE)
    expect(page.locator("#run-row")).to_have_css("position", "static")  # It would cover the two fields above it.
    page.evaluate("sessionStorage.clear()")
    drop(page, "customers.csv", TABLE)
    page.keyboard.type("wrong\n")
    expect(page.locator("#key-problem")).to_contain_text("did not accept that key")
    expect(page.locator("#key-problem")).to_be_in_viewport(ratio=1)
    page.keyboard.type(f"{KEY}\n")
    expect(page.locator("#headline")).to_be_in_viewport()
    set_options(page, time_limit="soon")
    page.keyboard.press("Enter")
    expect(page.locator("#problem")).to_contain_text("“Time limit”")
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)


def test_messages_use_the_forms_labels_and_leave_a_columns_name_alone(page):
    rows = pd.read_csv(io.BytesIO(NOISE))[:300]
    drop(page, "noise.csv", as_csv(rows.assign(**{"a k_max b": rows.x.where(rows.index % 3 > 0)})))
    expect(page.locator("#warnings")).to_contain_text("blank in 'a k_max b'")
    for options, expected in [
        ({"size_min": 500}, "“Smallest cluster” is 500"),
        ({"k": 3, "k_max": 5}, "“Most clusters” belong to “Clusters” = auto, and here the number of clusters is"),
    ]:
        set_options(page, **options)
        press(page, "Cluster")
        expect(page.locator("#problem")).to_contain_text(expected)
        press(page, "Reset")
    page.get_by_role("checkbox", name="a k_max b").uncheck()
    press(page, "Cluster")
    expect(page.locator("#warnings")).to_contain_text("Set the number of clusters or “Fewest clusters”")


def test_advice_names_a_field_of_the_form_but_a_cell_stays_as_it_is(page):
    rows = JANUARY.assign(age=JANUARY.age.astype(str).mask(JANUARY.index == 3, "seed"), plan="café")
    drop(page, "latin.csv", rows.to_csv(index=False).encode("cp1252"))
    expect(page.locator("#warnings")).to_contain_text("set “Text encoding”")
    expect(page.locator("#warnings")).to_contain_text("'seed' in row 3")
    drop(page, "empty.csv", b"a,b\n")
    expect(page.locator("#problem")).to_contain_text("set “Header row” = no")


def test_a_file_that_is_refused_leaves_the_work_as_it_was(page):
    drop(page, "customers.csv", TABLE)
    page.get_by_role("checkbox", name="age").uncheck()
    set_options(page, seed=5)
    press(page, "Cluster")
    before = page.locator("aside, #answer").all_inner_texts()
    for name, content in [("report.pdf", b"%PDF-1.7\n"), ("broken.model", b"PK"), ("one-row.csv", b"a,b\n")]:
        drop(page, name, content)
        expect(page.locator("#problem")).to_be_visible()
        assert page.locator("aside, #answer").all_inner_texts() == before
    assert download(page)[1] == rendered(TABLE, "csv", seed=5, exclude="age")

    press(page, "Say how to read it")
    expect(page.locator("#option-header")).to_be_focused()
    expect(page.locator("#stale")).to_have_text("Out of date: this is from customers.csv, not one-row.csv.")


def test_an_option_for_reading_reads_the_file_again_and_next_months_alike(page):
    drop(page, "january.csv", b"2024,2025\n" + as_csv(JANUARY[["age", "visits"]], header=False))
    set_options(page, header="true")
    press(page, "Cluster")
    assert read_ticks(page) == ["2024", "2025"]
    drop(page, "february.csv", b"2024,2025\n" + as_csv(FEBRUARY[["age", "visits"]], header=False))
    press(page, "Label with the same segments")
    expect(page.locator("#next-title")).to_contain_text("160 rows")
    press(page, "Find new segments")
    assert (read_ticks(page), sum(read_sizes(page))) == (["2024", "2025"], 160)


def test_the_first_sample_shows_sampling_helping_from_a_shared_start(page):
    press(page, "Generate sample blobs")
    expect(page.locator("#plot-note")).to_contain_text("true centres")
    press(page, "Compare")
    expect(page.locator("#verdict")).to_contain_text(re.compile(r"sampled ends with rows \d\d% nearer"))
    expect(page.locator("#runs")).to_be_in_viewport(ratio=0.95)
    start = read_canvas(page, "sampled")
    assert read_canvas(page, "batch") == start
    press(page, "Next iteration")
    for side in ("#batch-note", "#sampled-note"):
        expect(page.locator(side)).to_contain_text("iteration 1 ")
    assert read_canvas(page, "sampled") != start
    page.fill("#iteration", "49")
    press(page, "Play")
    expect(page.locator("#sampled-note")).to_contain_text("done after 50")
    assert len(download_table(page)) == 1200
    expect(page.locator("#chosen-sample")).to_be_visible()
    press(page, "Generate sample blobs")
    expect(page.locator("#chosen-sample")).to_be_hidden()


@pytest.mark.parametrize("options", [{"time_limit": 1e-6}, {"time_limit": 0.05, "max_iter": 5000}, {"max_iter": 200}])
def test_a_comparison_follows_changed_options_and_keeps_both_sides_in_step(page, options):
    set_options(page, k=2)
    drop(page, "noise.csv", NOISE)
    set_options(page, k=12, n_init=2, **options)
    press(page, "Compare")
    expect(page.locator("#verdict")).to_contain_text(re.compile("With 12 clusters.*Not used here: “Restarts”"))
    page.fill("#iteration", str(min(3, int(page.get_attribute("#iteration", "max")))))
    notes = page.locator("#runs figcaption").all_inner_texts()
    assert len({match[1] for note in notes if (match := re.search(r"iteration (\d+)", note))}) <= 1
    set_options(page, k=3)
    expect(page.locator("#comparison-stale")).to_be_visible()


def test_more_options_has_every_option_with_help_and_its_default(page):
    page.get_by_text("More options").click()
    helps = dict(
        page.locator("#more .field").evaluate_all(
            "all => all.map((field) => [field.querySelector('[name]').name, field.querySelector('small').innerText])"
        )
    )
    assert helps.keys() == FIT_OPTIONS - {"k", "algorithm", "columns", "exclude", "include", "output", "save"}
    for name, text in helps.items():
        shown, default = re.fullmatch(r".{15,} Default: (.+)\.", text)[1], Options.model_fields[name].default
        if default not in (None, False) or name == "seed":
            assert type(default)(shown) == default


def test_options_can_be_reset_and_hidden_ones_do_not_reach_the_next_file(page):
    options = {"scale": "robust", "categories": "use", "missing": "-999,0"}
    set_options(page, k=3, **options)
    drop(page, "customers.csv", TABLE)
    expect(page.locator("#options-count")).to_have_text("3 set")
    assert read_ticks(page) == [*NUMERIC, "plan"]
    assert download(page)[1] == rendered(TABLE, "csv", k=3, **options)
    drop(page, "noise.csv", NOISE)
    assert download(page)[1] == rendered(NOISE, "csv", k=3)
    set_options(page, seed=4)
    press(page, "Reset")
    assert [page.input_value(f"#option-{name}") for name in ("k", "seed", "scale")] == ["", "", ""]


def test_the_sample_customers_have_a_next_month(page):
    press(page, "Sample customers")
    press(page, "Next month's")
    press(page, "Label with the same segments")
    assert [before for before, *_ in read_shares(page)] == ["40.0%", "30.0%", "20.0%", "10.0%"]
    expect(page.locator("#copy")).to_be_hidden()


def test_markup_in_names_stays_text_and_fits_a_phone(page):
    page.set_viewport_size(PHONE)
    for month in (1, 2):
        drop(page, f"<img src=x onerror=window.ran={month}>.csv", hostile_csv())
    press(page, "Label with the same segments")
    for part in ("#columns", "#segments"):
        expect(page.locator(part)).to_contain_text(HOSTILE_NAMES[0])
    expect(page.locator("#shares")).to_contain_text("<img src=x")
    assert page.locator("body script, main img[src], aside img").count() == 0
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]
