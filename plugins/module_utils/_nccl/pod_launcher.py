"""Runs the probe as pods."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from contextlib import suppress

from .._common.findings import FleetError, Json
from .._kube.api import Api, in_parallel
from .._kube.kinds import EVENT, JOB, POD, SERVICE
from . import manifests
from .outcome import Outcome, Target
from .pod_state import PodState, pod_state
from .settings import probe_settings

_POLL = 0.5
_SPARE = 30  # seconds by which Kubernetes' deadline trails ours
_AFTER_A_CRASH = 5  # seconds for the other pods to report it


class PodProbe:
    """One probe across a group of nodes."""

    def __init__(self, api: Api, group: list[Target], program: str, options: Json) -> None:
        self._api, self._options, self._namespace = api, options, options["namespace"]
        self._id = f"nccl-{secrets.token_hex(4)}"
        self._targets = {f"{self._id}-{rank}": target for rank, target in enumerate(group)}
        master = f"{self._id}-0.{self._id}.{self._namespace}.svc"
        self._jobs = [
            manifests.job(
                self._id,
                name,
                target,
                probe_settings(options, group, rank, master, manifests.MASTER_PORT),
                program,
                options,
            )
            for rank, (name, target) in enumerate(self._targets.items())
        ]
        self._pods: dict[str, Json] = {}

    def run(self) -> dict[str, Outcome]:
        try:
            jobs = self._apply_jobs(self._options["timeout"])
            self._api.apply(SERVICE, manifests.service(self._id, self._namespace, jobs))
            states = self._watch()
            outcomes = in_parallel(lambda name: self._outcome(name, states), states)
            return {self._targets[name].host: outcome for name, outcome in zip(states, outcomes)}
        finally:
            with suppress(FleetError):  # the Jobs' deadline does it otherwise
                self._remove()

    def _apply_jobs(self, deadline: float) -> list[Json]:
        return in_parallel(
            lambda job: self._api.apply(JOB, manifests.with_deadline(job, deadline + _SPARE)), self._jobs
        )

    def _watch(self) -> dict[str, PodState]:
        """Wait until the probe has ended or cannot end. Time spent pulling the image is counted apart."""
        timeout, start = self._options["timeout"], time.monotonic()
        pulled_for = extended_by = elapsed = 0.0
        crashed_at = None
        while True:
            states = self._states()
            before, elapsed = elapsed, time.monotonic() - start
            if any(state.pulling for state in states.values()):
                pulled_for += elapsed - before
            if pulled_for - extended_by > _SPARE / 2:
                extended_by = pulled_for
                self._apply_jobs(timeout + extended_by)
            if crashed_at is None and any(state.exit_code or state.hopeless for state in states.values()):
                crashed_at = elapsed
            if (
                all(state.exit_code is not None or state.hopeless for state in states.values())
                or (crashed_at is not None and elapsed - crashed_at > _AFTER_A_CRASH)
                or elapsed - pulled_for > timeout
                or pulled_for > self._options["pull_timeout"]
            ):
                return states
            time.sleep(_POLL)

    def _states(self) -> dict[str, PodState]:
        self._pods = self._list_pods()
        states = {name: pod_state(target.node, self._pods.get(name), []) for name, target in self._targets.items()}
        if all(state.started for state in states.values()):
            return states
        events = defaultdict(list)
        for event in sorted(self._api.each(EVENT, self._namespace), key=lambda event: event["metadata"]["name"]):
            subject = event["involvedObject"]
            name = subject.get("name", "")
            events[name.rpartition("-")[0] if subject.get("kind") == POD.name else name].append(event)
        return {
            name: pod_state(target.node, self._pods.get(name), events[name]) for name, target in self._targets.items()
        }

    def _list_pods(self) -> dict[str, Json]:
        pods = self._api.each(POD, self._namespace, labelSelector=f"{manifests.PROBE_LABEL}={self._id}")
        return {pod["spec"]["hostname"]: pod for pod in pods}

    def _outcome(self, name: str, states: dict[str, PodState]) -> Outcome:
        state = states[name]
        if not state.started:
            cut_short = not state.hopeless and any(other.hopeless or other.exit_code for other in states.values())
            return Outcome(fault=None if cut_short else state.obstacle)
        try:
            return Outcome(self._api.pod_log(self._pods[name]["metadata"]["name"], self._namespace), state.exit_code)
        except FleetError as error:
            return Outcome(fault=error.finding)

    def _remove(self) -> None:
        """Delete the probe, and wait for its GPUs to be free for whatever comes next."""
        in_parallel(lambda name: self._api.delete(JOB, name, self._namespace), self._targets)
        self._api.delete(SERVICE, self._id, self._namespace)
        deadline = time.monotonic() + _SPARE
        while self._list_pods() and time.monotonic() < deadline:
            time.sleep(_POLL)
