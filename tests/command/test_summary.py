import numpy as np
import pandas as pd

import kmeansd
from kmeansd.cli.summary import describe_result


def test_the_summary_tells_of_logs_caps_blank_rows_and_stability():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"spend": np.exp(1.5 * rng.normal(size=600)), "age": rng.normal(40, 5, 600).round(1)})
    frame.loc[0, "age"], frame.loc[1:4] = 99999, np.nan
    result = kmeansd.fit(frame, k=2, include="profile,stability")
    lines = describe_result(result).splitlines()
    assert lines[0].startswith("596 rows in 2 clusters")
    assert {"Counted apart: 4 rows with nothing but blanks", "On a log scale: spend"} <= set(lines)
    assert f"Capped: age (up to {result.scaling['caps'][0]['high']:g})" in lines
    assert [line.split()[3] for line in lines[-3:]] == ["stability", *(f"{each:.2f}" for each in result.stability)]
