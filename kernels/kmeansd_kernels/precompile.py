"""Compiles the kernels for a wheel: `python -m kmeansd_kernels.precompile FOLDER`.

This process runs the warm-up at the best level that its CPU has. Each other level has a process that compiles the same
signatures without running them, so a laptop can build AVX-512 code. Numba reads its target once, when it is imported,
which is why the imports here are inside functions.
"""

import multiprocessing
import os
import platform
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding


class Level(NamedTuple):
    name: str
    cpu: str  # as LLVM names it
    features: str  # all that the code may use
    always: bool = False  # It is built even if it is not the building machine's best.
    tuning: str = ""


_V2 = "+cx16 +sahf +popcnt +crc32 +sse3 +ssse3 +sse4.1 +sse4.2"
_V3 = f"{_V2} +avx +avx2 +bmi +bmi2 +f16c +fma +lzcnt +movbe +xsave"
_V4 = f"{_V3} +avx512f +avx512bw +avx512cd +avx512dq +avx512vl"
# LLVM's generic tuning splits a 16-bit dot product into two instructions, and vectorises loops at half the width.
_WIDE = "+fast-dpwssd -prefer-256-bit"
_X86_LEVELS = [  # best first
    Level("x86-64-v4-vnni", "x86-64-v4", f"{_V4} +avx512vnni", always=True, tuning=_WIDE),
    Level("x86-64-v4", "x86-64-v4", _V4),
    Level("x86-64-v3-vnni", "x86-64-v3", f"{_V3} +avxvnni"),
    Level("x86-64-v3", "x86-64-v3", _V3, always=True),
    Level("x86-64-v2", "x86-64-v2", _V2),
]
_ARM_LEVEL = Level("armv8-a", "generic", "")

# A kernel's module and its name in `KERNELS`, and the types of its arguments.
Overload = tuple[str, str, tuple[Any, ...]]


def precompile(destination: Path) -> None:
    """Write a folder of code for each level. On a CPU that has none, write nothing."""
    own, others = _choose_levels()
    if own is None:
        return
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn, _target, (level,))) for level in others]
        _target(own)
        overloads = _warm_up_beside(pools)
        exports = [
            pool.submit(_export, overloads, level, destination) for pool, level in zip(pools, others, strict=True)
        ]
        _export(overloads, own, destination)
        for export in exports:
            export.result()


def _choose_levels() -> tuple[Level | None, list[Level]]:
    """Return the best level that this CPU can run, and the others to build."""
    machine = platform.machine().lower()
    if machine not in ("x86_64", "amd64"):
        return _ARM_LEVEL if machine in ("aarch64", "arm64") else None, []
    available = set(binding.get_host_cpu_features().flatten().split(","))
    own = next((level for level in _X86_LEVELS if available.issuperset(level.features.split())), None)
    return own, [level for level in _X86_LEVELS if level.always and level != own]


def _target(level: Level) -> None:
    os.environ["NUMBA_CPU_NAME"] = level.cpu
    os.environ["NUMBA_CPU_FEATURES"] = ",".join(f"{level.features} {level.tuning}".split())


def _warm_up_beside(pools: list[ProcessPoolExecutor]) -> list[Overload]:
    """Run the warm-up, while the pools compile each kernel that it compiles. Return all that it used."""
    from numba.core import event

    from kmeansd_kernels.native.jit import KERNELS
    from kmeansd_kernels.warmup import call_every_kernel

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, started: Any) -> None:
            if (kernel := started.data["dispatcher"]) in KERNELS.values():
                for pool in pools:
                    pool.submit(_compile, _describe(kernel, started.data["args"]))

        def on_end(self, ended: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        call_every_kernel()
    return [_describe(kernel, signature) for kernel in KERNELS.values() for signature in kernel.signatures]


def _describe(kernel: Any, signature: tuple[Any, ...]) -> Overload:
    return kernel.py_func.__module__, kernel._cache.name, signature


def _compile(overload: Overload) -> Path:
    """Return the file that holds the code."""
    from kmeansd_kernels.native.jit import KERNELS

    module, name, signature = overload
    import_module(module)
    KERNELS[name].compile(signature)
    file: Path = KERNELS[name]._cache.locate(signature)
    return file


def _export(overloads: list[Overload], level: Level, destination: Path) -> None:
    from kmeansd_kernels.native.target import FEATURES_FILE, RUNTIME

    folder = destination / RUNTIME / level.name
    folder.mkdir(parents=True)
    for overload in overloads:
        shutil.copy(_compile(overload), folder)
    (folder / FEATURES_FILE).write_text(level.features, encoding="ascii")


if __name__ == "__main__":
    precompile(Path(sys.argv[1]))
