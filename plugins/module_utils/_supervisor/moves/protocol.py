"""What is sent between processes to bring trainkit's save from one host to another.

A *folder* is one that trainkit saves in. Its path is relative if it is within the working folder.
"""

from __future__ import annotations

from typing import Protocol, TypedDict

from ..checkpoints.protocol import Endpoint, Part


class Shard(TypedDict):
    """One rank's share of one step."""

    step_folder: str
    name: str  # of its files, less the suffix
    record: str  # the content of the .json, which has the checksum of the .pt
    sizes: dict[str, int]  # by path within the folder; the record comes first


class Offer(TypedDict):
    endpoint: Endpoint
    files: Part


class CarryCalls(Protocol):
    """Each call can be repeated safely, and only `receive` and `discard_stale` write."""

    def leases(self) -> dict[str, str]:
        """By folder, the name of the lease that a rank of this host holds there now."""

    def shards(self, *, folder: str, whole_step: int | None) -> list[Shard]:
        """The run's, from the step that is known to be whole on. All, if that one is not here."""

    def needs_copy(self, *, folder: str, lease: str, size: int) -> bool:
        """False if this host sees the lease. Else it raises unless there is room for `size`."""

    def lacking(self, *, folder: str, shards: list[Shard]) -> list[Shard]:
        """Raises if there is no room for them, or another run's files are in the way."""

    def offer(self, *, folder: str, shards: list[Shard], address: str | None, secret: str) -> Offer:
        """Serves them until the connection ends."""

    def receive(self, *, folder: str, shards: list[Shard], offer: Offer, secret: str) -> None:
        """On return, they are checked and on the disk."""

    def discard_stale(self, *, folder: str, shards: list[Shard]) -> None:
        """Sets aside what the run once saved here, and trainkit could prefer to `shards`."""
