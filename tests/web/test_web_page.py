import io
import os
import subprocess

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.answers import HOSTILE_NAMES, as_csv, as_png, customers, hostile_csv, rendered
from tests.programs import require_program
from tests.servers import serve

KEY = "a-key-for-this-test"
TABLE = as_csv(customers())
PATIENCE_MILLISECONDS = 120_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@pytest.fixture(scope="module")
def site():
    chromium = require_program("chromium")
    with serve(api_key=KEY) as server, sync_playwright() as playwright:
        yield server.url, playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(site):
    """Open the page with the key entered. It must throw nothing, and load nothing from another host."""
    url, browser = site
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: url in request.url or faults.append(request.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(url)
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Use key").click()
        yield page
        assert not faults


def drop(page, name, content):
    transfer = page.evaluate_handle(
        """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [name, list(content)],
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download")
    return download.value.path().read_bytes()


def painted(page, canvas):
    return page.evaluate("id => document.getElementById(id).toDataURL()", canvas)


def test_a_dropped_file_gives_a_plot_and_named_segments_with_no_option_set(page):
    blank = painted(page, "plot")
    drop(page, "customers.csv", TABLE)
    expect(page.locator("#headline")).to_have_text("200 rows in 4 clusters")
    expect(page.locator(".segment h3").first).to_contain_text("mostly student")
    expect(page.locator(".segment").first).to_contain_text("stability 1.00")
    expect(page.locator("#columns label").first).to_contain_text("row id")
    expect(page.locator("#inertia")).to_be_visible()
    expect(page.locator("#silhouette")).to_be_visible()
    assert len(painted(page, "plot")) > 5 * len(blank)


def test_the_download_and_the_copied_curl_repeat_the_chosen_request(page, tmp_path):
    name = "it's $(touch ran) `here`.csv"
    drop(page, name, TABLE)
    page.get_by_role("checkbox", name="basket").uncheck()
    page.fill("[name=k]", "3")
    page.select_option("[name=algorithm]", "sampled")
    press(page, "Cluster")
    expect(page.locator("#facts")).to_contain_text("sampled")
    expected = rendered(TABLE, "csv", k=3, algorithm="sampled", exclude="basket")
    assert downloaded(page) == expected

    press(page, "Copy as curl")
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in command
    (tmp_path / name).write_bytes(TABLE)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"KMEANSD_API_KEY": KEY})
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {name: TABLE, f"clustered-{name}": expected}


def test_sample_blobs_can_be_stepped_through_with_batch_beside_sampled(page):
    press(page, "Generate sample blobs")
    expect(page.locator("#plot-note")).to_contain_text("true centres")
    press(page, "Compare")
    expect(page.locator("#batch-note")).to_contain_text("iteration 0")
    assert page.inner_text("#batch-note").replace("batch", "sampled") == page.inner_text("#sampled-note")
    start = painted(page, "sampled")
    press(page, "Next iteration")
    expect(page.locator("#sampled-note")).to_contain_text("iteration 1 ")
    assert painted(page, "sampled") != start
    page.fill("#iteration", "48")
    press(page, "Play")
    expect(page.locator("#sampled-note")).to_contain_text("done after 50")
    assert len(pd.read_csv(io.BytesIO(downloaded(page)))) == 1200


def test_an_image_is_shown_and_downloaded_in_its_palette(page):
    page.fill("[name=k]", "4")
    photo = as_png(Image.linear_gradient("L").resize((30, 20)))
    page.set_input_files("#file", {"name": "photo.png", "mimeType": "image/png", "buffer": photo})
    expect(page.locator("#quantised")).to_have_js_property("naturalWidth", 30)
    assert downloaded(page) == rendered(photo, "image", k=4)


def test_markup_in_names_stays_text_and_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 700})
    drop(page, "<img src=x onerror=window.ran=1>.csv", hostile_csv())
    expect(page.locator("#columns")).to_contain_text(HOSTILE_NAMES[0])
    expect(page.locator("#segments")).to_contain_text(HOSTILE_NAMES[0])
    assert page.locator("body script, main img[src], aside img").count() == 0
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 360]


def test_a_refusal_shows_its_cause_and_the_page_goes_on(page):
    page.fill("[name=k]", "999")
    drop(page, "customers.csv", TABLE)
    expect(page.get_by_role("alert")).to_contain_text("only 200 rows")
    page.fill("[name=k]", "2")
    press(page, "Cluster")
    expect(page.locator(".segment")).to_have_count(2)
    expect(page.get_by_role("alert")).to_be_hidden()
