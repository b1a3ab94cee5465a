"""Judges one trial: did it finish, were the values right, by which path, and how fast."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from ...module_utils._common.findings import Finding, Json, errors
from ...module_utils._common.text import last_line
from .bandwidth_floor import derived_floor
from .debug_log import TRANSPORTS
from .outcome import Outcome, Reading, Target, Trial

_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: ?)?([\w.]*(?:Error|Exception): .+|.*No module named .+)$", re.MULTILINE
)
SLOW_FIX = "Check the rates of the fabric ports, the PCIe links and ACS."


@dataclass
class Measurement:
    """One host's part in a trial."""

    transport: str = "unknown"
    busbw_gbs: float | None = None
    floor_gbs: float | None = None
    collectives: dict[str, float] = field(default_factory=dict)
    nccl_version: str | None = None
    findings: list[Finding] = field(default_factory=list)


@dataclass
class Judged:
    trial: Trial
    round: int
    measurements: dict[str, Measurement]
    logs: dict[str, str]  # paths
    outlier: Finding | None = None

    @property
    def busbw_gbs(self) -> float | None:
        return min(
            (each.busbw_gbs for each in self.measurements.values() if each.busbw_gbs is not None),
            default=None,
        )

    @property
    def sound(self) -> bool:
        """Whether it passed on its own, before any comparison with others."""
        return not any(errors(each.findings) for each in self.measurements.values())

    @property
    def passed(self) -> bool:
        return self.sound and not self.outlier

    def faults(self, host: str) -> list[Finding]:
        """What went wrong as `host` saw it, or else as its peers did."""
        seen = errors(self.measurements[host].findings)
        by_peers = [
            finding for each in self.measurements.values() for finding in errors(each.findings)
        ]
        return seen or by_peers[:1] or ([self.outlier] if self.outlier else [])


def measure(trial: Trial, outcomes: dict[str, Outcome], options: Json) -> dict[str, Measurement]:
    readings = {host: _read(outcome.log) for host, outcome in outcomes.items()}
    floor = None if trial.hca else options["min_busbw_gbs"]
    if floor is None and len(trial.targets) > 1 and not trial.hca:
        floors = [
            derived_floor(each, readings[each.host].started.get("ports", []), options)
            for each in trial.targets
        ]
        floor = max(filter(None, floors), default=None)
    crashed = any(outcome.exit_code for outcome in outcomes.values())
    return {
        # One that was ended because its peer had crashed has nothing of its own to say.
        each.host: Measurement()
        if crashed and outcomes[each.host].exit_code is None
        else _measure(trial, each, outcomes[each.host], readings[each.host], floor, options)
        for each in trial.targets
    }


def wrong_values(reading: Reading, where: str) -> list[Finding]:
    if not reading.wrong:
        return []
    message = f"{reading.wrong:,} of the values received {where} were wrong."
    return [
        Finding(
            "nccl_wrong_values",
            message,
            "Do not train here: test the GPUs' memory and the adapters.",
        )
    ]


def wrong_path(reading: Reading, require: str, where: str) -> list[Finding]:
    transport = reading.nccl.transport
    if require == "any" or (
        transport in TRANSPORTS and TRANSPORTS.index(transport) >= TRANSPORTS.index(require)
    ):
        return []
    if transport in TRANSPORTS:
        return [reading.nccl.slow_path("error")]
    message = f"NCCL logged no channel between nodes {where}, so {require} is not proved."
    return [
        Finding(
            "nccl_no_evidence",
            message,
            "It takes a job on two nodes or more, with NCCL_DEBUG=INFO.",
        )
    ]


def too_slow(reading: Reading, floor: float | None, where: str) -> list[Finding]:
    seen = reading.busbw_gbs or 0
    if not floor or seen >= floor:
        return []
    return [
        Finding(
            "nccl_slow",
            f"Bus bandwidth {where} reached {seen:.3g} GB/s; at least {floor:.3g} is expected.",
            SLOW_FIX,
        )
    ]


def _read(log: str) -> Reading:
    reading = Reading()
    for line in log.splitlines():
        reading.read(line)
    return reading


def _measure(
    trial: Trial,
    target: Target,
    outcome: Outcome,
    reading: Reading,
    floor: float | None,
    options: Json,
) -> Measurement:
    where, has_peers, gloo = (
        f"on {target.host}",
        len(trial.targets) > 1,
        options["backend"] == "gloo",
    )
    findings = [
        *reading.nccl.problems(),
        *(wrong_values(reading, where) or _unfinished(outcome, reading, where, options)),
    ]
    if outcome.exit_code == 0 and reading.complete:  # so a warning that we do not know was harmless
        findings = [
            replace(each, severity="info") if each.code == "nccl_error" else each
            for each in findings
        ]
    if not errors(findings):
        # Through one chosen adapter, the GPU may rightly be too far away for GPUDirect.
        require = "rdma" if trial.hca and options["require"] == "gdrdma" else options["require"]
        if gloo and require != "any":
            message = f"gloo uses TCP, so it cannot prove {require} {where}."
            findings.append(
                Finding("nccl_socket", message, "Use backend: nccl, or set require: any.")
            )
        elif has_peers:
            findings += wrong_path(reading, require, where)
        findings += too_slow(reading, floor if has_peers or options["command"] else None, where)
    return Measurement(
        "socket" if gloo and has_peers else reading.nccl.transport,
        reading.busbw_gbs,
        floor,
        reading.peaks,
        reading.nccl.version,
        [finding.on(target.host) for finding in findings],
    )


def _unfinished(outcome: Outcome, reading: Reading, where: str, options: Json) -> list[Finding]:
    if outcome.exit_code is None:
        stage = (
            "a collective hung or crawled" if reading.joined else "its ranks never met their peers"
        )
        message = f"The probe {where} did not finish within {options['timeout']} s: {stage}."
        return [
            Finding(
                "nccl_timeout",
                message,
                "Check the network between the hosts, and read the probe's log.",
            )
        ]
    if outcome.exit_code or not reading.complete:
        raised = _EXCEPTION.search(outcome.log)
        said = raised[1][:300] if raised else last_line(outcome.log) or "it printed nothing"
        message = f"The probe {where} exited with {outcome.exit_code} before it was through: {said}"
        return [
            Finding(
                "nccl_probe_failed",
                message,
                "Read the probe's log; it needs PyTorch, and CUDA for NCCL.",
            )
        ]
    return []
