import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kmeansd_kernels

SOURCE = """
from kmeansd_kernels.native.jit import kernel

@kernel
def double(number):
    return 2 * number
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "doubling.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        assert module.double(4) == 8
        return "loaded" if module.double.stats.cache_hits else "compiled"

    return load


@pytest.mark.parametrize("kept", [0, 40])
def test_a_file_cut_short_is_replaced(load_kernel, tmp_path, kept):
    load_kernel()
    (file,) = tmp_path.rglob("*.pickle")
    file.write_bytes(file.read_bytes()[:kept])
    assert [load_kernel(), load_kernel()] == ["compiled", "loaded"]


def test_an_unusable_folder_only_costs_compile_time(load_kernel, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert [load_kernel(), load_kernel()] == ["compiled", "compiled"]


IMPORTS = [
    ("from kmeansd_kernels.probed.middle import FACTOR", "FACTOR"),
    ("from kmeansd_kernels.probed import (  # a comment\n    middle,\n)", "middle.FACTOR"),
    ("import os, kmeansd_kernels.probed.middle as middle", "middle.FACTOR"),
    ("from . import middle", "middle.FACTOR"),
    ("if True:\n    from ..probed.middle import FACTOR as factor", "factor"),
    ("from .middle import *", "FACTOR"),
]


def test_no_form_of_import_leaves_a_stale_kernel(tmp_path):
    package = shutil.copytree(Path(kmeansd_kernels.__file__).parent, tmp_path / "kmeansd_kernels")
    (probed := package / "probed").mkdir()
    (probed / "middle.py").write_text("from .constant import FACTOR\n")
    program = ""
    for number, (statement, factor) in enumerate(IMPORTS):
        (probed / f"form{number}.py").write_text(statement + SOURCE.replace("2 *", f"{factor} *"))
        program += f"from kmeansd_kernels.probed.form{number} import double; print(double(1))\n"
    for factor in ("2", "30"):
        (probed / "constant.py").write_text(f"FACTOR = {factor}\n")
        environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
        assert printed.split() == [factor] * len(IMPORTS)
