"""Judges one trial: did it finish, were the values right, by which path, and how fast."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from ...module_utils._common.findings import Finding, errors
from ...module_utils._common.text import last_line
from ...module_utils._nccl.probe.settings import Collective
from .bandwidth_floor import derived_floor
from .debug_lines import Transport
from .debug_log import TRANSPORTS
from .options import NcclOptions, Requirement
from .outcome import Outcome, Trial
from .reading import Reading

SLOW_FIX = "Check the rates of the fabric ports, the PCIe links and ACS."

_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: ?)?([\w.]*(?:Error|Exception): .+|.*No module named .+)$", re.MULTILINE
)
# PyTorch's and CUDA's words for a build that is too old for the GPU, or too new for the driver.
WRONG_BUILD = re.compile(
    r"no kernel image is available|driver on your system is too old"
    r"|driver version is insufficient|forward compatibility was attempted"
)
_LONGEST_QUOTE = 300


@dataclass
class Measurement:
    """One host's part in a trial. results.HostResult says what the fields mean."""

    transport: Transport = "unknown"
    busbw_gbs: float | None = None
    floor_gbs: float | None = None
    collectives: dict[str, float] = field(default_factory=dict)
    nccl_version: str | None = None
    findings: list[Finding] = field(default_factory=list)
    wire_gbs: float | None = None  # what is held against the links' rates and the neighbours

    @classmethod
    def of(cls, reading: Reading, floor_gbs: float | None) -> Measurement:
        return cls(
            transport=reading.nccl.transport,
            busbw_gbs=reading.busbw_gbs,
            floor_gbs=floor_gbs,
            collectives=reading.peaks,
            nccl_version=reading.nccl.version,
            wire_gbs=reading.busbw_gbs,
        )


@dataclass
class JudgedTrial:
    """A trial that started on all of its hosts."""

    trial: Trial
    round: int
    measurements: dict[str, Measurement]  # by host
    logs: dict[str, str]  # by host, the path on the controller
    outlier: Finding | None = None  # set while it is much slower than like hosts are

    @property
    def busbw_gbs(self) -> float | None:
        """The lowest that any of its hosts measured; None if none did."""
        measured = []
        for measurement in self.measurements.values():
            if measurement.busbw_gbs is not None:
                measured.append(measurement.busbw_gbs)
        return min(measured, default=None)

    @property
    def busbw_or_zero(self) -> float:
        """What trials are compared by: the lowest that the wire carried for any of its hosts."""
        measured = []
        for measurement in self.measurements.values():
            if measurement.wire_gbs is not None:
                measured.append(measurement.wire_gbs)
        return min(measured, default=0)

    @property
    def over_nvlink(self) -> bool:
        """Whether NVLink joined its hosts, so that it says nothing of their network."""
        transports = {measurement.transport for measurement in self.measurements.values()}
        return transports == {"nvlink"}

    @property
    def passed_on_its_own(self) -> bool:
        """Before any comparison with other trials."""
        return not any(errors(each.findings) for each in self.measurements.values())

    @property
    def passed(self) -> bool:
        return self.passed_on_its_own and self.outlier is None

    def faults(self, host: str) -> list[Finding]:
        """What went wrong as `host` saw it, or else as a peer did. Empty only if it passed."""
        own_errors = errors(self.measurements[host].findings)
        if own_errors:
            return own_errors
        for measurement in self.measurements.values():
            errors_of_peer = errors(measurement.findings)
            if errors_of_peer:
                return errors_of_peer[:1]
        if self.outlier:
            return [self.outlier]
        return []


def measure(
    trial: Trial, outcomes: dict[str, Outcome], options: NcclOptions
) -> dict[str, Measurement]:
    """Each host's part in the trial. An error among its findings fails the trial."""
    readings = {host: Reading.of(outcome.log) for host, outcome in outcomes.items()}
    floor_gbs = _floor_gbs(trial, readings, options)
    any_crashed = any(outcome.exit_code for outcome in outcomes.values())

    measurements = {}
    for host in trial.hosts:
        outcome = outcomes[host]
        if any_crashed and outcome.exit_code is None:
            # It was ended because its peer had crashed, and has nothing of its own to say.
            measurements[host] = Measurement()
            continue
        reading = readings[host]
        where = f"on {host}"
        wire = _collective_bound_by_the_wire(trial, reading, options)
        findings = _faults_of_the_run(outcome, reading, where, options["timeout"])
        if not errors(findings):
            findings += _faults_of_the_path(trial, reading, where, options)
            if trial.spans_hosts or options["command"]:
                # min_busbw_gbs is the user's figure for the all-reduce, whatever its algorithm.
                judged_by = wire if options["min_busbw_gbs"] is None else "all_reduce"
                findings += too_slow(reading, floor_gbs, where, judged_by)

        measurement = Measurement.of(reading, floor_gbs)
        measurement.wire_gbs = reading.peak_of(wire)
        measurement.findings = [finding.on(host) for finding in findings]
        if options["backend"] == "gloo" and trial.spans_hosts:
            measurement.transport = "socket"  # gloo logs no channels
        measurements[host] = measurement
    return measurements


def wrong_values(reading: Reading, where: str) -> list[Finding]:
    if not reading.wrong:
        return []
    message = f"{reading.wrong:,} of the values received {where} were wrong."
    fix = "Do not train here: test the GPUs' memory and the adapters."
    return [Finding("nccl_wrong_values", message, fix)]


def wrong_path(reading: Reading, require: Requirement, where: str) -> list[Finding]:
    if require == "any":
        return []
    transport = reading.nccl.transport
    if transport not in TRANSPORTS:
        message = f"NCCL logged no channel between nodes {where}, so {require} is not proved."
        fix = "It takes a job on two nodes or more, with NCCL_DEBUG=INFO."
        return [Finding("nccl_no_evidence", message, fix)]
    if transport == "nvlink":
        return [only_nvlink(require, where)]
    if TRANSPORTS.index(transport) < TRANSPORTS.index(require):
        return [reading.nccl.slow_path("error")]
    return []


def only_nvlink(require: Requirement, where: str) -> Finding:
    message = f"Every channel between nodes {where} uses NVLink, so {require} is not proved."
    fix = "Set NCCL_MNNVL_ENABLE=0 on every rank (mpirun needs -x for it), or set require: any."
    return Finding("nccl_nvlink_only", message, fix)


def too_slow(
    reading: Reading, floor_gbs: float | None, where: str, collective: Collective = "all_reduce"
) -> list[Finding]:
    seen = reading.peak_of(collective) or 0
    if not floor_gbs or seen >= floor_gbs:
        return []
    what = "Bus bandwidth"
    if collective == "all_gather":
        what = "The all-gather's bus bandwidth"
    message = f"{what} {where} reached {seen:.3g} GB/s; at least {floor_gbs:.3g} is expected."
    return [Finding("nccl_slow", message, SLOW_FIX)]


def _collective_bound_by_the_wire(
    trial: Trial, reading: Reading, options: NcclOptions
) -> Collective:
    """On two nodes, an all-reduce by a tree reports up to twice what the wire carries.

    An all-gather has no tree, so it shows a slow link under any algorithm.
    """
    may_be_a_tree = options["backend"] == "nccl" and trial.is_pair and not reading.is_ring
    if may_be_a_tree and "all_gather" in reading.peaks:
        return "all_gather"
    return "all_reduce"


def _floor_gbs(trial: Trial, readings: dict[str, Reading], options: NcclOptions) -> float | None:
    """The one that was asked for, or else the highest that the hosts' links give."""
    if trial.hca:
        return None  # one adapter is compared with the others instead
    if options["min_busbw_gbs"] is not None:
        return options["min_busbw_gbs"]
    if not trial.spans_hosts:
        return None
    floors = []
    for target in trial.targets:
        floor = derived_floor(target, readings[target.host].ports, options)
        if floor is not None:
            floors.append(floor)
    return max(floors, default=None)


def _faults_of_the_run(
    outcome: Outcome, reading: Reading, where: str, timeout: int
) -> list[Finding]:
    """What NCCL reported, and whether the probe finished with the right values."""
    finished = outcome.exit_code == 0 and reading.complete
    findings = []
    for problem in reading.nccl.problems():
        if finished and problem.code == "nccl_error":
            # A warning that we do not know, which has proved harmless.
            findings.append(replace(problem, severity="info"))
        else:
            findings.append(problem)

    if reading.wrong:
        findings += wrong_values(reading, where)
    elif outcome.exit_code is None:
        findings.append(_timed_out(reading, where, timeout))
    elif not finished:
        findings.append(_exited_early(outcome, where))
    return findings


def _faults_of_the_path(
    trial: Trial, reading: Reading, where: str, options: NcclOptions
) -> list[Finding]:
    require = options["require"]
    if trial.hca and require == "gdrdma":
        require = "rdma"  # the GPU may rightly be too far from this one adapter for GPUDirect
    if options["backend"] == "gloo" and require != "any":
        message = f"gloo uses TCP, so it cannot prove {require} {where}."
        return [Finding("nccl_socket", message, "Use backend: nccl, or set require: any.")]
    if not trial.spans_hosts:
        return []
    if reading.nccl.transport == "nvlink":
        return []  # no host is to blame for that; conclusions.py withholds the pass
    return wrong_path(reading, require, where)


def _timed_out(reading: Reading, where: str, timeout: int) -> Finding:
    stage = "its ranks never met their peers"
    if reading.ranks_joined:
        stage = "a collective hung or crawled"
    message = f"The probe {where} did not finish within {timeout} s: {stage}."
    fix = "Check the network between the hosts, and read the probe's log."
    return Finding("nccl_timeout", message, fix)


def _exited_early(outcome: Outcome, where: str) -> Finding:
    said = _last_words(outcome.log)
    message = f"The probe {where} exited with {outcome.exit_code} before it was through: {said}"
    fix = "Read the probe's log; it needs PyTorch, and CUDA for NCCL."
    if WRONG_BUILD.search(said):
        fix = (
            "Use an image, or over SSH a PyTorch, that is built for this GPU and this driver. "
            "Blackwell needs CUDA 12.8 or later."
        )
    return Finding("nccl_probe_failed", message, fix)


def _last_words(log: str) -> str:
    """The first exception in the log, or else its last line."""
    exception = _EXCEPTION.search(log)
    if exception:
        return exception[1][:_LONGEST_QUOTE]
    if log.strip():
        return last_line(log)
    return "it printed nothing"
