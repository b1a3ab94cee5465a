"""Page-locked memory, which a GPU writes to several times as fast, as the driver needs no copy in between."""

from __future__ import annotations

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import torch

from trainkit.checkpoint._records import warn

_PORTABLE = 1  # cudaHostRegisterPortable: for every GPU of this process


class PageLock:
    """Holds while this object lives. It keeps the buffer mapped, or CUDA would take its successor to be locked."""

    def __init__(self, buffer: mmap.mmap, device: Any) -> None:
        with torch.cuda.device(device):
            if error := int(
                torch.cuda.cudart().cudaHostRegister(_address(buffer), len(buffer), _PORTABLE)
            ):
                warn(
                    f"Copies from the GPU are slower, as their memory cannot be page-locked (CUDA error {error})"
                )
                with suppress(
                    RuntimeError
                ):  # the next kernel takes the blame, and it must not be the training's
                    torch.ones(1, device=device)
            else:
                weakref.finalize(self, _unlock, buffer, device, os.getpid()).atexit = False


def _unlock(buffer: mmap.mmap, device: Any, owner: int) -> None:
    if os.getpid() == owner:  # a forked loader must not call CUDA
        with torch.cuda.device(device):
            torch.cuda.cudart().cudaHostUnregister(_address(buffer))


def _address(buffer: mmap.mmap) -> int:
    return int(torch.frombuffer(buffer, dtype=torch.uint8).data_ptr())
