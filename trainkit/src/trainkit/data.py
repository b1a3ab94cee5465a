"""A data loader for distributed training that resumes in the middle of an epoch."""

from __future__ import annotations

import atexit
import os
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import data

from trainkit._machine import cpus

_MOST_WORKERS = 4


class Loader:
    """This rank's batches of a dataset that has a length and is indexed. Give it to a Checkpointer with the model.

    Iterating gives the rest of the current epoch. Random augmentation is seeded for each batch, so it is the same
    after a resume and with any number of workers.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool = True,
        workers: int | None = None,
        prefetch: int = 4,
        collate_fn: Callable[[list[Any]], Any] = data.default_collate,
    ) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self._rank: int = dist.get_rank() if joined else 0
        ranks = dist.get_world_size() if joined else 1
        self._order = data.DistributedSampler(dataset, ranks, self._rank, shuffle, seed, drop_last)
        self._batch_size, self._drop_last, self._seed = batch_size, drop_last, seed
        self._shape = {
            "samples": len(dataset),
            "batch_size": batch_size,
            "ranks": ranks,
            "seed": seed,
        }
        if batch_size < 1 or not len(self):
            raise ValueError(
                f"{len(dataset)} samples make no batch of {batch_size} on each of {ranks} ranks"
            )
        self.epoch = 0
        self._position = 0  # batches handed out, whatever the workers have fetched ahead
        self._plan: list[tuple[int, list[int]]] = []
        self._ends_at_exit = False
        self.workers = workers_for_this_rank() if workers is None else workers
        self._loader = data.DataLoader(
            _Batches(dataset, collate_fn),
            batch_size=None,
            sampler=self._plan,
            collate_fn=_unchanged,
            num_workers=self.workers,
            prefetch_factor=prefetch if self.workers else None,
            persistent_workers=self.workers > 0,
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # or starting the workers would draw from the model's generator
        )

    def __len__(self) -> int:
        batches, rest = divmod(len(self._order), self._batch_size)
        return int(batches + (rest > 0 and not self._drop_last))

    def __iter__(self) -> Iterator[Any]:
        self._order.set_epoch(self.epoch)
        samples, size = list(self._order), self._batch_size
        seeds = random.Random(f"{self._seed} {self.epoch} {self._rank}")
        batches = [
            (seeds.getrandbits(32), samples[at * size : (at + 1) * size]) for at in range(len(self))
        ]
        self._plan[:] = batches[self._position :]
        fetching = iter(self._loader)
        if self.workers and not self._ends_at_exit:
            self._ends_at_exit = True
            atexit.register(_end_workers, weakref.ref(fetching))
        for batch in fetching:
            self._position += 1
            yield batch
        self.epoch, self._position = self.epoch + 1, 0

    def forever(self) -> Iterator[Any]:
        while True:
            yield from self

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "position": self._position, **self._shape}

    def load_state_dict(self, state: dict[str, int]) -> None:
        for name, value in self._shape.items():
            if state[name] != value:
                raise ValueError(
                    f"The loader was saved with {name} {state[name]}, so it cannot resume with {value}"
                )
        self.epoch, self._position = state["epoch"], state["position"]


def workers_for_this_rank() -> int:
    """Its share of the processors, less one for itself; at least 1 and at most 4."""
    share = cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return int(min(max(share - 1, 1), _MOST_WORKERS))


class _Batches:
    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset, self._collate = dataset, collate

    def __getitem__(self, planned: tuple[int, list[int]]) -> Any:
        seed, samples = planned
        with nullcontext() if data.get_worker_info() else _generators_put_back():
            random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if numpy := sys.modules.get("numpy"):
                numpy.random.seed(seed)
            fetch_all = getattr(self._dataset, "__getitems__", None)
            return self._collate(
                fetch_all(samples) if fetch_all else [self._dataset[each] for each in samples]
            )


@contextmanager
def _generators_put_back() -> Iterator[None]:
    numpy = sys.modules.get("numpy")
    before = random.getstate(), torch.get_rng_state(), numpy and numpy.random.get_state()
    try:
        yield
    finally:
        random.setstate(before[0])
        torch.set_rng_state(before[1])
        if numpy:
            numpy.random.set_state(before[2])


def _end_workers(fetching: weakref.ref[Any]) -> None:
    """With pinned memory, PyTorch 2.11 waits 5 s for each worker of a rank that has crashed, and so does the resume."""
    if shut_down := getattr(fetching(), "_shutdown_workers", None):
        shut_down()


def _unchanged(batch: Any) -> Any:
    return batch
