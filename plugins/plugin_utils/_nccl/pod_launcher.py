"""Runs probes as pods."""

from __future__ import annotations

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...module_utils._common.findings import FleetError
from ...module_utils._common.foreign import KubeObject
from ...module_utils._kube.api import Api, in_parallel
from ...module_utils._kube.kinds import EVENT, JOB, POD, POD_GROUP, SERVICE
from . import manifests
from .admission import patience
from .options import LaunchOptions
from .outcome import Outcome, Program, Target, Trial
from .pod_state import PodState, pod_state
from .probe_pod import CONTAINER

_POLL_SECONDS = 0.5
_MARGIN_SECONDS = 20  # by which Kubernetes' deadline trails ours
_SECONDS_AFTER_A_FAILURE = 5  # for the other pods to report it
_SCHEDULING_SECONDS = 60
_REMOVAL_SECONDS = 20


class PodLauncher:
    """A Launcher. No pod is left when a call returns. `templates` are the Admission's."""

    def __init__(
        self,
        api: Api,
        program: Program,
        options: LaunchOptions,
        templates: Mapping[str, KubeObject],
    ) -> None:
        self._api = api
        self._templates = templates
        self._program = program
        self._options = options
        self._pods = _PodCache(api, options["namespace"], check=secrets.token_hex(4))

    def __call__(self, trials: list[Trial]) -> list[dict[str, Outcome]]:
        self._pods.expected = sum(len(trial.targets) for trial in trials)
        with ThreadPoolExecutor(len(trials)) as threads:
            return list(threads.map(self._run, trials))

    def _run(self, trial: Trial) -> dict[str, Outcome]:
        name = f"{self._program.name}-{secrets.token_hex(4)}"
        probe = manifests.Probe(self._pods.check, name, self._options, self._templates)
        return _PodProbe(self._api, self._pods, probe, trial, self._program).run()


class _Snapshot(NamedTuple):
    pods: dict[str, KubeObject]  # by the name of their Job
    events: dict[str, list[KubeObject]]  # of a Job and its pod, by the Job's name, oldest first


class _PodCache:
    """The pods of one check. All of its probes share one request in each poll."""

    def __init__(self, api: Api, namespace: str, check: str) -> None:
        self.check = check
        self.expected = 0  # how many pods there should be now
        self._api = api
        self._namespace = namespace
        self._lock = threading.Lock()
        self._snapshot = _Snapshot({}, {})
        self._fetched_at = 0.0

    def snapshot(self) -> _Snapshot:
        """It is at most one poll old."""
        with self._lock:
            if time.monotonic() - self._fetched_at > _POLL_SECONDS:
                self._snapshot = self._fetch()
                self._fetched_at = time.monotonic()
            return self._snapshot

    def _fetch(self) -> _Snapshot:
        selector = f"{manifests.CHECK_LABEL}={self.check}"
        pods = {}
        for pod in self._api.each(POD, self._namespace, labelSelector=selector):
            pods[pod["spec"]["hostname"]] = pod
        # Only a Job without a running pod has anything to explain.
        any_pending = any(pod["status"].get("phase") == "Pending" for pod in pods.values())
        if any_pending or len(pods) < self.expected:
            return _Snapshot(pods, self._events_by_job())
        return _Snapshot(pods, {})

    def _events_by_job(self) -> dict[str, list[KubeObject]]:
        events = list(self._api.each(EVENT, self._namespace))
        events.sort(key=_when)
        by_job = defaultdict(list)
        for event in events:
            subject = event["involvedObject"]
            job = subject.get("name", "")
            if subject.get("kind") == POD.name:
                job, _dash, _random_suffix = job.rpartition("-")
            by_job[job].append(event)
        return by_job


class _Stopwatch:
    """The times of one probe, in seconds since its Jobs were made."""

    def __init__(self, clock: Callable[[], float], pods: int) -> None:
        self._clock = clock
        self._start = clock()
        self.elapsed = 0.0
        self.failed_at: float | None = None  # None while no pod has failed
        # These are parts of `elapsed`.
        self.pulling = 0.0  # some pod was pulling the image
        self.held_up = 0.0  # some pod was pulling, or waiting for another try
        self.unplaced = 0.0  # no pod was refused, and some had no Node
        self.retrying = [0.0] * pods  # this pod was waiting for another try

    def update(self, states: list[PodState]) -> None:
        step = self._clock() - self._start - self.elapsed
        self.elapsed += step
        if any(state.pulling for state in states):
            self.pulling += step
        if any(state.pulling or state.retrying for state in states):
            self.held_up += step
        any_refused = any(state.refused for state in states)
        if any(state.unplaced for state in states) and not any_refused:
            self.unplaced += step
        for number, state in enumerate(states):
            if state.retrying:
                self.retrying[number] += step

    def note_failure(self, states: list[PodState]) -> None:
        if not any(state.failed for state in states):
            self.failed_at = None  # a pod that was given up on may get its way after all
        elif self.failed_at is None:
            self.failed_at = self.elapsed


class _PodProbe:
    """One trial, from making its Jobs to removing them."""

    def __init__(
        self, api: Api, pods: _PodCache, probe: manifests.Probe, trial: Trial, program: Program
    ) -> None:
        options = probe.options
        self._api = api
        self._pods = pods
        self._trial = trial
        self._program = program
        self._options = options
        self._namespace = options["namespace"]

        name = probe.name
        self._probe = probe
        self._targets: dict[str, Target] = {}  # by the name of their Job
        self._jobs: list[KubeObject] = []
        master = f"{name}-0.{name}.{self._namespace}.svc"
        on_host_network = bool(probe.templates[trial.hosts[0]]["spec"].get("hostNetwork"))
        settings = program.pod_settings(trial, master, on_host_network=on_host_network)
        for node_rank, target in enumerate(trial.targets):
            job_name = f"{name}-{node_rank}"
            self._targets[job_name] = target
            self._jobs.append(probe.job(job_name, target, settings[node_rank], program.code))

    def run(self) -> dict[str, Outcome]:
        try:
            jobs = self._apply_jobs(self._options["timeout"])
            if self._program.has_rendezvous:
                self._api.apply(SERVICE, self._probe.service(jobs))
            if self._options["queue"]:
                self._api.apply(POD_GROUP, self._probe.pod_group(jobs, self._trial))
            states = self._wait()
            outcomes = in_parallel(lambda state: self._outcome(state, states), states)
            return dict(zip(self._trial.hosts, outcomes))
        finally:
            with suppress(FleetError):  # the Jobs' deadline does it otherwise
                self._remove()

    def _apply_jobs(self, seconds: float) -> list[KubeObject]:
        """Creates the Jobs, or moves their deadline."""

        def apply(job: KubeObject) -> KubeObject:
            return self._api.apply(JOB, manifests.with_deadline(job, seconds + _MARGIN_SECONDS))

        return in_parallel(apply, self._jobs)

    def _wait(self) -> list[PodState]:
        """The pods' states once the probe has ended or cannot end, in the order of the hosts."""
        stopwatch = _Stopwatch(self._api.clock, len(self._targets))
        extended_by = 0.0
        while True:
            states = self._states()
            stopwatch.update(states)
            for number, seconds in enumerate(stopwatch.retrying):
                if states[number].retrying and seconds > patience(self._options):
                    states[number] = replace(states[number], hopeless=True)
            stopwatch.note_failure(states)
            # Pulls and retries have their own limits, so they must not use up the Jobs' deadline.
            if stopwatch.held_up - extended_by > _MARGIN_SECONDS / 2:
                extended_by = stopwatch.held_up
                self._apply_jobs(self._options["timeout"] + extended_by)
            if self._is_over(states, stopwatch):
                return states
            time.sleep(_POLL_SECONDS)

    def _states(self) -> list[PodState]:
        snapshot = self._pods.snapshot()
        states = []
        for job, target in self._targets.items():
            events = snapshot.events.get(job, [])
            states.append(pod_state(target, self._namespace, snapshot.pods.get(job), events))
        return states

    def _is_over(self, states: list[PodState], stopwatch: _Stopwatch) -> bool:
        timeout = self._options["timeout"]
        elapsed = stopwatch.elapsed
        if all(state.ended for state in states):
            return True
        failed_at = stopwatch.failed_at
        if failed_at is not None and elapsed - failed_at > _SECONDS_AFTER_A_FAILURE:
            return True
        any_unplaced = any(state.unplaced for state in states)
        if any_unplaced and stopwatch.unplaced > min(_SCHEDULING_SECONDS, timeout / 3):
            return True
        if stopwatch.pulling > self._options["pull_timeout"]:
            return True
        return elapsed - stopwatch.held_up > timeout

    def _outcome(self, state: PodState, all_states: list[PodState]) -> Outcome:
        if not state.started:
            if _was_held_up_by_a_peer(state, all_states):
                return Outcome()
            return Outcome(fault=state.obstacle)
        try:
            log = self._api.pod_log(state.pod, self._namespace, container=CONTAINER)
        except FleetError as error:
            return Outcome(fault=error.finding)
        return Outcome(log, state.exit_code, state.obstacle)

    def _remove(self) -> None:
        """Deletes the probe, and waits for its GPUs to be free. The Jobs own the rest."""
        in_parallel(lambda job: self._api.delete(JOB, job, self._namespace), self._targets)
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while self._has_pods() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _has_pods(self) -> bool:
        return not self._pods.snapshot().pods.keys().isdisjoint(self._targets)


def _when(event: KubeObject) -> tuple[str, str]:
    """An event that recurs keeps its name, which ends in the time at which it first came."""
    last_seen = event.get("lastTimestamp") or event.get("eventTime") or ""
    return last_seen[: len("2030-01-01T00:00:00")], event["metadata"]["name"]


def _was_held_up_by_a_peer(state: PodState, all_states: list[PodState]) -> bool:
    """Whether a pod that has not started is blameless for it."""
    if state.waits_for_gang and not all(other.waits_for_gang for other in all_states):
        return True
    if state.unplaced and any(other.refused for other in all_states):
        return True  # a gang is not scheduled until all of its pods exist
    if state.hopeless or state.unplaced:
        return False
    # It was on its way when the probe was given up.
    return any(other.failed or other.unplaced for other in all_states)
