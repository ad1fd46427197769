"""Every shipped variant, compiled for each family of cards and launched against its real signature."""

import re
import subprocess

import pytest
import triton

from kmeansd_kernels.backends import selfcheck
from kmeansd_kernels.backends.gpu.backend import GpuBackend
from tests.gpu.strict_cupy import StrictCupy

TENSOR_CORE_INSTRUCTION = {80: "mma.sync", 89: "mma.sync", 90: "wgmma.mma_async"}


@pytest.fixture(scope="module", params=TENSOR_CORE_INSTRUCTION, ids="sm_{}".format)
def backend(request):
    """After the start-up check's launches. The stand-in refuses any that wants more shared memory than the card has."""
    backend = GpuBackend(StrictCupy(request.param, dry=True))
    for case in selfcheck.CASES:
        list(selfcheck.answers(backend.load, case))
    return backend


def test_the_filter_for_many_columns_is_pipelined_on_tensor_cores(backend):
    device = backend.card.xp
    filters = [each for each in device.kernels if each.name in ("find_leaders", "draw_up_shortlists")]
    assert len(filters) == 6
    for kernel in filters:
        assert TENSOR_CORE_INSTRUCTION[device.capability] in kernel.compiled.asm["ptx"]
        assert "cp.async" in kernel.compiled.asm["ptx"]


def test_no_kernel_spills_registers(backend, tmp_path):
    spilling = []
    for kernel in backend.card.xp.kernels:
        (tmp_path / "kernel.cubin").write_bytes(kernel.compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", tmp_path / "kernel.cubin"]
        if re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1] != "0":
            spilling.append((kernel.name, kernel.compiled.src.constants))
    assert not spilling


def test_float64_is_fused_only_where_the_host_fuses_it(backend):
    fusing = {each.name for each in backend.card.xp.kernels if "fma.rn.f64" in each.compiled.asm["ptx"]}
    assert fusing == {"scan_centers", "candidate_costs"}


def test_no_job_compiles_anything_after_the_start_up_check(backend):
    kernels = backend.card.xp.kernels
    at_start = len(kernels)
    for width in [1, 3, 4, 5, 8, 9, 32, 33, 128, 129]:
        for dtype in ["uint8", "float32", "int64"]:
            for norm in [1, 2]:
                list(selfcheck.answers(backend.load, selfcheck.Case(width, dtype, 3, norm=norm)))
    assert [each.name for each in kernels[at_start:]] == []
