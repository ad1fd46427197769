"""Which CPU features the kernels use: those of the best level in the wheel that this CPU has, or else its own."""

import platform
import sys
from pathlib import Path

import numba
from numba.core import codegen

# Machine code is valid only where all of these match.
RUNTIME = "-".join(
    [
        f"numba-{numba.__version__}",
        sys.implementation.cache_tag + getattr(sys, "abiflags", ""),
        sys.platform,
        platform.machine(),
    ]
)
FEATURES_FILE = "features.txt"  # In each level's folder, it lists what the code needs, as LLVM spells it: "+avx2".

_chosen = numba.config.CPU_FEATURES
AVAILABLE = frozenset((codegen.get_host_cpu_features() if _chosen is None else _chosen).split(","))


def _choose_level() -> tuple[Path | None, frozenset[str]]:
    files = sorted(Path(__file__).with_name("precompiled").glob(f"{RUNTIME}/*/{FEATURES_FILE}"))
    levels = [(file.parent, frozenset(file.read_text(encoding="ascii").split())) for file in files]
    runnable: list[tuple[Path | None, frozenset[str]]] = [level for level in levels if level[1] <= AVAILABLE]
    return max(runnable, key=lambda level: len(level[1]), default=(None, AVAILABLE))


# A kernel that the level lacks is compiled with these features too, since all must agree on the width of a vector.
PRECOMPILED, FEATURES = _choose_level()
