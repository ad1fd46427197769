import subprocess
import sys

from tests.servers import ROOT


def test_the_benchmark_runs_and_its_two_sides_agree():
    program = "from benchmarks.features.__main__ import main; main()"
    command = [sys.executable, "-c", f"import sys; sys.path += ['service', 'kernels']; {program}"]
    table = subprocess.check_output([*command, "European", "output=csv", "--sizes", "small"], cwd=ROOT, text=True)
    answers = [line.split(" | ")[7] for line in table.splitlines() if "customers" in line]
    assert [answer.replace("-", "+") for answer in answers] == ["loss +0.0%", "distance +0.0%"]
