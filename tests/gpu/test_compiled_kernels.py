"""Every shipped variant, compiled for each family of GPUs and launched against its real signature."""

import re
import subprocess

import pytest
import triton

from kmeansd_kernels.backends.gpu import selfcheck
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from tests.gpu.strict_cupy import StrictCupy

TENSOR_CORE_INSTRUCTION = {80: "mma.sync", 89: "mma.sync", 90: "wgmma.mma_async"}


@pytest.fixture(scope="module", params=TENSOR_CORE_INSTRUCTION, ids="sm_{}".format)
def backend(request):
    """After the start-up check's launches. The emulator refuses any that wants more shared memory than the GPU has."""
    backend = GpuBackend(StrictCupy(request.param, dry=True))
    for case in selfcheck.CASES:
        list(selfcheck.collect_results(backend.load, case))
    for case in selfcheck.NEARBY_CASES:
        list(selfcheck.collect_nearby_results(backend.load, case))
    for case in selfcheck.NEIGHBOUR_CASES:
        list(selfcheck.collect_neighbour_results(backend.load, case))
    return backend


def test_the_filter_for_many_columns_is_pipelined_on_tensor_cores(backend):
    device = backend.gpu.xp
    filters = [each for each in device.kernels if each.name in ("find_top_two", "build_shortlists")]
    assert len(filters) == 6
    for kernel in filters:
        assert TENSOR_CORE_INSTRUCTION[device.capability] in kernel.compiled.asm["ptx"]
        assert "cp.async" in kernel.compiled.asm["ptx"]


def test_candidates_are_scored_on_tensor_cores(backend):
    device = backend.gpu.xp
    scoring = [each.compiled.asm["ptx"] for each in device.kernels if each.name == "choose_candidates"]
    assert len(scoring) == 3
    assert all(re.search(rf"{TENSOR_CORE_INSTRUCTION[device.capability]}\S*tf32", ptx) for ptx in scoring)


def test_no_kernel_spills_registers(backend, tmp_path):
    spilling = []
    for kernel in backend.gpu.xp.kernels:
        (tmp_path / "kernel.cubin").write_bytes(kernel.compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", tmp_path / "kernel.cubin"]
        if re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1] != "0":
            spilling.append((kernel.name, kernel.compiled.src.constants))
    assert not spilling


def test_float64_is_fused_only_where_the_host_fuses_it(backend):
    fusing = {each.name for each in backend.gpu.xp.kernels if "fma.rn.f64" in each.compiled.asm["ptx"]}
    assert fusing == {"scan_centers", "sum_candidate_costs"}


def test_no_job_compiles_anything_after_the_start_up_check(backend):
    kernels = backend.gpu.xp.kernels
    at_start = len(kernels)
    for n_features in [1, 3, 4, 5, 8, 9, 32, 33, 128, 129]:
        for dtype in ["uint8", "float32", "int64"]:
            for metric in ["manhattan", "euclidean"]:
                list(selfcheck.collect_results(backend.load, selfcheck.Case(n_features, dtype, 3, metric=metric)))
            list(selfcheck.collect_nearby_results(backend.load, selfcheck.Case(n_features, dtype, 5)))
            list(selfcheck.collect_neighbour_results(backend.load, selfcheck.Case(n_features, dtype, 20)))
    assert [each.name for each in kernels[at_start:]] == []
