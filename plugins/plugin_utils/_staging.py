"""Stages one dataset on all of a task's hosts."""

from __future__ import annotations

import secrets
import time
from typing import Any

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    FleetError,
    Json,
    as_dicts,
    failure,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import request
from ansible_collections.gpufleet.ops.plugins.module_utils._common.text import some
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset import node, swarm
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.download import shown
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.origins import archive_source
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.progress import progress_line
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.rclone import SHIPPED
from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.spec import checked_dest, spec_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._bundle import bundle
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet, findings_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rclone import rclone_for
from ansible_collections.gpufleet.ops.plugins.plugin_utils._upload import Upload

_PORTS = range(20000, 29400)
_POLL = 10  # seconds between progress lines
_SILENCE = 30  # seconds after which a host is given up; if it lives, its transfer goes on


class Staging:
    def __init__(self, options: Json, fleet: Fleet, display: Any, *, check_mode: bool) -> None:
        self._options, self._fleet, self._display, self._check_mode = options, fleet, display, check_mode
        self._dest = checked_dest(options["dest"])
        self._upload: Upload | None = None
        self._spec: Json = {}
        self.results: dict[str, Json] = {}
        self.found: dict[str, Json] = {}  # what each host had before

    def run(self) -> None:
        hosts = self._fleet.taking_part(self._options["hosts"])
        if self._options["state"] == "present":
            self._spec = spec_of(self._options)
            if self._spec["kind"] == "controller":
                self._upload = Upload(self._spec)
                self._spec = self._upload.spec
        while True:
            (self._stage if self._spec else self._remove)(hosts)
            if not (hosts := [host for host in hosts if host not in self.results]):
                return
            if self._check_mode:
                self.results.update(
                    {host: self._result(changed=True, msg="A transfer is under way.") for host in hosts}
                )
                return
            self._display.display(f"{self._dest}: waiting for another run's transfer on {some(hosts)}")
            time.sleep(_POLL / 2)

    def _remove(self, hosts: list[str]) -> None:
        for host, answer in self._ask(
            {host: request(node.remove, dest=self._dest, check_mode=self._check_mode) for host in hosts}
        ).items():
            diff = {"before": {self._dest: "present"}, "after": {self._dest: "absent"}} if answer["changed"] else {}
            self.results[host] = self._result(
                changed=answer["changed"], diff=diff, findings=as_dicts(findings_of(host, answer))
            )

    def _stage(self, hosts: list[str]) -> None:
        found, wanted, listed_by = self._inspect(hosts)
        self.found.update(found)
        if wanted is None:  # in check mode, and no host has rclone yet
            self.results.update({host: self._would_change(each) for host, each in found.items()})
            return
        roles = swarm.roles(found, wanted, archive=wanted["archive"], peers=self._options["peers"])
        for host, each in found.items():
            if swarm.is_current(each, wanted) and (host not in roles or not each["untidy"]):
                self.results[host] = self._held(each["held"], changed=False)
            elif self._check_mode:
                self.results[host] = self._would_change(each)
        if roles and not self._check_mode:
            needy = [host for host, role in roles.items() if host in role["needy"]]
            self._ship_rclone({host: found[host] for host in needy})
            self._send_upload([host for host in needy if not roles[host]["holders"]])
            failed = {host for host in needy if host in self.results}
            if not failed or not self._upload:  # else nobody is upstream, and the next pass chooses another host
                self._transfer({host: role for host, role in roles.items() if host not in failed}, found, listed_by)

    def _inspect(self, hosts: list[str]) -> tuple[dict[str, Json], Json | None, str | None]:
        """What each host has, what it should have, and who listed the origin. One host looks at the origin for all."""
        wanted, found = self._wanted_without_looking(), dict[str, Json]()

        def ask(looker: str | None, others: list[str]) -> None:
            found.update(
                self._ask(
                    {
                        host: request(
                            node.inspect, spec=self._spec, look_at_origin=host == looker, check_mode=self._check_mode
                        )
                        for host in others
                    }
                )
            )

        ask(None if wanted else next(iter(hosts), None), hosts)
        while not wanted and found:
            looker = next((host for host in found if "origin" in found[host]), None)
            if looker:
                origin = found[looker]["origin"]
                return found, {**origin, "digest": None if origin["archive"] else self._tree_checksum()}, looker
            looker = max(found, key=lambda host: found[host]["has_rclone"])
            if not found[looker]["has_rclone"] and self._check_mode:
                return found, None, None
            self._ship_rclone({looker: found.pop(looker)})
            if looker not in self.results:
                ask(looker, [looker])
            if looker in found and "origin" not in found[looker]:
                del found[looker]
                self._fail(
                    looker,
                    [
                        Finding(
                            "rclone_missing",
                            f"{looker} cannot run the rclone that it got.",
                            "Set rclone to one for its processor.",
                        )
                    ],
                )
        return found, wanted, None

    def _wanted_without_looking(self) -> Json | None:
        if self._upload:
            return self._upload.wanted
        if self._spec["kind"] == "http":
            return {"archive": True, "source": archive_source(self._spec)}
        if self._spec["kind"] == "s3" and self._spec["checksum"]:
            return {"archive": False, "digest": self._tree_checksum()}
        return None

    def _tree_checksum(self) -> str | None:
        checksum: str | None = self._spec["checksum"]
        if checksum and not checksum.startswith("sha256:"):
            message = f"The checksum of the folder {shown(self._spec['src'])} is {checksum.partition(':')[0]}."
            raise FleetError("bad_option", message, "Use the sha256 digest that a run without checksum reports.")
        return checksum

    def _ship_rclone(self, found: dict[str, Json]) -> None:
        lacking = {host: each["processor"] for host, each in found.items() if not each["has_rclone"]}
        programs = {each: rclone_for(each, self._options, self._display.warning) for each in set(lacking.values())}
        folder = SHIPPED.rpartition("/")[0]
        self._copy(
            {host: {"src": str(programs[each]), "dest": f"{folder}/", "mode": "0755"} for host, each in lacking.items()}
        )

    def _send_upload(self, hosts: list[str]) -> None:
        if not self._upload or not hosts:
            return
        with self._upload.archive() as archive:
            asked = request(node.make_room, spec=self._spec, size=archive.stat().st_size)
            places = self._ask(dict.fromkeys(hosts, asked))
            self._copy(
                {host: {"src": str(archive), "dest": place["upload"], "mode": "0600"} for host, place in places.items()}
            )

    def _transfer(self, roles: dict[str, Json], found: dict[str, Json], listed_by: str | None) -> None:
        transfer, started = secrets.token_hex(8), time.monotonic()
        common: Json = {"id": transfer, "secret": secrets.token_hex(32), "listed_by": listed_by}
        common["port"] = self._options["peer_port"] or secrets.choice(_PORTS)
        address = {
            host: self._fleet.host_variables(host, "gpu_address")["gpu_address"] or found[host]["address"]
            for host in found
        }
        program = bundle("_dataset.worker", "_dataset/*.py", "_common/*.py")
        statuses = self._ask(
            {
                host: request(
                    node.start,
                    spec=self._spec,
                    swarm={
                        **common,
                        **role,
                        "me": host,
                        "addresses": {each: address[each] for each in swarm.members(role)},
                    },
                    damaged=(found[host]["held"] or {}).get("damaged", []),
                    program=program,
                    seconds=_POLL if len(roles) == 1 else 0,  # with few forks, waiting here would hold up the rest
                )
                for host, role in roles.items()
            }
        )
        heard = dict.fromkeys(statuses, time.monotonic())
        while running := [host for host, status in statuses.items() if status["running"]]:
            unfinished = [host for host in running if not {"result", "failure"} & statuses[host].keys()]
            if unfinished and time.monotonic() - started > _POLL:
                self._display.display(progress_line(self._dest, statuses.values(), time.monotonic() - started))
            seconds = _POLL / self._fleet.task.turns_for(len(running))
            asked = request(node.poll, dest=self._dest, transfer=transfer, seconds=seconds, finish=not unfinished)
            for host, answer in self._call(dict.fromkeys(running, asked), timeout=_POLL + _SILENCE // 2).items():
                lost = answer.get("unreachable") or answer.get("timedout")
                if "running" in answer:
                    heard[host] = time.monotonic()
                    statuses[host] = {**answer, "running": answer["running"] and bool(unfinished)}
                elif not lost or time.monotonic() - heard[host] > _SILENCE:
                    statuses[host]["running"] = False
                    if host in unfinished:
                        self._fail(host, findings_of(host, answer))
        for host, status in statuses.items():
            if "failure" in status:
                self._fail(host, [Finding(**status["failure"])])
            elif "result" in status:
                self.results.setdefault(host, self._transferred(status, found[host]))

    def _call(self, requests: dict[str, Json], timeout: int = 0) -> dict[str, Json]:
        return self._fleet.task.run_module("gpufleet.ops._dataset_node", requests, timeout=timeout)

    def _ask(self, requests: dict[str, Json]) -> dict[str, Json]:
        """The answers. A host that fails has its result, and one that is busy has none yet."""
        answers = self._call(requests)
        return {host: each for host, each in self._sift(answers).items() if not each.get("busy")}

    def _copy(self, arguments: dict[str, Json]) -> None:
        self._sift(self._fleet.task.run_module("ansible.builtin.copy", arguments))

    def _sift(self, answers: dict[str, Json]) -> dict[str, Json]:
        bad = {host for host, answer in answers.items() if answer.get("failed") or answer.get("unreachable")}
        for host in bad:
            self._fail(host, findings_of(host, answers[host]))
        return {host: answer for host, answer in answers.items() if host not in bad}

    def _fail(self, host: str, findings: list[Finding]) -> None:
        # A host that only served has its dataset, whatever became of it since.
        self.results.setdefault(host, self._result(changed=False, **failure([each.on(host) for each in findings])))

    def _result(self, **values: object) -> Json:
        return {"dest": self._dest, "findings": [], **values}

    def _held(self, held: Json, **values: object) -> Json:
        return self._result(
            **{**_state(held), "path": held["path"], "bytes_from_origin": 0, "bytes_from_peers": 0, **values}
        )

    def _transferred(self, status: Json, before: Json) -> Json:
        result, moved = status["result"], {f"bytes_from_{name}": size for name, size in status["moved"].items()}
        diff = self._diff(before, _state(result)) if result["changed"] else {}
        return self._held(result, changed=result["changed"], diff=diff, **moved)

    def _would_change(self, found: Json) -> Json:
        after = {"from": shown(self._spec["src"]), "checksum": self._spec["checksum"]}
        if found["foreign"]:
            message = f"{self._dest} is not ours. A real run accepts it if it is this dataset, and fails if not."
            return self._result(
                changed=False, findings=as_dicts([Finding("dest_not_ours", message, "None yet.", "warning")])
            )
        return self._result(changed=True, diff=self._diff(found, after))

    def _diff(self, found: Json, after: Json) -> Json:
        before = {**_state(found["held"]), "damaged": len(found["held"]["damaged"])} if found["held"] else {}
        return {"before_header": self._dest, "before": before, "after_header": self._dest, "after": after}


def _state(held: Json) -> Json:
    return {key: held[key] for key in ("digest", "files", "bytes")}
