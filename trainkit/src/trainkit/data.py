"""A data loader for distributed training that resumes in the middle of an epoch."""

from __future__ import annotations

import atexit
import os
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.utils import data

from trainkit._machine import cpus

_MOST_WORKERS = 4


class _PlannedBatch(NamedTuple):
    seed: int  # for its random augmentation
    samples: list[int]  # indices into the dataset


class Loader:
    """This rank's batches of a dataset that has a length and is indexed.

    Give it to a Checkpointer with the model. Iterating gives the rest of the current epoch.
    Random augmentation is seeded for each batch, so it is the same after a resume and with any
    number of workers.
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
        self._rank = 0
        ranks = 1
        if dist.is_available() and dist.is_initialized():
            self._rank = dist.get_rank()
            ranks = dist.get_world_size()
        self._order = data.DistributedSampler(dataset, ranks, self._rank, shuffle, seed, drop_last)
        self._batch_size = batch_size
        self._drop_last = drop_last
        self._seed = seed
        # A position in the data means nothing if any of these differs.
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
        self._plan: list[_PlannedBatch] = []  # the rest of the epoch, refilled in place
        self._ends_at_exit = False
        if workers is None:
            workers = workers_for_this_rank()
        self.workers: int = workers
        self._loader = data.DataLoader(
            _Batches(dataset, collate_fn),
            batch_size=None,
            sampler=self._plan,
            collate_fn=_unchanged,
            num_workers=self.workers,
            prefetch_factor=prefetch if self.workers else None,
            persistent_workers=self.workers > 0,
            pin_memory=torch.cuda.is_available(),
            # Without its own, starting the workers would draw from the model's generator.
            generator=torch.Generator(),
        )

    def __len__(self) -> int:
        batches, rest = divmod(len(self._order), self._batch_size)
        if rest > 0 and not self._drop_last:
            batches += 1
        return int(batches)

    def __iter__(self) -> Iterator[Any]:
        self._plan[:] = self._plan_epoch()[self._position :]
        fetching = iter(self._loader)
        if self.workers and not self._ends_at_exit:
            self._ends_at_exit = True
            atexit.register(_end_workers, weakref.ref(fetching))
        for batch in fetching:
            self._position += 1
            yield batch
        self.epoch += 1
        self._position = 0

    def forever(self) -> Iterator[Any]:
        """The batches of one epoch after another."""
        while True:
            yield from self

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "position": self._position, **self._shape}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Raises ValueError if it was saved with other data, batch size, ranks or seed."""
        for name, value in self._shape.items():
            if state[name] != value:
                saved = f"The loader was saved with {name} {state[name]}"
                raise ValueError(f"{saved}, so it cannot resume with {value}")
        self.epoch = state["epoch"]
        self._position = state["position"]

    def _plan_epoch(self) -> list[_PlannedBatch]:
        self._order.set_epoch(self.epoch)
        samples = list(self._order)
        seeds = random.Random(f"{self._seed} {self.epoch} {self._rank}")
        batches = []
        for number in range(len(self)):
            start = number * self._batch_size
            end = start + self._batch_size
            batches.append(_PlannedBatch(seeds.getrandbits(32), samples[start:end]))
        return batches


def workers_for_this_rank() -> int:
    """Its share of the processors, less one for itself; at least 1 and at most 4."""
    share = cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return int(min(max(share - 1, 1), _MOST_WORKERS))


class _Batches:
    """A dataset whose items are whole batches."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset = dataset
        self._collate = collate

    def __getitem__(self, planned: _PlannedBatch) -> Any:
        if data.get_worker_info():
            return self._fetch(planned)
        with _random_state_preserved():  # this process also trains
            return self._fetch(planned)

    def _fetch(self, planned: _PlannedBatch) -> Any:
        random.seed(planned.seed)
        torch.default_generator.manual_seed(planned.seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(planned.seed)
        if fetch_all := getattr(self._dataset, "__getitems__", None):
            return self._collate(fetch_all(planned.samples))
        return self._collate([self._dataset[index] for index in planned.samples])


@contextmanager
def _random_state_preserved() -> Iterator[None]:
    python_state = random.getstate()
    torch_state = torch.get_rng_state()
    numpy = sys.modules.get("numpy")
    if numpy:
        numpy_state = numpy.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        torch.set_rng_state(torch_state)
        if numpy:
            numpy.random.set_state(numpy_state)


def _end_workers(fetching: weakref.ref[Any]) -> None:
    """With pinned memory, PyTorch 2.11 waits 5 s for each worker of a rank that has crashed.

    That would delay the resume.
    """
    if shut_down := getattr(fetching(), "_shutdown_workers", None):
        shut_down()


def _unchanged(batch: Any) -> Any:
    return batch
