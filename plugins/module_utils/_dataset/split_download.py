"""Downloads a huge archive in ranges, through many nodes at once.

One node stores it, and unpacks it meanwhile. The others pass their ranges on as they arrive.
The archive's checksum proves the whole, so a wrong peer or a changing origin cannot go unnoticed.
"""

from __future__ import annotations

import shutil
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .._common.findings import FleetError
from . import disk
from .archive import UnpackedEarly
from .checksums import Checksum, Writer
from .download import RangesIgnoredError, range_reader
from .early_unpacking import unpack_early
from .meter import Meter
from .partial_file import Range
from .peer_client import Peers
from .peer_protocol import RelayRequest
from .protocol import Swarm
from .shares import ranges_of
from .spec import Spec
from .split_file import SplitFile, name_for, remove_others
from .spool import Spool
from .store import Store

_STREAMS_A_NODE = 2  # so that a node's link is busy between two ranges
_MOST_HELPERS = 31


def relay(spec: Spec, meter: Meter, request: RelayRequest, peer: Writer) -> None:
    """A helper's part. If it fails, the peer gets too few bytes, and goes on without it."""
    url = spec["urls"][request["url_number"]]
    part = Range(request["start"], request["end"])
    with suppress(RangesIgnoredError, FleetError):
        meter.copy("origin", range_reader(url, part, spec["stall_timeout"]), peer)


class SplitDownload:
    """The part of the node that unpacks."""

    def __init__(
        self, spec: Spec, swarm: Swarm, store: Store, meter: Meter, peers: Peers, spool: Spool
    ) -> None:
        self._spec = spec
        self._meter = meter
        self._peers = peers
        self._spool = spool
        self._folder = store.incoming / "download-ranges"
        self._helpers = []
        if not swarm["holders"]:  # else those have failed, and every node is on its own
            others = [host for host in swarm["receivers"] if host != swarm["me"]]
            self._helpers = others[:_MOST_HELPERS]

    def is_of_use(self) -> bool:
        """A node without helpers downloads in one stream, unless it has ranges to resume."""
        return bool(self._helpers) or self._folder.exists()

    def fetch(
        self, url: str, size: int, target: Path, require_room: disk.RequireRoom
    ) -> UnpackedEarly | None:
        """Makes `target` the archive, with its checksum, and returns what is unpacked already.

        None if ranges are of no use. Raises FleetError if the origin fails. The ranges then stay,
        for a mirror or the next run.
        """
        assert self._spec["checksum"]
        checksum = Checksum.parse(self._spec["checksum"])
        name = name_for(str(checksum), size)
        remove_others(self._folder, [name])
        file = SplitFile(self._folder / name, size, (checksum.algorithm,))
        early = None
        try:
            with ThreadPoolExecutor(1) as thread, file.partial, suppress(RangesIgnoredError):
                require_room([file.bytes_missing])
                unpacking = thread.submit(unpack_early, file.partial, self._spool)
                self._fetch_missing(url, file)
                if file.partial.hashes() == {checksum.algorithm: checksum.value}:
                    early = unpacking.result()
                    file.place.replace(target)
        finally:
            if early is None:
                self._spool.discard()
        file.discard()
        shutil.rmtree(self._folder)
        return early

    def _fetch_missing(self, url: str, file: SplitFile) -> None:
        self._meter.expected = self._meter.total + file.bytes_missing
        self._fetch_together(url, file)
        for part in ranges_of(file.size):
            if not file.holds(part):
                self._from_origin(url, part, file)

    def _fetch_together(self, url: str, file: SplitFile) -> None:
        """Each stream takes the next range that is left, until one fails it."""
        url_number = self._spec["urls"].index(url)
        left = deque(part for part in ranges_of(file.size) if not file.holds(part))

        def stream(helper: str | None) -> None:
            while True:
                try:
                    part = left.popleft()
                except IndexError:
                    return
                if helper:
                    self._peers.fetch_relayed(helper, url_number, part, file)
                else:
                    with suppress(FleetError):  # the origin may take only so many at once
                        self._from_origin(url, part, file)
                if not file.holds(part):
                    left.appendleft(part)
                    return

        streams = [None, *self._helpers] * _STREAMS_A_NODE
        with ThreadPoolExecutor(len(streams)) as threads:
            list(threads.map(stream, streams))  # `list` raises their errors

    def _from_origin(self, url: str, part: Range, file: SplitFile) -> None:
        read = range_reader(url, part, self._spec["stall_timeout"])
        file.receive(part, read, self._meter, "origin")
