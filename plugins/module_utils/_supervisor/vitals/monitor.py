"""Makes the hosts' faults findings, and moves a rank away from a GPU or a port that has failed."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from dataclasses import replace

from ..._common.findings import Finding, FleetError, worst_first
from ..._common.text import some
from .. import placement, spares
from ..hangs import history
from ..masking import masked, secrets_in
from ..monitor import Delivery, Monitor, Scene
from ..policy import Ending
from ..protocol import Report
from ..settings import needs_cuda
from . import judging
from .judging import Failure, Training
from .protocol import Fault

# All in seconds.
_TICK = 0.2
_SURVEY_EVERY = 60
_IN_TOUCH = 5  # within which a host has reported

_TIMES_THE_LONGEST_PAUSE = 2
# A second of these on one host is news. A second hot GPU is not.
_EACH_IS_NEWS = (
    "xid",
    "ecc_uncorrectable",
    "gpu_lost",
    "port_down",
    "ports_missing",
    "nvme_full",
    "disk_filling",
)
_NO_SPARE = "No spare can take over, so the attempt goes on for as long as training moves."
_MOST_REASONS = 8

log = logging.getLogger("supervisor")


class VitalsMonitor(Monitor):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._earlier = scene.journal.before(scene.attempt)
        self._faults: dict[str, list[Fault]] = {}  # of the hosts that have any
        self._heard_at: dict[str, float] = {}
        self._has_finished: dict[str, bool] = {}  # by host
        self._ports: dict[tuple[str, str], Failure] = {}  # also those that are up again
        self._known: set[tuple[str, str]] = set()  # the host and the message of each fault
        self._log_sizes: dict[str, int] = {}
        self._output_at = 0.0
        self._spares: set[str] = set()  # that were fit when last surveyed
        self._no_spare: str | None = None  # says why, once the spares are known to be too few

    def note(self, delivery: Delivery) -> None:
        host, report, _asked_at, now = delivery
        self._heard_at[host] = now
        self._has_finished[host] = _has_finished(report)
        if report["log_size"] != self._log_sizes.get(host):
            self._log_sizes[host] = report["log_size"]
            self._output_at = now
        vitals = report["vitals"]
        if vitals is None or not (vitals["faults"] or host in self._faults):
            return

        self._faults[host] = vitals["faults"]
        if not vitals["faults"]:
            del self._faults[host]
        for key, port in self._ports.items():
            if port.host == host:
                self._ports[key] = port._replace(is_over=True)
        for fault in vitals["faults"]:
            if fault["impact"] == "port":
                self._ports[host, fault["finding"]["message"]] = self._failure(host, fault)

    def findings(self, now: float) -> list[Finding]:
        findings = []
        for host, faults in self._faults.items():
            by_code = defaultdict(list)
            for fault in faults:
                by_code[fault["finding"]["code"]].append(fault)
            for alike in by_code.values():
                finding = self._as_one(host, alike)
                self._tell_additions(finding, alike)
                findings.append(finding)
        return findings

    def ending(self, now: float) -> Ending | None:
        if not self._faults and not self._ports:
            return None
        training = self._training(now)
        for key, port in list(self._ports.items()):
            if port.is_over and judging.is_harmless(port, training):
                del self._ports[key]
        # Rank 0 may still be writing the model when the other hosts are done with their GPUs.
        needed = [gpu for gpu in self._failed_gpus() if not self._has_finished[gpu.host]]
        ending = judging.ending_for_gpus(needed, training, self._spares, now)
        if ending or not self._may_restart():
            return ending
        return judging.ending_for_ports(list(self._ports.values()), training)

    def explained(self, ending: Ending, now: float) -> Ending:
        """It also makes a suspect of each host with a failed GPU, as an ending names only one."""
        training = self._training(now)
        gpus = self._failed_gpus()
        is_shared = judging.is_shared(gpus, training.hosts)
        for gpu in gpus:
            # Either is examined before it trains again. Only the first yields if it looks well.
            cause = gpu.finding.code if is_shared else "gpu_fault"
            self.scene.journal.suspects.setdefault(gpu.host, cause)
        return judging.explained(ending, gpus, list(self._ports.values()), training)

    async def work(self) -> None:
        """Finds out whether a spare could take over, for as long as one is wanted."""
        while True:
            if not self._failed_gpus():
                await asyncio.sleep(_TICK)
                continue
            reasons = await self._survey_spares()
            no_spare = None
            if len(self._spares) < len(judging.hosts_with(self._failed_gpus())):
                no_spare = " ".join([_NO_SPARE, *reasons[:_MOST_REASONS]])
            if no_spare and no_spare != self._no_spare:
                log.warning("%s", masked(no_spare, secrets_in(self.scene.settings["env"])))
            self._no_spare = no_spare
            await asyncio.sleep(_SURVEY_EVERY)
            self._spares = set()

    async def _survey_spares(self) -> list[str]:
        """Returns a sentence for each reason why there are not more."""
        if not self._may_restart():
            return ["The run has no restart left."]
        settings = self.scene.settings
        in_use = self.scene.attempt.hosts
        claims = spares.claims_of_others(self.scene.journal.name)
        candidates, ruled_out = spares.candidates(settings, self.scene.journal, in_use, claims)
        _fit, unfit = await self.scene.nodes.each(candidates, self._survey)
        reasons = [problem.message for problem in [*unfit, *ruled_out]]
        if self._spares:
            reasons.append(f"Only {some(sorted(self._spares))} could stand in.")
        return reasons or ["The run has no spare left."]

    async def _survey(self, spare: str) -> None:
        """A fit spare counts at once, however long a dead one keeps us waiting."""
        journal = self.scene.journal
        probe_cuda = needs_cuda(self.scene.settings)
        survey = await self.scene.nodes.survey(spare, journal.inputs, probe_cuda=probe_cuda)
        reason = placement.unfitness(survey, journal, is_spare=True)
        if reason:
            raise FleetError("host_unfit", f"{spare} cannot train. {reason}", "Mend it.")
        self._spares.add(spare)

    def _may_restart(self) -> bool:
        return len(self.scene.journal.failures) < self.scene.settings["max_restarts"]

    def _as_one(self, host: str, alike: list[Fault]) -> Finding:
        findings = worst_first(Finding.from_dict(fault["finding"]) for fault in alike)
        sentences = [finding.message for finding in findings]
        if self._no_spare and any(fault["impact"] == "fatal" for fault in alike):
            sentences.append(self._no_spare)
        message = f"On {host}: {' '.join(sentences)}"  # a chat or a table may show nothing else
        return replace(findings[0], message=message, host=host)

    def _tell_additions(self, finding: Finding, alike: list[Fault]) -> None:
        """A finding is told when it appears, and would hide a fault that joins it later."""
        messages = [fault["finding"]["message"] for fault in alike]
        new = [message for message in messages if (str(finding.host), message) not in self._known]
        if not new or finding.code not in _EACH_IS_NEWS:
            return
        self._known.update((str(finding.host), message) for message in new)
        topic = (finding.code, finding.host, finding.severity)
        for told in self.scene.attempt.findings:
            is_same_topic = (told["code"], told["host"], told["severity"]) == topic
            if is_same_topic and any(message not in told["message"] for message in new):
                self.scene.tell(finding)

    def _failed_gpus(self) -> list[Failure]:
        """The earliest first."""
        failures = []
        for host, faults in self._faults.items():
            failures += [self._failure(host, each) for each in faults if each["impact"] == "fatal"]
        return sorted(failures, key=lambda failure: failure.began_at)

    def _failure(self, host: str, fault: Fault) -> Failure:
        began_at = self._heard_at[host] - fault["age"]
        return Failure(host, Finding.from_dict(fault["finding"]), began_at)

    def _training(self, now: float) -> Training:
        return Training(
            hosts=len(self.scene.attempt.hosts),
            moved_at=now - self.scene.progress.still_for(now),
            has_stopped=self._has_stopped(now),
            longest_pause=self.scene.attempt.longest_pause,
        )

    def _has_stopped(self, now: float) -> bool:
        """A rank that evaluates or saves is at work, and its save may be the run's last."""
        scene = self.scene
        still_for = scene.progress.still_for(now)
        longest_pause = history.longest_pause([*self._earlier, scene.attempt])
        if still_for <= _TIMES_THE_LONGEST_PAUSE * longest_pause:
            return False
        for host in scene.attempt.hosts:
            if now - self._heard_at.get(host, 0) > _IN_TOUCH:
                return False  # no progress can be seen through a silence
        if any(finding.code == "rank_hung" for finding in scene.findings):
            return True
        if scene.attempt.observed or not scene.progress.has_stepped:
            return False
        # Without the observer only time tells a stop from a pause, so the limits of a hang hold.
        if scene.settings["stall_timeout"] is not None:
            return False
        limit = history.default_limit(scene.attempt, self._earlier, place="")
        return min(still_for, now - self._output_at) > limit


def _has_finished(report: Report) -> bool:
    """Whether the host's ranks have come to their end, with no error in the log."""
    if report["exit_code"] == 0:
        return True
    ranks = report["ranks"]
    return bool(ranks) and all(rank["is_exiting"] for rank in ranks) and report["cause"] == "none"
