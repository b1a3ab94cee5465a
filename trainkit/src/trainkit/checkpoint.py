"""Checkpoints from which all ranks resume at the same step.

Each rank writes `step-N/rank-R.pt`, which `torch.load` reads, and then `rank-R.json` with its checksum.
The folder may be local to each node or shared.
"""

from __future__ import annotations

import hashlib
import io
import json
import logging
import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.distributed as dist

FORMAT = 1

log = logging.getLogger(__name__)


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class CheckpointError(RuntimeError):
    """Checkpoints exist, and resuming from them would be wrong."""


class Checkpointer:
    def __init__(self, state: Mapping[str, Stateful], folder: str | Path, *, every: int = 100, keep: int = 3) -> None:
        self._state, self._folder, self._every, self._keep = state, Path(folder), every, max(keep, 2)
        self._rank = dist.get_rank() if dist.is_initialized() else 0
        self._ranks = dist.get_world_size() if dist.is_initialized() else 1
        # Two attempts can each leave part of the same step. This tells their files apart.
        self._attempt = self._gather(secrets.randbits(62))[0]

    def restore(self) -> int:
        """Load the newest checkpoint that is whole on every rank. Returns its step, or 0 if there is none."""
        steps = self._steps()
        most = max(self._gather(len(steps)))
        step = min(self._gather(max(steps, default=0)))
        while step:
            attempt, content = self._read(step)
            attempts = set(self._gather(attempt))
            if content and len(attempts) == 1:
                saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
                for name, part in self._state.items():
                    part.load_state_dict(saved["state"][name])
                return step
            step = min(self._gather(max((each for each in steps if each < step), default=0)))
        if most > 1:  # one is a first save that a crash cut short
            raise CheckpointError(f"No checkpoint in {self._folder} is whole on all {self._ranks} ranks")
        return 0

    def step(self, step: int) -> None:
        """Call on every rank after each step, counted from 1 across epochs. Saves when it is time."""
        if step % self._every == 0:
            self.save(step)

    def save(self, step: int) -> None:
        buffer = io.BytesIO()
        torch.save({"step": step, "state": {name: part.state_dict() for name, part in self._state.items()}}, buffer)
        record = {
            "format": FORMAT,
            "ranks": self._ranks,
            "attempt": self._attempt,
            "sha256": hashlib.sha256(buffer.getbuffer()).hexdigest(),
        }
        _write_atomically(self._path(step, "pt"), buffer.getvalue())
        _write_atomically(self._path(step, "json"), json.dumps(record).encode())
        self._gather(step)  # older ones may go only when every rank has this one
        for old in [each for each in self._steps() if each <= step][: -self._keep]:
            self._path(old, "json").unlink()
            self._path(old, "pt").unlink(missing_ok=True)
            with suppress(OSError):  # other ranks' files are still in it
                self._path(old, "pt").parent.rmdir()

    def _path(self, step: int, suffix: str) -> Path:
        return self._folder / f"step-{step:09d}" / f"rank-{self._rank:05d}.{suffix}"

    def _steps(self) -> list[int]:
        return sorted(
            int(path.parent.name[5:]) for path in self._folder.glob(f"step-[0-9]*/rank-{self._rank:05d}.json")
        )

    def _read(self, step: int) -> tuple[int, bytes | None]:
        """The attempt that wrote this rank's file and its content, or -1 and None if it is missing or corrupt."""
        try:
            record = json.loads(self._path(step, "json").read_bytes())
            content = self._path(step, "pt").read_bytes()
            if record["format"] > FORMAT:
                raise CheckpointError(f"A later trainkit wrote {self._path(step, 'pt')}")
            if record["ranks"] != self._ranks:
                raise CheckpointError(f"{self._folder} was written by {record['ranks']} ranks, not {self._ranks}")
            if hashlib.sha256(content).hexdigest() != record["sha256"]:
                raise ValueError("its checksum is wrong")
        except (OSError, ValueError, KeyError) as error:
            log.warning("Skipping the checkpoint %s: %s", self._path(step, "pt"), error)
            return -1, None
        return record["attempt"], content

    def _gather(self, value: int) -> list[int]:
        if self._ranks == 1:
            return [value]
        device = "cuda" if dist.get_backend() == "nccl" else "cpu"
        values = [torch.zeros(1, dtype=torch.int64, device=device) for _ in range(self._ranks)]
        dist.all_gather(values, torch.tensor([value], device=device))
        return [int(each) for each in values]


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with open(partial, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
