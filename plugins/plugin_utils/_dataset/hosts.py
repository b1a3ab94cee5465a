"""The hosts of one staging task: calls to them, and the result that each ends up with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict, TypeVar

from ...module_utils._common.findings import (
    Finding,
    FindingDict,
    as_dicts,
    errors,
    failure,
    from_dicts,
)
from ...module_utils._common.module import Request, request
from ...module_utils._dataset import node
from ...module_utils._dataset.protocol import Inspection, InspectReply, NodeReply, Version
from .._common.fleet import Answer, Fleet, answer_of, ask, findings_of
from .results import DatasetStageResult, Diff, HostResult

_MODULE = "gpufleet.ops._dataset_node"

Reply = TypeVar("Reply", bound=NodeReply)


class CopyOptions(TypedDict):
    """Those of ansible.builtin.copy that we use."""

    src: str
    dest: str
    mode: str


class Hosts:
    """A host is done once it has a result. One that fails a call gets its result at once."""

    def __init__(self, fleet: Fleet, dest: str) -> None:
        self.fleet = fleet
        self.dest = dest
        self.results: dict[str, DatasetStageResult] = {}
        self.inspections: dict[str, Inspection] = {}  # what each had before, if it could say
        self.lacking: set[str] = set()  # those that failed, and are known not to have the dataset

    def call(
        self, requests: Mapping[str, Request[Reply]], timeout: int = 0
    ) -> dict[str, Answer[Reply]]:
        """Every host's answer. What a failure means is left to the caller."""
        if not requests:
            return {}
        return ask(self.fleet, _MODULE, requests, timeout=timeout)

    def replies(self, answers: Mapping[str, Answer[Reply]]) -> dict[str, Reply]:
        """Leaves out the hosts that failed, and those that are busy with another run.

        The first get their result. The second get none yet, and so are tried again.
        """
        replies = {}
        for host, answer in answers.items():
            if answer.failed or answer.reply is None:
                self.fail(host, answer.findings)
            elif not answer.reply.get("busy"):
                replies[host] = answer.reply
        return replies

    def copy(self, options: Mapping[str, CopyOptions]) -> None:
        """Copies a file from the controller to each of these hosts."""
        if not options:
            return
        for host, result in self.fleet.run_module("ansible.builtin.copy", options).items():
            findings = findings_of(host, result)
            if errors(findings):
                self.fail(host, findings)

    def new_result(self, *, changed: bool = False) -> DatasetStageResult:
        return DatasetStageResult(dest=self.dest, changed=changed, findings=[])

    def staged_result(self, host: str, version: Version) -> DatasetStageResult:
        """For a host that has this version, and has fetched nothing."""
        result = self.new_result()
        result["findings"] = on_host(host, version.get("warnings", []))
        result["digest"] = version["digest"]
        result["files"] = version["files"]
        result["bytes"] = version["bytes"]
        result["path"] = version["path"]
        result["bytes_from_origin"] = 0
        result["bytes_from_peers"] = 0
        return result

    def set_result(self, host: str, result: DatasetStageResult) -> None:
        """The first stands: a host that only served has its dataset, whatever befell it since."""
        self.results.setdefault(host, result)

    def fail(self, host: str, findings: list[Finding]) -> None:
        result = self.new_result()
        mark_failed(result, [finding.on(host) for finding in findings])
        self.set_result(host, result)

    def findings_on(self, host: str) -> list[Finding]:
        if host not in self.results:
            return []
        return from_dicts(self.results[host]["findings"])

    def diff(self, inspection: Inspection, after: Mapping[str, str | int | None]) -> Diff:
        held = inspection["held"]
        before: dict[str, str | int] = {}
        if held:
            before = figures(held)
            before["damaged"] = len(held["damaged"])
        return Diff(before_header=self.dest, before=before, after_header=self.dest, after=after)


def inspect_several(
    fleet: Fleet, requests: Mapping[str, list[Request[InspectReply]]]
) -> dict[str, list[Answer[InspectReply]]]:
    """In one call to each host. If that fails, each of its requests has that answer."""
    calls = {}
    for host, of_host in requests.items():
        options = [inspect.as_options() for inspect in of_host]
        calls[host] = request(node.inspect_each, requests=options)
    answers: dict[str, list[Answer[InspectReply]]] = {}
    for host, answer in ask(fleet, _MODULE, calls).items():
        if answer.reply is None:
            answers[host] = [Answer(None, answer.findings)] * len(requests[host])
        else:
            answers[host] = [answer_of(host, result) for result in answer.reply["results"]]
    return answers


def on_host(host: str, findings: list[FindingDict]) -> list[FindingDict]:
    return as_dicts(finding.on(host) for finding in from_dicts(findings))


def mark_failed(result: DatasetStageResult | HostResult, findings: list[Finding]) -> None:
    failed = failure(findings)
    result["failed"] = True
    result["msg"] = failed["msg"]
    result["findings"] = failed["findings"]


def figures(version: Version) -> dict[str, str | int]:
    """What a diff shows of a version."""
    return {"digest": version["digest"], "files": version["files"], "bytes": version["bytes"]}
