"""One GPU: its limits, copies to and from it, and Triton kernels launched through CuPy.

Triton's own launcher needs PyTorch and a C compiler. This one hands the compiled binary to CuPy, and so depends on
the calling convention of the pinned Triton version.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any, cast

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import compiler as nvidia_compiler
from triton.compiler import ASTSource

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu.tiles import Tile
from kmeansd_kernels.backends.gpu.transfer import allocate_pinned
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.tuning.gpu import PROGRAMS_PER_PROCESSOR

MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # the driver's name and number for this attribute of a function
# Triton adds two pointers to every kernel's parameters. CuPy would turn None into a stray address, not a null one.
SCRATCH_POINTERS = (np.uint64(0), np.uint64(0))
SCALAR_TYPES = {int: np.int32, float: np.float64, np.float32: np.float32}

Launch = Callable[[], object]  # queues work on the current stream

_compiling = threading.Lock()


class GpuDevice:
    def __init__(self, cupy: ModuleType) -> None:
        self.xp = cupy
        self.card: int = cupy.cuda.runtime.getDevice()  # Its kernels run only while this is the current one.
        properties = cupy.cuda.runtime.getDeviceProperties(self.card)
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self.max_programs: int = properties["multiProcessorCount"] * PROGRAMS_PER_PROCESSOR
        self._loaded: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    @contextmanager
    def limit_programs(self, programs: int) -> Iterator[None]:
        """Launch at most this many programs. Only the start-up check may, since it has the device to itself."""
        usual, self.max_programs = self.max_programs, programs
        try:
            yield
        finally:
            self.max_programs = usual

    def download(self, array: DeviceArray) -> Floats:
        pinned: Floats = allocate_pinned(self.xp, array.shape, np.float64)
        array.get(out=pinned)
        return pinned

    def count_programs(self, n_rows: int, tile: Tile) -> int:
        return min(-(-n_rows // tile.rows), self.max_programs)

    def bind(self, kernel: Any, tile: Tile, n_rows: int, *arguments: Any, **constants: int) -> Launch:
        """Prepare a launch for up to `n_rows` rows. Arguments are 16-byte aligned arrays, scalars, or tuples of those.

        Binding takes several times as long as launching, so what runs on every iteration is bound once.
        """
        leaves = _flatten(arguments)
        key = (kernel.fn, tile, *constants.values(), *[leaf.dtype for leaf in leaves])
        if key not in self._loaded:
            with _compiling, _print_to_log():
                if key not in self._loaded:  # Replacing a kernel would unload it under the thread that runs it.
                    self._loaded[key] = self._load(self._compile(kernel, tile, arguments, constants))
        function, metadata = self._loaded[key]
        grid, block = (self.count_programs(n_rows, tile),), (32 * metadata.num_warps,)
        return partial(function, grid, block, (*leaves, *SCRATCH_POINTERS), metadata.shared)

    def launch(self, kernel: Any, tile: Tile, n_rows: int, *arguments: Any, **constants: int) -> None:
        self.bind(kernel, tile, n_rows, *arguments, **constants)()

    def record(self, launches: Iterable[Launch]) -> Launch:
        """Record the launches as one CUDA graph, which leaves no idle time between short kernels."""
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    launch()
            finally:
                graph = stream.end_capture()
        return cast(Launch, graph.launch)

    def _compile(self, kernel: Any, tile: Tile, arguments: tuple[Any, ...], constants: dict[str, int]) -> Any:
        sizes = {"ROWS": tile.rows, "COLUMNS": tile.columns, "CENTERS": tile.centers}
        constants = constants | {name: size for name, size in sizes.items() if name in kernel.arg_names}
        variables = [name for name in kernel.arg_names if name not in constants]
        signature = dict(zip(variables, map(_describe_type, arguments), strict=True)) | dict.fromkeys(
            constants, "constexpr"
        )
        aligned = {path: [["tt.divisibility", 16]] for path in _find_arrays(arguments)}
        return triton.compile(
            _AnnouncedSource(kernel, signature, constants, aligned),
            target=GPUTarget("cuda", self.capability, 32),
            # Values must round as they do on the host, so kernels fuse a product with a sum only by asking.
            options={"num_warps": tile.warps, "num_stages": tile.stages, "enable_fp_fusion": False},
        )

    def _load(self, compiled: Any) -> tuple[Any, Any]:
        module = self.xp.cuda.Module()
        module.load(compiled.asm["cubin"])
        function = module.get_function(compiled.metadata.name)
        self.xp.cuda.driver.funcSetAttribute(function.ptr, MAX_DYNAMIC_SHARED_SIZE_BYTES, compiled.metadata.shared)
        return function, compiled.metadata


class _AnnouncedSource(ASTSource):  # type: ignore[misc]
    def make_ir(self, *arguments: Any) -> Any:
        """Triton calls this only for a kernel that its cache lacks."""
        _announce_compiling()
        return super().make_ir(*arguments)


@cache
def _announce_compiling() -> None:
    message = "kmeansd is compiling its kernels for this GPU, which takes about a minute. Later runs reuse them."
    logging.getLogger("kmeansd.devices").warning(message)


@contextmanager
def _print_to_log() -> Iterator[None]:
    """Log the PTX that Triton prints when assembly fails. Redirecting stdout would catch other threads too."""
    nvidia_compiler.print = logging.getLogger("kmeansd.devices").debug
    try:
        yield
    finally:
        del nvidia_compiler.print


def _flatten(arguments: tuple[Any, ...]) -> list[Any]:
    leaves = []
    for argument in arguments:
        if isinstance(argument, tuple):
            leaves += _flatten(argument)
        else:
            leaves.append(_to_numpy(argument))
    return leaves


def _find_arrays(arguments: tuple[Any, ...]) -> Iterator[tuple[int, ...]]:
    for position, argument in enumerate(arguments):
        if isinstance(argument, tuple):
            yield from ((position, *path) for path in _find_arrays(argument))
        elif _to_numpy(argument).ndim:
            yield (position,)


def _to_numpy(argument: Any) -> Any:
    scalar_type = SCALAR_TYPES.get(type(argument))
    return argument if scalar_type is None else scalar_type(argument)


def _describe_type(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return type(argument)(*map(_describe_type, argument))
    sized = _to_numpy(argument)
    return ("*" if sized.ndim else "") + sized.dtype.name.replace("float", "fp").replace("int", "i")
