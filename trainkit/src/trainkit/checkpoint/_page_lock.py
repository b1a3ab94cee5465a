"""Page-locked memory. A GPU writes to it several times as fast, with no copy in between."""

from __future__ import annotations

import mmap
import os
import weakref
from contextlib import suppress

import torch

from trainkit.checkpoint._records import warn

_PORTABLE = 1  # cudaHostRegisterPortable: for every GPU of this process


class PageLock:
    """Holds while this object lives.

    It keeps the buffer mapped, or CUDA would take its successor to be locked.
    """

    def __init__(self, buffer: mmap.mmap, device: torch.device) -> None:
        with torch.cuda.device(device):
            runtime = torch.cuda.cudart()
            error = int(runtime.cudaHostRegister(_address(buffer), len(buffer), _PORTABLE))
            if error:
                reason = f"their memory cannot be page-locked (CUDA error {error})"
                warn(f"Copies from the GPU are slower, as {reason}")
                # The next kernel takes the blame, and it must not be the training's.
                with suppress(RuntimeError):
                    torch.ones(1, device=device)
                return
            unlocking = weakref.finalize(self, _unlock, buffer, device, os.getpid())
            unlocking.atexit = False


def _unlock(buffer: mmap.mmap, device: torch.device, owner: int) -> None:
    if os.getpid() == owner:  # a forked loader must not call CUDA
        with torch.cuda.device(device):
            torch.cuda.cudart().cudaHostUnregister(_address(buffer))


def _address(buffer: mmap.mmap) -> int:
    return int(torch.frombuffer(buffer, dtype=torch.uint8).data_ptr())
