"""Checks that this machine can run what was asked for, and tunes its memory allocator."""

import ctypes
import platform

import torch

from sparring.errors import UsageError
from sparring.training import processes

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)  # A thread's own arena would give its memory back.
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def _check_device(device: str) -> None:
    if device != "cuda":
        return
    if not torch.cuda.is_available():
        raise UsageError("the gpu preset needs a CUDA GPU, and none was found: use --preset cpu")
    if (gpus := torch.cuda.device_count()) > 1 and processes.count() == 1:
        raise UsageError(
            f"{gpus} GPUs are visible, and one process can train on only one: set "
            "CUDA_VISIBLE_DEVICES=0, or use them all with `accelerate launch -m sparring.cli`"
        )


def check_machine(device: str, batch: int, batch_name: str) -> None:
    """Raises UsageError unless the device is there, and the processes can share a batch."""
    _check_device(device)
    if batch % processes.count():
        raise UsageError(
            f"{batch_name} is {batch}, which {processes.count()} processes cannot share"
        )
