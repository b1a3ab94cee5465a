"""Starts a transfer's workers on the nodes, and follows them to the end."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from ...module_utils._common.findings import Finding
from ...module_utils._common.module import request
from ...module_utils._common.network import SPARE_PORTS
from ...module_utils._dataset import node
from ...module_utils._dataset.protocol import (
    Assignment,
    Inspection,
    Role,
    Status,
    Swarm,
    WorkerReply,
    has_outcome,
)
from ...module_utils._dataset.spec import Spec
from .._common.fleet import Answer, Fleet
from .hosts import Hosts, figures
from .progress import progress_line
from .results import Diff
from .swarm import members

# All in seconds.
_POLL = 10  # for one round of polls in a small fleet, and so between progress lines
_POLL_SLACK = 15  # beyond its wait, after which a poll is given up
_SILENCE = 30  # after which a host is given up; if it lives, its transfer goes on
_START_ONE_TURN = 5  # for Ansible to start as many workers as it has forks

# A round costs more in a large fleet, so it lasts longer. The longest is half a worker's lease.
_HOSTS_TO_DOUBLE_A_ROUND = 32
_LONGEST_ROUND = 3  # times _POLL


@dataclass(frozen=True)
class TransferSettings:
    """What is the same for all the workers of a transfer."""

    spec: Spec
    port: int | None  # None picks one
    source: str | None  # this and the next as in Swarm
    listed_by: str | None


@dataclass
class _Worker:
    """What the controller knows of one."""

    running: bool  # and still to be polled
    status: Status | None
    heard_at: float  # by time.monotonic()
    lost_start: list[Finding] | None = None  # why its start got no answer, until a poll gets one


class Workers:
    """Those of one transfer."""

    def __init__(
        self, hosts: Hosts, inspections: Mapping[str, Inspection], say: Callable[[str], None]
    ) -> None:
        self._hosts = hosts
        self._inspections = inspections
        self._say = say
        self._id = secrets.token_hex(8)
        self._began = time.monotonic()
        self._workers: dict[str, _Worker] = {}

    def run(self, settings: TransferSettings, roles: Mapping[str, Role]) -> None:
        """Each host in `roles` gets its result, unless it is busy with another run."""
        self._start(settings, roles)
        while any(worker.running for worker in self._workers.values()):
            self._poll()
        for host, worker in self._workers.items():
            if worker.status:
                self._record_outcome(host, worker.status)

    def _start(self, settings: TransferSettings, roles: Mapping[str, Role]) -> None:
        waits = waits_at_start(self._hosts.fleet, list(roles))
        requests = {}
        for host, swarm in self._swarms(settings, roles).items():
            held = self._inspections[host]["held"]
            damaged = held["damaged"] if held else []
            assignment = Assignment(spec=settings.spec, swarm=swarm, damaged=damaged)
            requests[host] = request(node.start, assignment=assignment, seconds=waits.get(host, 0))
        answers = self._hosts.call(requests)
        for host in waits:
            if _is_unreachable(answers[host]):  # the transfer may outlast the connection
                findings = answers.pop(host).findings
                self._workers[host] = _Worker(True, None, time.monotonic(), findings)
        for host, reply in self._hosts.replies(answers).items():
            self._workers[host] = _Worker(reply["running"], reply["status"], time.monotonic())

    def _swarms(self, settings: TransferSettings, roles: Mapping[str, Role]) -> dict[str, Swarm]:
        address_of = cache(self._address_of)
        port = settings.port or secrets.choice(SPARE_PORTS)
        secret = secrets.token_hex(32)
        # The controller says nothing more until it has started them all.
        start_grace = _START_ONE_TURN * self._hosts.fleet.turns_for(len(roles))
        start_grace += math.ceil(_round_for(len(roles)))
        swarms = {}
        for host, role in roles.items():
            swarms[host] = Swarm(
                **role,
                id=self._id,
                me=host,
                addresses={member: address_of(member) for member in members(role)},
                port=port,
                secret=secret,
                source=settings.source,
                listed_by=settings.listed_by,
                start_grace=start_grace,
            )
        return swarms

    def _address_of(self, host: str) -> str:
        declared: str | None = self._hosts.fleet.host_variables(host, "gpu_address")["gpu_address"]
        return declared or self._inspections[host]["address"]

    def _poll(self) -> None:
        """One round. Once every worker has its outcome, it tells those that serve to stop."""
        running = [host for host, worker in self._workers.items() if worker.running]
        finish = all(has_outcome(self._workers[host].status) for host in running)
        if not finish:
            self._show_progress()

        seconds = _round_for(len(self._workers)) / self._hosts.fleet.turns_for(len(running))
        poll = request(
            node.poll, dest=self._hosts.dest, transfer=self._id, seconds=seconds, finish=finish
        )
        timeout = math.ceil(max(seconds, _POLL)) + _POLL_SLACK
        answers = self._hosts.call(dict.fromkeys(running, poll), timeout=timeout)
        for host, answer in answers.items():
            if answer.reply is None:
                self._on_failed_poll(host, answer)
                continue
            still_running = answer.reply["running"] and not finish
            self._workers[host] = _Worker(still_running, answer.reply["status"], time.monotonic())

    def _on_failed_poll(self, host: str, answer: Answer[WorkerReply]) -> None:
        worker = self._workers[host]
        patience = _SILENCE + _round_for(len(self._workers)) - _POLL
        if _is_unreachable(answer) and time.monotonic() - worker.heard_at <= patience:
            return  # it may come back
        worker.running = False
        if not has_outcome(worker.status):
            self._hosts.fail(host, worker.lost_start or answer.findings)

    def _show_progress(self) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed > _POLL:
            statuses = [worker.status for worker in self._workers.values()]
            self._say(progress_line(self._hosts.dest, statuses, elapsed))

    def _record_outcome(self, host: str, status: Status) -> None:
        if "failure" in status:
            self._hosts.fail(host, [Finding.from_dict(status["failure"])])
        elif "result" in status:
            version = status["result"]
            result = self._hosts.staged_result(host, version)
            result["changed"] = version["changed"]
            result["bytes_from_origin"] = status["moved"]["origin"]
            result["bytes_from_peers"] = status["moved"]["peers"]
            result["diff"] = Diff()
            if version["changed"]:
                result["diff"] = self._hosts.diff(self._inspections[host], figures(version))
            self._hosts.set_result(host, result)


def waits_at_start(fleet: Fleet, hosts: list[str]) -> dict[str, float]:
    """A short transfer ends while its start waits, and then needs no poll.

    Where the forks are too few for all, the last hosts wait, and leave one fork for the rest.
    """
    if len(hosts) == 1:
        return {hosts[0]: _POLL}
    # Not a whole round: only the first poll tells the workers to give up a peer that is dead.
    seconds = _round_for(len(hosts)) / 2
    waiting = len(hosts)
    if fleet.turns_for(waiting) > 1:
        while waiting and fleet.turns_for(waiting + 1) > 1:
            waiting -= 1
    return dict.fromkeys(hosts[len(hosts) - waiting :], seconds)


def _is_unreachable(answer: Answer[WorkerReply]) -> bool:
    return any(finding.code == "unreachable" for finding in answer.findings)


def _round_for(hosts: int) -> float:
    """The seconds for one round of polls."""
    return _POLL * min(1 + hosts / _HOSTS_TO_DOUBLE_A_ROUND, _LONGEST_ROUND)
