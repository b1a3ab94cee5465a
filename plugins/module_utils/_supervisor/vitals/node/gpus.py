"""What has happened to the GPUs since the attempt began, by the health check's rules for a card."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import cast

from ...._common import processes
from ...._common.findings import Finding, FleetError
from ...._gpu.hardware import Gpu, HardwareFacts
from ...._gpu.health.evidence import Evidence
from ...._gpu.health.gpu_rules import CARD_RULES
from ...._gpu.health.host import Host
from ...._gpu.health.protocol import HealthOptions
from ...._gpu.smi import Smi, candidates, no_answer
from ...._gpu.smi_errors import GPU_LOST_FIX
from ...._gpu.smi_links import parse_topology
from ...._gpu.smi_sample import Sample, address_in, compute_pids, sample_gpus
from ..protocol import Impact
from .exclusive_smi import ExclusiveSmi
from .memory import Memory, Problem
from .source import Source, problem_with

_FATAL = ("ecc_uncorrectable", "gpu_reset_required")
_LOSSES = ("gpu_lost", "no_gpus")
_ASK_FOR_USERS_EVERY = 60  # seconds


class GpuSource(Source):
    name = "nvidia-smi"
    every = 8

    def __init__(self, memory: Memory, options: HealthOptions, attempt_id: str) -> None:
        super().__init__(memory, options)
        self.is_training = False  # so that the ranks have taken their GPUs
        self._attempt_id = attempt_id
        self._smi: Smi | None = None  # the one that has answered
        self._users_due_at = 0.0

    def look(self) -> list[Problem]:
        try:
            smi, sample = self._sample()
        except FleetError as error:
            return self._of_failure(error)
        at_start = self.memory["gpus"]
        if at_start is None:
            self.memory["gpus"] = at_start = sample.gpus

        facts = cast(HardwareFacts, {"gpus": sample.gpus})  # the rules for a card need no more
        host = Host(facts, Evidence(), self.options)
        found = [*_lost(sample, at_start), *_of_cards(host, at_start)]
        problems = self.without_tolerated(found)
        self.signs = self._messages_of([each for each in found if each not in problems])
        if not any(problem["impact"] == "fatal" for problem in problems):  # which must not wait
            self._note_topology(smi)
            self._note_used_gpus(smi, len(at_start))
        return [*problems, *_lost_from_the_start(sample, at_start)]

    def silence(self, seconds: float) -> Finding | None:
        """The first look gets the whole timeout, as the driver may have to wake the GPUs."""
        if self.name not in self.memory["problems"]:
            return None
        return no_answer(seconds).finding

    def _sample(self) -> tuple[Smi, Sample]:
        """A host may keep a stale nvidia-smi beside the driver container's."""
        if self._smi:
            return self._smi, sample_gpus(self._smi)
        failures = []
        for found in candidates(self.options["nvidia_smi"], self.options["timeout"]):
            smi = ExclusiveSmi(found.command, found.timeout)
            try:
                sample = sample_gpus(smi)
            except FleetError as error:
                if error.finding.code == "smi_timeout":  # the next would hang on the same driver
                    raise
                failures.append(error)
            else:
                self._smi = smi
                return smi, sample
        raise failures[-1]

    def _of_failure(self, error: FleetError) -> list[Problem]:
        """Ranks go on when only nvidia-smi breaks, as after an upgrade of the driver's package."""
        finding = error.finding
        has_worked = self.memory["gpus"] is not None
        if has_worked and finding.code in _LOSSES:
            return [problem_with(self.name, finding, "fatal")]
        if has_worked or finding.code in ("smi_timeout", "gpu_lost"):
            raise error
        if finding.code != "driver_broken":
            return []  # the run was started on a host without a driver
        message = f"The GPUs are not being watched, as {finding.message}"
        return [problem_with(self.name, Finding("not_checked", message, finding.fix, "info"))]

    def _messages_of(self, problems: list[Problem]) -> list[str]:
        messages = []
        for problem in problems:
            finding = problem["finding"]
            if finding["severity"] != "info" and finding["code"] not in self.options["ignore"]:
                messages.append(finding["message"])
        return messages

    def _note_topology(self, smi: Smi) -> None:
        """It tells the fabric's ports from the others."""
        if self.memory["nearness"] is None and self.memory["ports"] != []:
            self.memory["nearness"] = parse_topology(smi.ask("topo", "-m").text)["nics"]

    def _note_used_gpus(self, smi: Smi, total: int) -> None:
        used = set(self.memory["used_gpus"])
        if not self.is_training or len(used) >= total or time.monotonic() < self._users_due_at:
            return
        self._users_due_at = time.monotonic() + _ASK_FOR_USERS_EVERY
        pids_by_gpu = compute_pids(smi)
        if not pids_by_gpu:
            return

        ours = set(processes.members(self._attempt_id))
        unseen_ranks = set(processes.ranks_of(self._attempt_id))
        has_ranks = bool(unseen_ranks)
        for address, pids in pids_by_gpu.items():
            if pids & ours:
                used.add(address)
            unseen_ranks -= pids
        self.memory["used_gpus"] = sorted(used)
        if has_ranks and not unseen_ranks:
            self.memory["all_ranks_seen"] = True


def _lost(sample: Sample, at_start: list[Gpu]) -> Iterator[Problem]:
    """Older drivers name a GPU that they have lost, and then list none of the others."""
    answering = {gpu["pci_bus_id"] for gpu in sample.gpus}
    for gpu in at_start:
        address = address_in(gpu["pci_bus_id"])
        is_unlisted = bool(answering) and gpu["pci_bus_id"] not in answering
        if address in sample.lost or is_unlisted:
            name = f"GPU {gpu['index']} ({gpu['pci_bus_id']})"
            message = f"The driver has lost {name}, which worked when the attempt began."
            finding = Finding("gpu_lost", message, GPU_LOST_FIX)
            yield problem_with(str(address), finding, "fatal", address)


def _lost_from_the_start(sample: Sample, at_start: list[Gpu]) -> Iterator[Problem]:
    """No rank can have taken such a GPU, so it ends nothing."""
    known = {address_in(gpu["pci_bus_id"]) for gpu in at_start}
    for address in sample.lost:
        if address not in known:
            message = f"The driver had lost the GPU at {address} when the attempt began."
            yield problem_with(address, Finding("gpu_lost", message, GPU_LOST_FIX, "warning"))


def _of_cards(host: Host, at_start: list[Gpu]) -> Iterator[Problem]:
    old_errors = {gpu["pci_bus_id"]: gpu["ecc_uncorrectable"] for gpu in at_start}
    for gpu in host.gpus:
        address = address_in(gpu["pci_bus_id"])
        judged = gpu.copy()
        if (gpu["ecc_uncorrectable"] or 0) <= (old_errors.get(gpu["pci_bus_id"]) or 0):
            judged["ecc_uncorrectable"] = 0
        for rule in CARD_RULES:
            for finding in rule(judged, host):
                impact: Impact = "fatal" if finding.code in _FATAL else "none"
                yield problem_with(str(address), finding, impact, address)
