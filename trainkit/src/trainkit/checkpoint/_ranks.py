"""How the ranks agree. Only numbers, JSON and bytes pass between them, never pickles."""

from __future__ import annotations

import json
import os
from typing import Any

import torch
import torch.distributed as dist

_CHUNK = 64 << 20


class Ranks:
    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self.me: int = dist.get_rank() if joined else 0
        self.count: int = dist.get_world_size() if joined else 1
        self.on_node = int(os.environ.get("LOCAL_WORLD_SIZE", self.count))
        self._device = "cuda" if joined and "gloo" not in dist.get_backend() else "cpu"

    def any(self, flags: list[bool]) -> list[bool]:
        """For each flag, whether any rank raised it."""
        if self.count == 1:
            return flags
        votes = torch.tensor(flags, dtype=torch.int32, device=self._device)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        return [bool(vote) for vote in votes.tolist()]

    def gather(self, value: Any) -> list[Any]:
        text = json.dumps(value).encode()
        if self.count == 1:
            return [json.loads(text)]
        longest = torch.tensor([len(text)], device=self._device)
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        mine = self._tensor(text.ljust(int(longest)))
        everyones = [torch.empty_like(mine) for _rank in range(self.count)]
        dist.all_gather(everyones, mine)
        return [json.loads(_bytes(each)) for each in everyones]

    def send(self, content: memoryview, to: int) -> None:
        dist.send(torch.tensor([len(content)], device=self._device), to)
        for start in range(0, len(content), _CHUNK):
            dist.send(self._tensor(content[start : start + _CHUNK]), to)

    def receive(self, sender: int) -> bytearray:
        size, content = torch.tensor([0], device=self._device), bytearray()
        dist.recv(size, sender)
        while left := int(size) - len(content):
            chunk = torch.empty(min(left, _CHUNK), dtype=torch.uint8, device=self._device)
            dist.recv(chunk, sender)
            content += _bytes(chunk)
        return content

    def _tensor(self, content: bytes | memoryview) -> Any:
        return torch.frombuffer(bytearray(content), dtype=torch.uint8).to(self._device)


def _bytes(tensor: Any) -> bytearray:
    content = bytearray(tensor.numel())
    torch.frombuffer(content, dtype=torch.uint8).copy_(tensor)
    return content
