"""The Markdown pages: their examples run against a real server, and their links lead somewhere."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.answers import as_csv, customers
from tests.programs import require_program
from tests.servers import ROOT, serve

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/results/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
INSTALLS_OR_STARTS = re.compile(r"^\s*(make|pip|docker|dask|kmeansd (serve|worker))\b|-m benchmarks", re.M)
ADDRESS = "localhost:8000"
SHELL = f"""set -euo pipefail
curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }}
python() {{ '{sys.executable}' "$@"; }}
kmeansd() {{ python -m kmeansd "$@"; }}
"""


def examples(page, language):
    """Join a page's examples into one program, since a block may use what an earlier one made."""
    blocks = BLOCK.findall(page.read_text())
    return "".join(code for kind, code in blocks if kind == language and not INSTALLS_OR_STARTS.search(code))


@pytest.fixture(scope="module")
def server():
    with serve() as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    rng, table = np.random.default_rng(0), customers()
    later = table.iloc[::3, ::-1].assign(campaign="spring", plan="trial")
    (tmp_path / "customers.csv").write_bytes(as_csv(table))
    (tmp_path / "next-month.csv").write_bytes(as_csv(later.assign(age=later.age.mask(later.index % 5 == 0))))
    np.save(tmp_path / "embeddings.npy", rng.normal(size=(500, 32)).astype(np.float32))
    for name in ("photo.jpg", "other.jpg"):
        Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).save(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    ("page", "language"),
    [(page, language) for page in PAGES for language in ("sh", "python") if examples(page, language)],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_examples_run(server, folder, page, language):
    program = examples(page, language)
    callers = [line for line in program.splitlines() if re.search(r"curl |--server|Client\(", line)]
    assert all(ADDRESS in line for line in callers), f"an example may call only {ADDRESS}"
    program = program.replace(ADDRESS, server.url.removeprefix("http://"))
    require_program("curl")
    require_program("jq")
    command = ["bash", "-c", SHELL + program] if language == "sh" else [sys.executable, "-c", program]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KMEANSD_")}
    environment["PYTHONPATH"] = os.pathsep.join(str(ROOT / part) for part in ("service", "kernels"))
    done = subprocess.run(command, cwd=folder, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.is_file(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
