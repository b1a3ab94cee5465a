"""Runs probes as pods."""

from __future__ import annotations

import secrets
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ...module_utils._common.findings import FleetError, Json
from ...module_utils._kube.api import Api, in_parallel
from ...module_utils._kube.kinds import EVENT, JOB, POD, POD_GROUP, SERVICE
from . import manifests
from .outcome import Outcome, Trial
from .pod_state import PodState, pod_state
from .settings import probe_settings

_POLL = 0.5
_SPARE = 20  # seconds by which Kubernetes' deadline trails ours
_AFTER_A_CRASH = 5  # seconds for the other pods to report it
_SCHEDULING_PATIENCE = 60


class PodLauncher:
    def __init__(self, api: Api, program: str, options: Json) -> None:
        self.api, self.program, self.options = api, program, options
        self.check = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._seen_at = 0.0
        self._jobs = 0
        self._pods: dict[str, Json] = {}
        self._events: dict[str, list[Json]] = {}

    def __call__(self, trials: list[Trial]) -> list[dict[str, Outcome]]:
        self._jobs = sum(len(trial.hosts) for trial in trials)
        with ThreadPoolExecutor(len(trials)) as threads:
            return list(threads.map(lambda trial: _PodProbe(self, trial).run(), trials))

    def look(self) -> tuple[dict[str, Json], dict[str, list[Json]]]:
        """The check's pods and their events, by Job. All the probes share one look."""
        namespace = self.options["namespace"]
        with self._lock:
            if time.monotonic() - self._seen_at > _POLL:
                pods = self.api.each(
                    POD, namespace, labelSelector=f"{manifests.CHECK_LABEL}={self.check}"
                )
                self._pods, self._events = (
                    {pod["spec"]["hostname"]: pod for pod in pods},
                    defaultdict(list),
                )
                # Only Jobs without a running pod have anything to explain.
                phases = {pod["status"].get("phase") for pod in self._pods.values()}
                events = (
                    self.api.each(EVENT, namespace)
                    if len(self._pods) < self._jobs or "Pending" in phases
                    else []
                )
                for event in sorted(
                    events, key=lambda event: event["metadata"]["name"]
                ):  # names end in their time
                    subject = event["involvedObject"]
                    name = subject.get("name", "")
                    self._events[
                        name.rpartition("-")[0] if subject.get("kind") == POD.name else name
                    ].append(event)
                self._seen_at = time.monotonic()
            return self._pods, self._events


class _PodProbe:
    def __init__(self, launcher: PodLauncher, trial: Trial) -> None:
        self._launcher, self._api, self._options = launcher, launcher.api, launcher.options
        self._namespace, self._trial = self._options["namespace"], trial
        self._probe = manifests.Probe(launcher.check, f"nccl-{secrets.token_hex(4)}", self._options)
        self._targets = {
            f"{self._probe.name}-{rank}": target for rank, target in enumerate(trial.targets)
        }
        master = f"{self._probe.name}-0.{self._probe.name}.{self._namespace}.svc"
        self._jobs = [
            self._probe.job(
                name,
                target,
                probe_settings(self._options, trial, rank, master, manifests.MASTER_PORT),
                launcher.program,
            )
            for rank, (name, target) in enumerate(self._targets.items())
        ]

    def run(self) -> dict[str, Outcome]:
        try:
            jobs = self._apply_jobs(self._options["timeout"])
            self._api.apply(SERVICE, self._probe.service(jobs))
            if self._options["queue"]:
                self._api.apply(POD_GROUP, self._probe.pod_group(jobs, self._trial))
            states = self._watch()
            outcomes = in_parallel(lambda name: self._outcome(name, states), states)
            return {self._targets[name].host: outcome for name, outcome in zip(states, outcomes)}
        finally:
            with suppress(FleetError):  # the Jobs' deadline does it otherwise
                self._remove()

    def _apply_jobs(self, seconds: float) -> list[Json]:
        return in_parallel(
            lambda job: self._api.apply(JOB, manifests.with_deadline(job, seconds + _SPARE)),
            self._jobs,
        )

    def _watch(self) -> dict[str, PodState]:
        """Wait until the probe has ended or cannot end. Time spent pulling the image is counted apart."""
        timeout, start = self._options["timeout"], time.monotonic()
        pulled_for = extended_by = elapsed = 0.0
        crashed_at = None
        while True:
            pods, events = self._launcher.look()
            states = {
                name: pod_state(each, pods.get(name), events.get(name, []))
                for name, each in self._targets.items()
            }
            before, elapsed = elapsed, time.monotonic() - start
            if any(state.pulling for state in states.values()):
                pulled_for += elapsed - before
            if pulled_for - extended_by > _SPARE / 2:
                extended_by = pulled_for
                self._apply_jobs(timeout + extended_by)
            if crashed_at is None and any(
                state.exit_code or state.hopeless for state in states.values()
            ):
                crashed_at = elapsed
            unplaced = any(state.unplaced for state in states.values())
            if (
                all(state.exit_code is not None or state.hopeless for state in states.values())
                or (crashed_at is not None and elapsed - crashed_at > _AFTER_A_CRASH)
                or (unplaced and elapsed > min(_SCHEDULING_PATIENCE, timeout / 3))
                or elapsed - pulled_for > timeout
                or pulled_for > self._options["pull_timeout"]
            ):
                return states
            time.sleep(_POLL)

    def _outcome(self, name: str, states: dict[str, PodState]) -> Outcome:
        state = states[name]
        if not state.started:
            if state.waits_for_gang and not all(other.waits_for_gang for other in states.values()):
                return Outcome()
            if state.hopeless or state.unplaced:
                return Outcome(fault=state.obstacle)
            cut_short = any(
                other.hopeless or other.unplaced or other.exit_code for other in states.values()
            )
            return Outcome(fault=None if cut_short else state.obstacle)
        try:
            return Outcome(self._api.pod_log(state.pod, self._namespace), state.exit_code)
        except FleetError as error:
            return Outcome(fault=error.finding)

    def _remove(self) -> None:
        """Delete the probe, and wait for its GPUs to be free. The Jobs own the rest."""
        in_parallel(lambda name: self._api.delete(JOB, name, self._namespace), self._targets)
        deadline = time.monotonic() + _SPARE
        while (
            self._launcher.look()[0].keys() & self._targets.keys() and time.monotonic() < deadline
        ):
            time.sleep(_POLL)
