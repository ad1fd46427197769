import sys

import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.backends.gpu import probe, selfcheck, state

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # Triton is built for Linux alone


@pytest.fixture
def machine(monkeypatch):
    """Gives this process a driver and the CuPy passed, and returns the device report. The check is cut to `cases`."""

    def equip(module, driver=True, cases=(), whole_check=False):
        monkeypatch.setattr(state, "_status", None)
        monkeypatch.setattr(state, "_other_cards", {})
        monkeypatch.setattr(probe, "has_driver", lambda: driver)
        if not whole_check:
            monkeypatch.setattr(selfcheck, "CASES", [selfcheck.Case(*case) for case in cases])
            monkeypatch.setattr(selfcheck, "STREAMED_CASES", [])
            monkeypatch.setattr(selfcheck, "CONTENDED_CASES", [])
            monkeypatch.setattr(selfcheck, "NEARBY_CASES", [])
        monkeypatch.setitem(sys.modules, "cupy", module)
        return engine.device_report()

    return equip
