"""A real wheel, built from a copy of the project whose warm-up has one kernel, and run as if on several CPUs."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kmeansd_kernels.native.target import AVAILABLE, RUNTIME

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64" or "+avx2" not in AVAILABLE, reason="needs AVX2")

ROOT = Path(__file__).parents[2]
WARM_UP = """
import numpy as np
from kmeansd_kernels.native.jit import kernel
from kmeansd_kernels.native.simd import LANES, add_pair_products, load, total

@kernel
def count_lanes(ones):
    vector = load(ones, 0, LANES)
    return total(add_pair_products(vector, vector, vector)) // 2

def call_every_kernel():
    return count_lanes(np.ones(16, np.int32))
"""
PROGRAM = """
from kmeansd_kernels import warmup
from kmeansd_kernels.native.simd import LANES
assert warmup.call_every_kernel() == LANES
print(LANES)
"""
WITHOUT_AVX512 = ",".join(each for each in AVAILABLE if "avx512" not in each and "avx10" not in each)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "hatch_build.py"):
        shutil.copy(ROOT / name, source)
    for name in ("kernels", "service"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    (source / "kernels/kmeansd_kernels/warmup.py").write_text(WARM_UP)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=source, env={}, check=True)
    (wheel,) = (source / "dist").iterdir()
    return wheel


@pytest.fixture
def installed(wheel, tmp_path):
    shutil.unpack_archive(wheel, tmp_path / "installed", "zip")
    return tmp_path / "installed"


def run(installed, program=PROGRAM, **environment):
    """Return what the program prints, and whether it says that it compiles."""
    environment["HOME"] = str(installed.parent / "home")
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=installed, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.split(), "compiling" in ended.stderr


def test_the_wheel_is_tagged_for_this_python_and_machine(wheel):
    python = f"cp3{sys.version_info.minor}"
    assert f"-{python}-{python}-" in wheel.name
    assert wheel.name.endswith("x86_64.whl")


def test_the_best_level_is_loaded_and_numbas_own_target_is_kept(installed):
    program = PROGRAM + "import numba; print(numba.njit(lambda: 0).targetctx.codegen().magic_tuple()[2].count('+'))"
    lanes, n_features = 16 if "+avx512bw" in AVAILABLE else 8, sum(each[0] == "+" for each in AVAILABLE)
    assert run(installed, program) == ([str(lanes), str(n_features)], False)
    assert not (installed.parent / "home").exists()


def test_a_cpu_without_avx512_loads_the_level_below(installed):
    assert run(installed, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=WITHOUT_AVX512) == (["8"], False)


def test_a_cpu_below_every_level_compiles_once_and_says_so(installed):
    old = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    assert [run(installed, **old) for _ in range(2)] == [(["8"], True), (["8"], False)]


def test_code_for_another_architecture_is_not_loaded(installed):
    code = installed / "kmeansd_kernels/native/precompiled" / RUNTIME
    code.rename(code.with_name(RUNTIME.replace("x86_64", "aarch64")))
    assert run(installed)[1]


def test_a_kernel_that_the_level_lacks_is_compiled_with_its_lanes(installed):
    for level in (installed / "kmeansd_kernels/native/precompiled" / RUNTIME).glob("*v4*"):
        shutil.rmtree(level)
    assert run(installed) == (["8"], False)
    (installed / "kmeansd_kernels/warmup.py").write_text(WARM_UP + "# edited")
    assert run(installed) == (["8"], True)


def test_the_real_warm_up_needs_only_what_a_build_installs():
    program = """
import sys
sys.modules.update(dict.fromkeys(["scipy", "sklearn", "psutil", "distributed"]))
from kmeansd_kernels import warmup
warmup.call_every_kernel()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "kernels", check=True)
