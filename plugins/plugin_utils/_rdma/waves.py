"""Runs trials on the hosts.

A wave is one task on some hosts. In it, each host takes a few turns. All its adapters work in the
same turn, but an adapter has only one trial in a turn.
"""

from __future__ import annotations

import secrets
import shlex
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from ...module_utils._common.findings import Finding
from ...module_utils._common.module import request
from ...module_utils._common.network import SPARE_PORTS
from ...module_utils._rdma.on_host import run_jobs, turn_seconds
from ...module_utils._rdma.protocol import Job, JobReply, Limits
from .._common.fleet import Fleet, ask
from .._nccl.deadline import require_time_for
from .commands import client_command, server_command
from .endpoints import Endpoint
from .options import RdmaOptions
from .survey import PROBE_MODULE, Host, busy
from .trials import Replies, Trial

Wave = list[list[Trial]]  # by turn

MOST_TURNS = 4  # only between waves does the check learn that a host is gone
_MOST_JOBS_OF_A_HOST = 400  # each listens on a TCP port of its own
# A job has two commands. Each may wait for its partner, and then overrun.
_SLOWEST_TURN = 4


@dataclass
class WaveOutcome:
    replies: dict[Trial, Replies] = field(default_factory=dict)  # if both its hosts took part
    logs: dict[Trial, str] = field(default_factory=dict)  # of the same trials
    dropped: dict[str, Finding] = field(default_factory=dict)  # by host, why it took no part


class Backlog:
    """The trials of a round that have yet to run."""

    def __init__(self, trials: list[Trial]) -> None:
        # Each is under the first of its two hosts, so a full wave need not look at most.
        self._by_host: dict[str, list[Trial]] = defaultdict(list)
        self.add(trials)

    def add(self, trials: list[Trial]) -> None:
        for trial in trials:
            self._by_host[_host_names(trial)[0]].append(trial)

    def next_wave(self, most_hosts: int, dropped: Container[str]) -> Wave:
        """Takes out the trials that can run now, and forgets those of dropped hosts.

        It is empty if none is left.
        """
        wave = _WavePlan(most_hosts)
        for host in sorted(self._by_host):
            if not wave.has_room_for([host]):
                continue
            # Sorted, so that the rails of two hosts stay together.
            for trial in sorted(self._by_host.pop(host), key=_host_names):
                if any(name in dropped for name in _host_names(trial)):
                    continue
                if not wave.take(trial):
                    self._by_host[host].append(trial)
        return [turn for turn in wave.turns if turn]


class _WavePlan:
    def __init__(self, most_hosts: int) -> None:
        self.turns: Wave = [[] for _turn in range(MOST_TURNS)]
        self._most_hosts = most_hosts
        self._hosts: set[str] = set()
        self._turns_of_slot: dict[tuple[str, str], set[int]] = defaultdict(set)

    def has_room_for(self, hosts: list[str]) -> bool:
        newcomers = set(hosts) - self._hosts
        return len(self._hosts) + len(newcomers) <= self._most_hosts

    def take(self, trial: Trial) -> bool:
        """False if it must wait for a later wave."""
        taken = self._turns_of_slot[trial.first.slot] | self._turns_of_slot[trial.second.slot]
        free = set(range(MOST_TURNS)) - taken
        if not free or not self.has_room_for(_host_names(trial)):
            return False
        self._hosts.update(_host_names(trial))
        self.turns[min(free)].append(trial)
        for endpoint in trial:
            self._turns_of_slot[endpoint.slot].add(min(free))
        return True


def run_wave(wave: Wave, fleet: Fleet, options: RdmaOptions) -> WaveOutcome:
    jobs = _jobs(wave, options)
    limits = Limits(seconds=options["seconds"], timeout=options["timeout"])
    hosts = {endpoint.host.name: endpoint.host for _trial, endpoint in jobs}
    # By host and turn, whose job each is.
    order: dict[str, list[list[tuple[Trial, Endpoint]]]] = {}
    for name in hosts:
        order[name] = [[] for _turn in wave]
    for number, turn in enumerate(wave):
        for trial in turn:
            for endpoint in trial:
                order[endpoint.host.name][number].append((trial, endpoint))

    requests = {}
    for name, host in hosts.items():
        turns = []
        for parts in order[name]:
            turns.append([jobs[part] for part in parts])
        has_gpus = bool(host.facts["gpus"])
        requests[name] = request(
            run_jobs, turns=turns, limits=limits, hardware=host.health_options, has_gpus=has_gpus
        )
    timeout = _longest_seconds(wave, limits, list(hosts.values()))
    require_time_for(timeout)
    # A fork for each host, as they wait for each other.
    answers = ask(fleet, PROBE_MODULE, requests, forks=len(requests), timeout=timeout)

    outcome = WaveOutcome()
    replies: dict[Trial, Replies] = defaultdict(dict)
    for name, answer in answers.items():
        if answer.reply is None:
            outcome.dropped[name] = answer.findings[0]
        elif answer.reply["busy_with"]:
            outcome.dropped[name] = busy(name, answer.reply["busy_with"])
        else:
            for parts, of_turn in zip(order[name], answer.reply["turns"]):
                for (trial, endpoint), reply in zip(parts, of_turn):
                    replies[trial][endpoint] = reply

    for trial, of_trial in replies.items():
        if len(of_trial) == len(trial):
            outcome.replies[trial] = of_trial
            logs = [_log(each, jobs[trial, each], of_trial[each]) for each in trial]
            outcome.logs[trial] = "".join(logs)
    return outcome


def _jobs(wave: Wave, options: RdmaOptions) -> dict[tuple[Trial, Endpoint], Job]:
    """No TCP port is used twice, or an early client would meet the server of the turn before."""
    first_port = options["tcp_port"] or secrets.choice(SPARE_PORTS[:-_MOST_JOBS_OF_A_HOST])
    next_port: dict[str, int] = defaultdict(lambda: first_port)
    jobs = {}
    for turn in wave:
        for trial in turn:
            for endpoint in trial:
                nic = endpoint.nic
                jobs[trial, endpoint] = Job(device=nic["name"], port=nic["port"], commands=[])
            for client, server in (trial, reversed(trial)):
                tcp_port = next_port[server.host.name]
                next_port[server.host.name] += 1
                writing = client_command(client, server, tcp_port, options)
                jobs[trial, client]["commands"].append(writing)
                jobs[trial, server]["commands"].append(server_command(server, tcp_port, options))
    return jobs


def _longest_seconds(wave: Wave, limits: Limits, hosts: list[Host]) -> int:
    """A host keeps to its own limits. This one is for a host that hangs."""
    asking_the_driver = 3 * max(host.health_options["timeout"] for host in hosts)
    return round(asking_the_driver) + len(wave) * _SLOWEST_TURN * turn_seconds(limits)


def _host_names(trial: Trial) -> list[str]:
    return sorted(endpoint.host.name for endpoint in trial)


def _log(endpoint: Endpoint, job: Job, reply: JobReply) -> str:
    """With each command as it can be typed again."""
    log = ""
    for command, run in zip(job["commands"], reply["runs"]):
        ending = "out of time" if run["exit_code"] is None else f"exit code {run['exit_code']}"
        log += f"{endpoint.host.name}$ {shlex.join(command)}\n{run['log']}[{ending}]\n\n"
    return log
