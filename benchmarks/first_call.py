"""Times the first call and a server's start after `pip install .`, each with an empty home folder.

python -m benchmarks.first_call VENV
"""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

START = "import numpy as np, kmeansd; draw = np.random.default_rng(0).random; "
PROGRAMS = {
    "200 × 3, k = 3": START + "kmeansd.fit(draw((200, 3)), k=3)",
    "200 × 3 with k = auto, then 30,000 × 200 with k = 300": (
        START + "kmeansd.fit(draw((200, 3))); kmeansd.fit(draw((30_000, 200)), k=300)"
    ),
}
REPEATS = 3


def measure(command, until=None):
    """Return the seconds until the command ends or logs `until`, its CPU seconds, and whether it compiled."""
    with tempfile.TemporaryDirectory() as home:
        began, cpu_before, log = time.perf_counter(), _count_cpu_seconds(), ""
        with subprocess.Popen(command, env={"HOME": home}, cwd=home, stderr=subprocess.PIPE, text=True) as process:
            while (line := process.stderr.readline()) and not (until and until in line):
                log += line
            seconds = time.perf_counter() - began
            if line:
                process.terminate()
            process.communicate()
    assert line if until else process.returncode == 0, log
    return seconds, _count_cpu_seconds() - cpu_before, "compiling" in log


def _count_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path, help="an environment with the wheel installed")
    parser.add_argument("--only", default="", help="part of a case's name")
    arguments = parser.parse_args()
    programs = arguments.venv.absolute() / "bin"
    cases = {name: ([programs / "python", "-c", program], None) for name, program in PROGRAMS.items()}
    cases["A server is ready"] = [programs / "kmeansd", "serve", "--port", "0"], '"Ready"'
    print("| Case | Slowest of three | Its CPU time | Compiled |\n|---|---|---|---|")
    for name, case in cases.items():
        if arguments.only in name:
            seconds, cpu_seconds, compiled = max(measure(*case) for _ in range(REPEATS))
            print(f"| {name} | {seconds:.2f} s | {cpu_seconds:.2f} s | {'yes' if compiled else 'no'} |")


if __name__ == "__main__":
    main()
