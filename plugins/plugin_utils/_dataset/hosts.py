"""The hosts of one staging task: calls to them, and the result that each ends up with."""

from __future__ import annotations

from ...module_utils._common.findings import Finding, Json, failure
from .._common.fleet import Fleet, findings_of

_MODULE = "gpufleet.ops._dataset_node"


class Hosts:
    def __init__(self, fleet: Fleet, dest: str) -> None:
        self.fleet, self.dest = fleet, dest
        self.results: dict[str, Json] = {}
        self.lacking: set[str] = set()  # those that failed, and are known not to have the dataset

    def call(self, requests: dict[str, Json], timeout: int = 0) -> dict[str, Json]:
        return self.fleet.run_module(_MODULE, requests, timeout=timeout)

    def ask(self, requests: dict[str, Json]) -> dict[str, Json]:
        """The answers. A host that fails has its result, and one that is busy with another run has none yet."""
        return {
            host: answer
            for host, answer in self._sift(self.call(requests)).items()
            if not answer.get("busy")
        }

    def copy(self, arguments: dict[str, Json]) -> None:
        self._sift(self.fleet.run_module("ansible.builtin.copy", arguments))

    def settle(self, host: str, **result: object) -> None:
        """The first result stands: a host that only served has its dataset, whatever became of it since."""
        self.results.setdefault(
            host, {"dest": self.dest, "changed": False, "findings": [], **result}
        )

    def settle_holding(self, host: str, held: Json, **result: object) -> None:
        untouched = {"path": held["path"], "bytes_from_origin": 0, "bytes_from_peers": 0}
        self.settle(host, **{**figures(held), **untouched, **result})

    def fail(self, host: str, findings: list[Finding]) -> None:
        self.settle(host, **failure([finding.on(host) for finding in findings]))

    def diff(self, found: Json, after: Json) -> Json:
        held = found["held"]
        before = {**figures(held), "damaged": len(held["damaged"])} if held else {}
        return {
            "before_header": self.dest,
            "before": before,
            "after_header": self.dest,
            "after": after,
        }

    def _sift(self, answers: dict[str, Json]) -> dict[str, Json]:
        bad = {
            host
            for host, answer in answers.items()
            if answer.get("failed") or answer.get("unreachable")
        }
        for host in bad:
            self.fail(host, findings_of(host, answers[host]))
            if answers[host].get("lacks_dataset"):
                self.lacking.add(host)
        return {host: answer for host, answer in answers.items() if host not in bad}


def figures(held: Json) -> Json:
    return {key: held[key] for key in ("digest", "files", "bytes")}
