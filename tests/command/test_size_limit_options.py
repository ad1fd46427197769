import subprocess
import sys

import numpy as np


def test_the_summary_of_a_balanced_fit_has_equal_sizes_and_their_stability(tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).exponential(size=(300, 2)))
    command = [sys.executable, "-m", "kmeansd", "fit", "--balanced", str(tmp_path / "rows.npy"), "-k", "3"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "stability" in summary
    assert summary.count(" 100    33%") == 3
