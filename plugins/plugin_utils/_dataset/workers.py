"""Starts a transfer's workers on the nodes, and follows them to the end."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable

from ...module_utils._common.findings import Finding, Json
from ...module_utils._common.module import request
from ...module_utils._common.network import SPARE_PORTS
from ...module_utils._dataset import node
from .._common.bundle import bundle
from .._common.fleet import findings_of
from . import swarm
from .hosts import Hosts, figures
from .progress import progress_line

_POLL = 10  # seconds between progress lines
_SECONDS_A_TURN = 5
_SILENCE = 30  # seconds after which a host is given up; if it lives, its transfer goes on


class Workers:
    def __init__(self, hosts: Hosts, found: dict[str, Json], say: Callable[[str], None]) -> None:
        self._hosts, self._found, self._say = hosts, found, say
        self._id, self._began = secrets.token_hex(8), time.monotonic()

    def run(
        self, spec: Json, roles: dict[str, Json], port: int | None, listed_by: str | None
    ) -> None:
        common: Json = {
            "secret": secrets.token_hex(32),
            "port": port or secrets.choice(SPARE_PORTS),
            "listed_by": listed_by,
        }
        # The controller says nothing more until it has started them all.
        common["start_grace"] = _SECONDS_A_TURN * self._hosts.fleet.turns_for(len(roles))
        statuses = self._start(spec, roles, common)
        self._follow(statuses)
        for host, status in statuses.items():
            if "failure" in status:
                self._hosts.fail(host, [Finding(**status["failure"])])
            elif result := status.get("result"):
                moved = {f"bytes_from_{source}": size for source, size in status["moved"].items()}
                diff = (
                    self._hosts.diff(self._found[host], figures(result))
                    if result["changed"]
                    else {}
                )
                self._hosts.settle_holding(
                    host, result, changed=result["changed"], diff=diff, **moved
                )

    def _start(self, spec: Json, roles: dict[str, Json], common: Json) -> dict[str, Json]:
        program = bundle("_dataset.worker")
        address = {
            host: self._hosts.fleet.host_variables(host, "gpu_address")["gpu_address"]
            or found["address"]
            for host, found in self._found.items()
        }
        requests = {}
        for host, role in roles.items():
            addresses = {each: address[each] for each in swarm.members(role)}
            requests[host] = request(
                node.start,
                spec=spec,
                swarm={**common, **role, "id": self._id, "me": host, "addresses": addresses},
                damaged=(self._found[host]["held"] or {}).get("damaged", []),
                program=program,
                seconds=_POLL
                if len(roles) == 1
                else 0,  # with few forks, waiting here would hold up the rest
            ).as_options()
        return self._hosts.ask(requests)

    def _follow(self, statuses: dict[str, Json]) -> None:
        """Poll until every worker has its outcome, then tell those that still serve to stop."""
        dest, heard = self._hosts.dest, dict.fromkeys(statuses, time.monotonic())
        while running := [host for host, status in statuses.items() if status["running"]]:
            unfinished = [
                host for host in running if not {"result", "failure"} & statuses[host].keys()
            ]
            if unfinished and (elapsed := time.monotonic() - self._began) > _POLL:
                self._say(progress_line(dest, statuses.values(), elapsed))
            seconds = _POLL / self._hosts.fleet.turns_for(len(running))
            asked = request(
                node.poll, dest=dest, transfer=self._id, seconds=seconds, finish=not unfinished
            ).as_options()
            for host, answer in self._hosts.call(
                dict.fromkeys(running, asked), _POLL + _SILENCE // 2
            ).items():
                may_return = answer.get("unreachable") or answer.get("timedout")
                if "running" in answer:
                    heard[host] = time.monotonic()
                    statuses[host] = {**answer, "running": answer["running"] and bool(unfinished)}
                elif not may_return or time.monotonic() - heard[host] > _SILENCE:
                    statuses[host]["running"] = False
                    if host in unfinished:
                        self._hosts.fail(host, findings_of(host, answer))
