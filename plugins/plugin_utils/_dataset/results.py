"""What dataset_stage returns for a host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypedDict

from ...module_utils._common.findings import FindingDict


class Diff(TypedDict, total=False):
    """What `--diff` prints. It is empty if nothing changed."""

    before_header: str
    before: Mapping[str, str | int | None]
    after_header: str
    after: Mapping[str, str | int | None]


class _EveryResult(TypedDict):
    dest: str
    changed: bool
    findings: list[FindingDict]


class DatasetStageResult(_EveryResult, total=False):
    # These six are there if the host has the dataset.
    path: str  # the version that `dest` links to
    digest: str  # sha256:HEX, of the whole tree
    files: int
    bytes: int
    bytes_from_origin: int  # fetched by this run
    bytes_from_peers: int

    diff: Diff
    failed: bool
    msg: str  # why it failed, or in check mode that another run is busy with the host


class _EveryHostResult(TypedDict):
    changed: bool
    datasets: list[DatasetStageResult]  # those that did not fail
    diff: list[Diff]
    findings: list[FindingDict]


class HostResult(_EveryHostResult, total=False):
    """Of all a host's datasets."""

    failed: bool
    msg: str


def latest_of_each(results: Iterable[DatasetStageResult]) -> list[DatasetStageResult]:
    """One result for each `dest`, with the latest at the end."""
    by_dest: dict[str, DatasetStageResult] = {}
    for result in results:
        by_dest.pop(result["dest"], None)
        by_dest[result["dest"]] = result
    return list(by_dest.values())
