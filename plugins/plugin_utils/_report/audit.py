"""Gathers the report's evidence, and writes the report."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ...module_utils._capacity import counts
from ...module_utils._capacity.capacity import capacity, read_snapshot
from ...module_utils._common import state
from ...module_utils._common.findings import Finding, FleetError, Json, as_dicts
from ...module_utils._kube.labels import label_nodes
from ...module_utils._supervisor import status
from .._capacity import cost
from .._common.fleet import Fleet
from .._nccl.records import Records
from .._supervisor.run import on_orchestrator
from . import page, terminal
from .content import Evidence, report_of

FORMAT = 1

Result = TypeVar("Result")


def require_sound_prices(options: Json) -> None:
    cost.checked({"num_gpus": 0, "gpu_tdp_watts": 0, **options["cost"]})
    if negative := [
        name for name in ("gpu_hour_price", "checkpoint_seconds") if (options[name] or 0) < 0
    ]:
        raise FleetError(
            "bad_option", f"{negative[0]} is {options[negative[0]]}.", "Give 0 or more."
        )


class Audit:
    def __init__(self, options: Json, fleet: Fleet, *, check_mode: bool) -> None:
        require_sound_prices(options)
        self._options, self._fleet, self._check_mode = options, fleet, check_mode
        self._gaps: list[Finding] = []
        self._labelled: Json = {"changed": False}

    def run(self) -> Json:
        in_cluster, labels = self._tried(self._cluster) or (None, {})
        nccl = {**self._fleet.output_dir("nccl"), **self._fleet.settings("gpufleet_nccl")}
        evidence = Evidence(
            hosts=self._fleet.play_hosts(),
            capacity=in_cluster,
            labels=labels,
            nccl=self._tried(Records(nccl.get("output_dir")).latest_report),
            runs=self._tried(self._runs) or [],
            gaps=self._gaps,
            failed=sorted(self._fleet.failed()),
        )
        report = {
            "generated": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            **report_of(evidence, self._options),
        }
        paths = {} if self._check_mode else self._write(report)
        lines = [
            *terminal.lines(report),
            *(f"{kind.upper()}: {path}" for kind, path in paths.items()),
        ]
        gaps = [
            each for each in report["findings"] if each["code"] in ("unreachable", "module_failed")
        ]
        gaps += [each for each in as_dicts(self._gaps) if each not in gaps]
        return {**self._labelled, **paths, "lines": lines, "gaps": gaps, "findings": []}

    def _tried(self, read: Callable[[], Result]) -> Result | None:
        """One part that cannot be read leaves the others in the report."""
        try:
            return read()
        except FleetError as error:
            if error.finding.code == "bad_option":
                raise
            self._gaps.append(error.finding)
            return None

    def _cluster(self) -> tuple[Json | None, dict[str, dict[str, str]]]:
        api = self._fleet.optional_cluster(self._options)
        if not api:
            return None, {}
        snapshot = read_snapshot(api, self._options)
        found = capacity(api, snapshot, self._options)
        # A playbook that has been stopped, by a refused inventory for one, changes nothing more.
        if self._options["free_count_label"] and self._fleet.batch:
            wanted = counts.free_count_labels(found["nodes"])
            done = label_nodes(
                api,
                wanted,
                "gpu-free-count",
                adopt=self._options["adopt"],
                check_mode=self._check_mode,
            )
            self._labelled = {"changed": bool(done["changed_nodes"]), "diff": done.get("diff", {})}
            self._gaps += done["findings"]
        return found, {node.name: node.labels for node in snapshot.nodes}

    def _runs(self) -> list[Json]:
        result = on_orchestrator(self._fleet, status.all_runs)
        self._gaps += [Finding(**each) for each in result["findings"]]
        return list(result.get("runs", []))

    def _write(self, report: Json) -> dict[str, str]:
        folder = Path(self._options["output_dir"] or state.state_home() / "audit").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        state.save(folder / "report.json", FORMAT, report, mode=0o644)
        state.write_atomically(
            folder / "report.html", page.render(report).encode(errors="replace"), mode=0o644
        )
        return {"html": str(folder / "report.html"), "json": str(folder / "report.json")}
