"""What a CPU can show of the Triton kernels: their results, and that they compile for GPUs and fit."""

import os
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")
flash = pytest.importorskip("palix.model.flash")

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
"""The most that one program may have, by compute capability."""

EVERY_BUILD = [
    (capability, dtype, width, causal)
    for capability in SHARED_MEMORY
    for dtype in (torch.bfloat16, torch.float32)
    for width in (12, 32, 64, 128, 256)
    for causal in (False, True)
]
QUICK_BUILDS = [(86, torch.bfloat16, 128, False), (90, torch.float32, 12, True)]
BUILDS = EVERY_BUILD if os.environ.get("PALIX_EVERY_KERNEL") else QUICK_BUILDS
"""All of them take minutes to compile."""


def test_interpreted_kernels_match_plain_attention(request):
    # Triton reads the variable as it is imported, so this takes a process of its own.
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--noconftest", "tests/gpu/test_flash.py"],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


@pytest.fixture
def compile_for(monkeypatch):
    """Makes launches compile for a GPU and stop there. Gives the set that gathers the binaries."""

    def pretend(capability):
        target, binaries = triton.backends.compiler.GPUTarget("cuda", capability, 32), set()
        driver = SimpleNamespace(
            get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
        run = triton.JITFunction.run

        def build(kernel, *arguments, warmup, **options):
            binaries.add(run(kernel, *arguments, warmup=True, **options))

        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        monkeypatch.setattr(triton.JITFunction, "run", build)
        for kernel in (flash._output_kernel, flash._query_gradient_kernel, flash._key_value_gradient_kernel):
            monkeypatch.setattr(kernel, "device_caches", defaultdict(kernel.create_binder))
        return binaries

    return pretend


def both_passes(length, dtype, width, causal, learn_bias=True):
    qkv = torch.zeros(length, 3, 2, width, dtype=dtype, requires_grad=True)
    bias = torch.zeros(2, 2 * length - 1, requires_grad=learn_bias)
    bounds = torch.tensor([0, length], dtype=torch.int32)
    flash.attend(qkv, bounds, length, bias, causal=causal, reach=128).sum().backward()


@pytest.mark.parametrize(("capability", "dtype", "width", "causal"), BUILDS, ids=str)
def test_kernels_compile_once_and_fit(compile_for, capability, dtype, width, causal):
    binaries = compile_for(capability)
    for length in (1, 2, 16, 17, 300):
        both_passes(length, dtype, width, causal)
    assert len(binaries) == 3
    both_passes(5, dtype, width, causal, learn_bias=False)
    assert sum("tt.atomic_rmw" in binary.asm["ttir"] for binary in binaries) == 1 and len(binaries) == 4
    for binary in binaries:
        assert binary.metadata.shared <= SHARED_MEMORY[capability]
        assert ".tf32" not in binary.asm["ptx"]
        assert ("mma" in binary.asm["ttgir"]) == (dtype == torch.bfloat16)


@pytest.mark.parametrize(("width", "offsets", "message"), [(257, 7, "256 wide"), (8, 9, r"must be \(2, 7\)")])
def test_shapes_that_the_kernels_would_misread_are_refused(width, offsets, message):
    qkv, bounds = torch.zeros(4, 3, 2, width), torch.tensor([0, 4], dtype=torch.int32)
    with pytest.raises(ValueError, match=message):
        flash.attend(qkv, bounds, 4, torch.zeros(2, offsets), causal=False, reach=128)


def test_a_cpu_is_not_supported():
    assert not flash.supports(torch.device("cpu"))
