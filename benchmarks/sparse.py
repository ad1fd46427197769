"""Sparse rows: `kmeansd.fit` beside scikit-learn and sparsekmeans.

    python -m benchmarks.sparse [--suite lloyd|default] [--only TEXT] [--k K ...] [--iterations N]

`lloyd` runs 20 iterations from one start. `default` sets only k. The documents are Python's standard library, in runs
of 16 lines.
"""

import sysconfig
from pathlib import Path

LINES = 16


def read_documents():
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if "site-packages" not in path.relative_to(library).parts:
            lines = path.read_text(errors="ignore").splitlines()
            yield from ("\n".join(lines[start : start + LINES]) for start in range(0, len(lines), LINES))
