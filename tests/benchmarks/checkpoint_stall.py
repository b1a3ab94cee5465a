"""Prints for how long each way of saving 1 GiB holds up the caller.

It saves from a GPU if this PyTorch has one.
"""

import json
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
import torch.distributed.checkpoint as dcp

from trainkit.checkpoint import Checkpointer

_WARM_UP = 2
_ROUNDS = 7


def stall(save: Callable[[int], object], settle: Callable[[], object]) -> float:
    seconds = []
    for step in range(1, _WARM_UP + _ROUNDS + 1):
        began = time.perf_counter()
        save(step)
        seconds.append(time.perf_counter() - began)
        settle()
        os.sync()
    return median(seconds[_WARM_UP:])


def main(folder: Path, width: int) -> None:
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        layers = [torch.nn.Linear(width, width, bias=False) for _ in range(2**28 // width**2)]
        model = torch.nn.Sequential(*layers)
    checkpoints = Checkpointer({"model": model}, folder / "ours", every=1, keep=1)
    seconds = {"ours": stall(checkpoints.step, checkpoints.wait)}
    checkpoints.close()
    begun = []
    seconds["async_save"] = stall(
        lambda _: begun.append(dcp.async_save(model.state_dict(), checkpoint_id=folder / "dcp")),
        lambda: begun.pop().result(),
    )
    plain = folder / "plain.pt"
    seconds["torch.save"] = stall(lambda _: torch.save(model.state_dict(), plain), plain.unlink)
    print(json.dumps(seconds))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # async_save's, about running in one process
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]))
