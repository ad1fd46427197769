"""What the whole start-up check makes a GPU do. It is run once, and watched."""

import inspect
import pkgutil
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from kmeansd_kernels.backends.gpu import kernels, probe, selfcheck, transfer
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.rows import GpuRows
from kmeansd_kernels.tuning import gpu as tuning
from tests.gpu import interpreter, strict_cupy


@pytest.fixture(scope="module")
def seen():
    seen = SimpleNamespace(strided=set(), programs=Counter(), graphs=Counter(), cosine=set(), threads=set())
    run, record, lloyd_steps = interpreter.Function._run, GpuDevice.record, GpuRows.lloyd_steps
    running = []

    def watched_run(function, grid, *launch):
        with interpreter.INTERPRETING:
            running[:] = [function]
            seen.programs[function.name] = max(seen.programs[function.name], grid[0])
            seen.threads.add(threading.current_thread().name)
            run(function, grid, *launch)

    def watched_range(*bounds):
        steps, caller = range(*bounds), inspect.currentframe().f_back
        if len(steps) > 1 and caller.f_code.co_name == running[0].name and not {"start", "task"} & {*caller.f_locals}:
            seen.strided.add(running[0])  # a kernel's first loop is its strided one
        return steps

    def watched_record(gpu, launches):
        launch = record(gpu, launches)
        return lambda: (seen.graphs.update([launch]), launch())

    def watched_lloyd_steps(rows, *given):
        seen.cosine.add((rows.metric.spherical, rows.matrix.row_gain is not None))
        return lloyd_steps(rows, *given)

    def watched_page_locked(*given, allocate_pinned=transfer.allocate_pinned):
        seen.threads.add("staging")
        return allocate_pinned(*given)

    # Triton cannot compile a kernel whose `range` is replaced, so its cache is filled first.
    compiling = GpuBackend(strict_cupy.StrictCupy(dry=True))
    for case in selfcheck.CASES:
        list(selfcheck.collect_results(compiling.load, case))
    for case in selfcheck.NEARBY_CASES:
        list(selfcheck.collect_nearby_results(compiling.load, case))
    for case in selfcheck.NEIGHBOUR_CASES:
        list(selfcheck.collect_neighbour_results(compiling.load, case))

    with pytest.MonkeyPatch.context() as patch:
        for module in pkgutil.iter_modules(kernels.__path__):
            patch.setattr(f"{kernels.__name__}.{module.name}.range", watched_range, raising=False)
        patch.setattr(interpreter.Function, "_run", watched_run)
        patch.setattr(GpuDevice, "record", watched_record)
        patch.setattr(GpuRows, "lloyd_steps", watched_lloyd_steps)
        patch.setattr(transfer, "allocate_pinned", watched_page_locked)
        seen.device = strict_cupy.StrictCupy()
        seen.status = probe._choose_backend(seen.device)
    return seen


def test_the_tuned_kernels_pass(seen):
    assert seen.status.name == "triton"


def test_every_kernel_variant_goes_twice_round_its_strided_loop(seen):
    assert [(each.name, each.compiled.src.constants) for each in seen.device.kernels if each not in seen.strided] == []


def test_a_case_keeps_every_program_of_the_gpu_busy(seen):
    for kernel in ["find_top_two", "recheck_shortlists", "move_rows"]:
        assert seen.programs[kernel] == strict_cupy.PROCESSORS * tuning.PROGRAMS_PER_PROCESSOR


def test_cosine_is_reached(seen):
    assert (True, True) in seen.cosine


def test_streaming_is_reached(seen):
    assert any(name.startswith("gpu-stream") for name in seen.threads)


def test_the_threaded_upload_is_reached(seen):
    assert "staging" in seen.threads


def test_every_resident_case_launches_its_graph_again(seen):
    assert len(seen.graphs) == len(selfcheck.CASES + selfcheck.CONTENDED_CASES)
    assert min(seen.graphs.values()) > 1
