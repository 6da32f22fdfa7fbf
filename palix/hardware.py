"""What this machine can do."""

import ctypes
import os
import platform

import torch


def has_bfloat16(device: str) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def is_first_process() -> bool:
    """Known from the launcher's variables, before the processes have met."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    return all(os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def share_cores(processes: int) -> None:
    """Processes on one machine slow each other badly if each runs a thread on every core."""
    if processes > 1 and "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // processes))
        torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks. It would otherwise map each tensor afresh and fault in every page of it,
    which is over a quarter of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mapped_blocks = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(most_mapped_blocks, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
