import subprocess
import sys

from tests.servers import ROOT


def test_the_benchmark_runs_and_its_two_sides_agree():
    program = "from benchmarks.features.__main__ import main; main()"
    command = [sys.executable, "-c", f"import sys; sys.path += ['service', 'kernels']; {program}"]
    table = subprocess.check_output([*command, "European", "output=csv", "--sizes", "small"], cwd=ROOT, text=True)
    answers = [line.split(" | ")[7] for line in table.splitlines() if "customers" in line]
    assert [answer.split()[0] for answer in answers] == ["loss", "distance"]
    assert all(
        abs(float(answer.split()[1].rstrip("%"))) < 0.5 for answer in answers
    )  # The peer fills blanks with means.
