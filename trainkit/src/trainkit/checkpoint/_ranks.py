"""How the ranks agree. Only numbers, JSON and bytes pass between them, never pickles.

The collectives are those of the training group, whose watchdog ends a rank that waits in one for
long. So no rank enters one while another may be at work for more than a moment.
"""

from __future__ import annotations

import json
import os
import secrets
import socket
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from trainkit.checkpoint._background import Result, ends_soon, in_background
from trainkit.checkpoint._records import AnotherRankFailed

Value = TypeVar("Value")

_CHUNK = 16 << 20
_MEETING_SECONDS = 3600.0  # after which the group's own timeout takes over
_MEETING_SECONDS_AFTER_FAILURE = 60.0  # the others may be in a collective that now never ends
_POLL_SECONDS = 0.02


class Transfer(NamedTuple):
    sender: int
    receiver: int


class _Greeting(NamedTuple):
    host: str
    on_node: int  # how many ranks its node has
    random: int  # rank 0's names the attempt


class Ranks:
    def __init__(self) -> None:
        self.me = 0
        self.count = 1
        self._device = "cpu"
        if dist.is_available() and dist.is_initialized():
            self.me = dist.get_rank()
            self.count = dist.get_world_size()
            if "gloo" not in dist.get_backend():
                self._device = "cuda"
        self.on_node = int(os.environ.get("LOCAL_WORLD_SIZE", self.count))
        self._meetings = 0
        mine = _Greeting(socket.gethostname(), self.on_node, secrets.randbits(48))
        greetings = self.gather_tuples(mine, _Greeting._make)
        self.hosts = [each.host for each in greetings]
        self.most_on_a_node = max(each.on_node for each in greetings)
        self.attempt = greetings[0].random

    def any(self, flags: list[bool]) -> list[bool]:
        """For each flag, whether any rank raised it."""
        if self.count == 1:
            return flags
        votes = torch.tensor(flags, dtype=torch.int32, device=self._device)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        return [bool(vote) for vote in votes.tolist()]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's `value`, which must come out of JSON as it went in."""
        return self._gather_json(value)

    def gather_tuples(self, value: Value, from_json: Callable[[list[Any]], Value]) -> list[Value]:
        """As `gather`, for a NamedTuple, which JSON turns into a list."""
        return [from_json(fields) for fields in self._gather_json(value)]

    def _gather_json(self, value: object) -> list[Any]:
        text = json.dumps(value).encode()
        if self.count == 1:
            return [json.loads(text)]
        longest = torch.tensor([len(text)], device=self._device)
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        mine = self._tensor(text.ljust(int(longest)))
        everyones = [torch.empty_like(mine) for _rank in range(self.count)]
        dist.all_gather(everyones, mine)
        return [json.loads(_bytes(each)) for each in everyones]

    def wait_for(self, future: Future[Result] | None) -> None:
        """Returns when every rank's has ended, however long that takes. A dead rank is noticed."""
        is_busy = True
        while is_busy:
            (is_busy,) = self.any([not ends_soon(future)])

    def each(self, task: str, work: Callable[[], Result]) -> Result:
        """Does `work`, which may be slow but must use no collective, and waits for all ranks.

        A rank on which it fails raises that error, and the others raise AnotherRankFailed.
        """
        if self.count == 1:
            return work()
        future = in_background(lambda: self._logged(work))
        self.wait_for(future)
        self._share(task, future.exception())
        return future.result()

    def each_in_this_thread(self, task: str, work: Callable[[], None]) -> None:
        """As `each`, for the user's code, which may need this thread's GPU and collectives."""
        if self.count == 1:
            work()
            return
        try:
            self._logged(work)
        except Exception as error:
            if self._meet(_MEETING_SECONDS_AFTER_FAILURE):
                self._share(task, error)
            raise
        self._meet(_MEETING_SECONDS)
        self._share(task, None)

    def raise_together(self, task: str, error: Exception | None) -> None:
        """Raises `error` on the ranks that have one, and then AnotherRankFailed on the rest."""
        if error and self.count > 1:
            _log(error)
        self._share(task, error)

    def transfer(self, transfers: list[Transfer], content: memoryview) -> bytearray:
        """Sends `content`, or returns what was received. A rank is in one transfer at most."""
        sizes = self.gather(len(content))
        received = bytearray()
        for start in range(0, max(sizes), _CHUNK):
            for sender, receiver in transfers:
                size = min(sizes[sender] - start, _CHUNK)
                if size <= 0:
                    continue
                if self.me == sender == receiver:
                    received += content[start : start + size]
                elif self.me == sender:
                    dist.send(self._tensor(content[start : start + size]), receiver)
                elif self.me == receiver:
                    chunk = torch.empty(size, dtype=torch.uint8, device=self._device)
                    dist.recv(chunk, sender)
                    received += _bytes(chunk)
            self.any([False])  # so that the idle ranks wait for one chunk at a time
        return received

    def _logged(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except Exception as error:
            _log(error)
            raise

    def _share(self, task: str, error: BaseException | None) -> None:
        failed = self.gather(error is not None)
        if error is not None:
            raise error
        if True in failed:
            rank = failed.index(True)
            culprit = f"Rank {rank} on {self.hosts[rank]}"
            raise AnotherRankFailed(f"{culprit} could not {task}; its log says why")

    def _meet(self, seconds: float) -> bool:
        """Whether all ranks came in that time. They wait at the rendezvous store."""
        store = dist.distributed_c10d._get_default_store()
        self._meetings += 1
        counter = f"trainkit/{self.attempt}/meeting/{self._meetings}"
        deadline = time.monotonic() + seconds
        arrived = store.add(counter, 1)
        while arrived < self.count and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            arrived = store.add(counter, 0)
        return bool(arrived >= self.count)

    def _tensor(self, content: bytes | memoryview) -> torch.Tensor:
        return torch.frombuffer(bytearray(content), dtype=torch.uint8).to(self._device)


def _log(error: Exception) -> None:
    """Before the others hear of it: once one of them exits, this rank may be killed unheard."""
    sys.stderr.write("".join(traceback.format_exception_only(type(error), error)))
    sys.stderr.flush()


def _bytes(tensor: torch.Tensor) -> bytearray:
    content = bytearray(tensor.numel())
    torch.frombuffer(content, dtype=torch.uint8).copy_(tensor)
    return content
