"""What a user does on the page, in Chromium."""

import io

import pandas as pd
from playwright.sync_api import expect

PATIENCE_MILLISECONDS = 25_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


def wait(page):
    page.wait_for_function("() => !document.querySelector('.work')")


def press(page, name, waits=True):
    page.get_by_role("button", name=name, exact=True).dispatch_event("click")
    if waits:
        wait(page)


def drop(page, name, content, waits=True):
    page.evaluate(
        """([name, bytes]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([Uint8Array.from(bytes, (each) => each.charCodeAt(0))], name));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        [name, content.decode("latin-1")],
    )
    if waits:
        wait(page)


def set_options(page, **options):
    page.evaluate("() => document.getElementById('more').open = true")
    for name, value in options.items():
        control = page.locator(f"#option-{name}")
        is_select = control.evaluate("control => control.tagName") == "SELECT"
        (control.select_option if is_select else control.fill)(str(value))


def download(page, button="Download"):
    """Return the file's name and content."""
    with page.expect_download() as started:
        press(page, button, waits=False)
    return started.value.suggested_filename, started.value.path().read_bytes()


def download_table(page, button="Download"):
    return pd.read_csv(io.BytesIO(download(page, button)[1]))


def read_sizes(page):
    facts = page.locator(".segment h3 + p").all_inner_texts()
    return [int(each.split()[0].replace(",", "")) for each in facts]


def read_ticks(page):
    return page.locator("#columns :checked").evaluate_all("boxes => boxes.map((box) => box.value)")


def read_canvas(page, name):
    return page.evaluate("id => document.getElementById(id).toDataURL()", name)
