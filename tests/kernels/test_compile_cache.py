import importlib.util

import pytest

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


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_file_cut_short_is_replaced(load_kernel, tmp_path, suffix, kept):
    load_kernel()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert [load_kernel(), load_kernel()] == ["compiled", "loaded"]


def test_an_unusable_folder_only_costs_compile_time(load_kernel, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert [load_kernel(), load_kernel()] == ["compiled", "compiled"]
