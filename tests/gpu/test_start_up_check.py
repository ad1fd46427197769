"""What the whole start-up check makes a card do. It is run once, and watched."""

import inspect
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from kmeansd_kernels.backends import copying, probe
from kmeansd_kernels.backends.gpu.card import PROGRAMS_PER_PROCESSOR, Card
from kmeansd_kernels.backends.gpu.rows import GpuRows
from tests.gpu import interpreter, strict_cupy


@pytest.fixture(scope="module")
def seen():
    seen = SimpleNamespace(strided=set(), programs=Counter(), graphs=Counter(), cosine=set(), threads=set())
    run, record, walk = interpreter.Function._run, Card.record, GpuRows.walk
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

    def watched_record(card, launches):
        launch = record(card, launches)
        return lambda: (seen.graphs.update([launch]), launch())

    def watched_walk(rows, spherical):
        seen.cosine.add((spherical, rows.matrix.row_gain is not None))
        return walk(rows, spherical)

    def watched_page_locked(*given, page_locked=copying.page_locked):
        seen.threads.add("staging")
        return page_locked(*given)

    with pytest.MonkeyPatch.context() as patch:
        for name in ["differences", "exact", "ledger", "margins", "means", "products", "sketch"]:
            patch.setattr(f"kmeansd_kernels.backends.gpu.kernels.{name}.range", watched_range, raising=False)
        patch.setattr(interpreter.Function, "_run", watched_run)
        patch.setattr(Card, "record", watched_record)
        patch.setattr(GpuRows, "walk", watched_walk)
        patch.setattr(copying, "page_locked", watched_page_locked)
        seen.device = strict_cupy.StrictCupy()
        seen.finding = probe._best_on(seen.device)
    return seen


def test_the_tuned_kernels_pass(seen):
    assert seen.finding.name == "triton"


def test_every_kernel_variant_goes_twice_round_its_strided_loop(seen):
    assert [(each.name, each.compiled.src.constants) for each in seen.device.kernels if each not in seen.strided] == []


def test_a_case_keeps_every_program_of_the_card_busy(seen):
    for kernel in ["find_leaders", "settle_shortlists", "transfer_rows"]:
        assert seen.programs[kernel] == strict_cupy.PROCESSORS * PROGRAMS_PER_PROCESSOR


def test_cosine_is_reached(seen):
    assert (True, True) in seen.cosine


def test_streaming_is_reached(seen):
    assert any(name.startswith("gpu-lane") for name in seen.threads)


def test_the_threaded_upload_is_reached(seen):
    assert "staging" in seen.threads


def test_every_graph_is_launched_again(seen):
    assert min(seen.graphs.values()) > 1
