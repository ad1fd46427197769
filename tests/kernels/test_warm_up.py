import subprocess
import sys

PROGRAM = """
import itertools
import numpy as np
from numba.core.dispatcher import Dispatcher
from kmeansd_kernels import engine, warmup
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.sparse import SparseValues

warmup.warm_up(lambda message: None)
late, compile_or_load = set(), Dispatcher.compile
Dispatcher.compile = lambda self, types: late.add(f"{self.__name__}{types}") or compile_or_load(self, types)

rng = np.random.default_rng(0)
configs = [Config(k=4, algorithm=name, max_iter=3, history=True) for name in ("auto", "sampled", "online", "medoids")]
configs += [Config(k=5, algorithm="batch", init=start, max_iter=3) for start in ("rows", "uniform", "partition")]
configs += [Config(), Config(k=210), Config(k=3, algorithm="medians", metric="manhattan", max_iter=3)]
configs += [Config(k=4, metric="cosine", distances=True, metrics=True, scale="standard")]
for shape, dtype, config in itertools.product([(2000, 1), (300, 3), (40_000, 3), (400, 800)], ["f4", "u1"], configs):
    values = (rng.random(shape) * 200 + 1).astype(dtype)
    weights = rng.integers(3, size=len(values)).astype(float)
    values.flags.writeable = weights.flags.writeable = False
    fit = engine.cluster(values, config, weights if dtype == "u1" else None)
    fit.centers.flags.writeable = False
    engine.predict(np.asfortranarray(values), fit.centers, config.metric, fit.scaling)
    engine.find_nearest(values, fit.centers, config.metric, fit.scaling, 1, Control())
sparse_configs = [Config(k=4, algorithm=name, max_iter=3, metrics=True, stability=True) for name in ("auto", "sampled")]
sparse_configs += [Config(k=4, init=start, metric="cosine") for start in ("uniform", "partition", "farthest")]
for dtype, config in itertools.product(["f8", "u1"], [*sparse_configs, Config(k_max=4)]):
    arrays = rng.integers(3, size=900).astype(dtype), rng.integers(700, size=900, dtype="i4"), np.arange(0, 901, 3)
    for array in arrays:
        array.flags.writeable = False
    fit = engine.cluster(values := SparseValues(*arrays, (300, 700)), config)
    fit.centers.flags.writeable = False
    engine.predict(values, fit.centers, config.metric, None)
    engine.measure_all(values, fit.centers, config.metric, True, Control())
print(*sorted(late), sep="\\n", end="")
"""


def test_no_kernel_is_compiled_or_loaded_after_warming_up():
    finished = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (finished.stdout, finished.returncode) == ("", 0), finished.stderr


def test_loading_the_kernels_does_not_import_scipy():
    """Compiling may import it, so only the second run counts."""
    program = "import sys; from kmeansd_kernels import warmup; warmup.call_every_kernel(); print(*sys.modules)"
    for _ in range(2):
        finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "scipy.linalg" not in finished.stdout.split()
