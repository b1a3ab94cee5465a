"""Stages one dataset on all of a task's hosts."""

from __future__ import annotations

import time
from typing import Any

from ...module_utils._common.findings import Finding, FleetError, Json, as_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import some
from ...module_utils._dataset import node
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.origins import archive_source
from ...module_utils._dataset.rclone import SHIPPED
from .._common.fleet import Fleet, findings_of
from . import swarm
from .hosts import Hosts
from .rclone import rclone_for
from .spec import checked_dest, spec_of
from .upload import Upload
from .workers import Workers

_PAUSE = 5  # seconds between looks at a host that another run is busy with
_MOST_LOOKERS = 2  # if so many cannot read the origin, the fault is not theirs


class Staging:
    def __init__(self, options: Json, fleet: Fleet, display: Any, *, check_mode: bool) -> None:
        self._options, self._display, self._check_mode = options, display, check_mode
        self._hosts = Hosts(fleet, checked_dest(options["dest"]))
        self._spec = spec_of(options) if options["state"] == "present" else {}
        self._upload = Upload(self._spec) if self._spec.get("kind") == "controller" else None
        if self._upload:
            self._spec = self._upload.spec
        self.found: dict[str, Json] = {}  # what each host had before

    def run(self) -> dict[str, Json]:
        hosts, waiting = self._hosts, self._hosts.fleet.taking_part(self._options["hosts"])
        while True:
            (self._stage if self._spec else self._remove)(waiting)
            waiting = [host for host in waiting if host not in hosts.results]
            if not waiting or self._check_mode:
                break
            self._display.display(
                f"{hosts.dest}: waiting for another run's transfer on {some(waiting)}"
            )
            time.sleep(_PAUSE)
        for host in waiting:
            hosts.settle(host, changed=True, msg="A transfer is under way.")
        self.found.update({host: {"held": None} for host in hosts.lacking})
        return hosts.results

    def _remove(self, names: list[str]) -> None:
        dest = self._hosts.dest
        asked = request(node.remove, dest=dest, check_mode=self._check_mode).as_options()
        for host, answer in self._hosts.ask(dict.fromkeys(names, asked)).items():
            diff = (
                {"before": {dest: "present"}, "after": {dest: "absent"}}
                if answer["changed"]
                else {}
            )
            self._hosts.settle(
                host,
                changed=answer["changed"],
                diff=diff,
                findings=as_dicts(findings_of(host, answer)),
            )

    def _stage(self, names: list[str]) -> None:
        wanted, listed_by = self._wanted_without_looking(), None
        found = self._inspect(names, looker=None if wanted else next(iter(names), None))
        self.found.update(found)
        if not wanted and (listed_by := self._find_looker(found)):
            origin = found[listed_by]["origin"]
            wanted = {**origin, "digest": None if origin["archive"] else self._tree_checksum()}
        for host, each in found.items():
            if wanted and swarm.is_current(each, wanted) and not each["untidy"]:
                self._hosts.settle_holding(host, each["held"])
            elif self._check_mode:
                self._foresee(host, each)
        if wanted and not self._check_mode:
            self._transfer(found, wanted, listed_by, peers=self._options["peers"])
            # Peers are the only way from the first host to the others, so where they failed, each gets an upload.
            results = self._hosts.results
            cut_off = [
                host
                for host in found
                if any(
                    each["code"] == "upload_needed"
                    for each in results.get(host, {}).get("findings", [])
                )
            ]
            for host in cut_off:
                del results[host]
            self._transfer({host: found[host] for host in cut_off}, wanted, listed_by, peers=False)

    def _inspect(self, names: list[str], looker: str | None) -> dict[str, Json]:
        spec, check_mode = self._spec, self._check_mode
        return self._hosts.ask(
            {
                host: request(
                    node.inspect, spec=spec, look_at_origin=host == looker, check_mode=check_mode
                ).as_options()
                for host in names
            }
        )

    def _find_looker(self, found: dict[str, Json]) -> str | None:
        """The host that has looked at the origin for all. Those that fail at it leave `found`."""
        failed = []
        while found:
            host = max(found, key=lambda each: ("origin" in found[each], found[each]["has_rclone"]))
            if "origin" in found[host]:
                return host
            if self._check_mode and not found[host]["has_rclone"]:
                return None
            self._ship_rclone({host: found.pop(host)})
            answer = (
                None
                if host in self._hosts.results
                else self._inspect([host], looker=host).get(host)
            )
            if answer and "origin" in answer:
                found[host] = answer
            elif answer:
                message = f"{host} cannot run the rclone that it got."
                self._hosts.fail(
                    host,
                    [Finding("rclone_missing", message, "Set rclone to one for its processor.")],
                )
            failed += [
                each
                for each in self._hosts.results.get(host, {}).get("findings", [])
                if each["code"] != "unreachable"
            ]
            if len(failed) >= _MOST_LOOKERS:
                while found:
                    self._hosts.fail(found.popitem()[0], [Finding(**failed[-1])])
        return None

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
            raise FleetError(
                "bad_option", message, "Use the sha256 digest that a run without checksum reports."
            )
        return checksum

    def _foresee(self, host: str, found: Json) -> None:
        if found["foreign"]:
            message = f"{self._hosts.dest} is not ours. A real run accepts it if it is this dataset, and fails if not."
            self._hosts.settle(
                host,
                findings=as_dicts(
                    [Finding("dest_not_ours", message, "None yet.", "warning", host)]
                ),
            )
        else:
            after = {"from": shown(self._spec["src"]), "checksum": self._spec["checksum"]}
            self._hosts.settle(host, changed=True, diff=self._hosts.diff(found, after))

    def _transfer(
        self, found: dict[str, Json], wanted: Json, listed_by: str | None, *, peers: bool
    ) -> None:
        roles = swarm.roles(found, wanted, archive=wanted["archive"], peers=peers)
        needy = [host for host, role in roles.items() if host in role["needy"]]
        self._ship_rclone({host: found[host] for host in needy})
        self._send_upload([host for host in needy if not roles[host]["holders"]])
        failed = self._hosts.results.keys() & needy
        if roles and not (
            failed and self._upload
        ):  # then nobody is upstream, and the next pass chooses another host
            roles = {
                host: {**role, "source": wanted.get("source")}
                for host, role in roles.items()
                if host not in failed
            }
            Workers(self._hosts, found, self._display.display).run(
                self._spec, roles, self._options["peer_port"], listed_by
            )

    def _ship_rclone(self, found: dict[str, Json]) -> None:
        lacking = {
            host: each["processor"] for host, each in found.items() if not each["has_rclone"]
        }
        programs = {
            each: rclone_for(each, self._options, self._display.warning)
            for each in set(lacking.values())
        }
        place = {
            "dest": SHIPPED.rpartition("/")[0] + "/",
            "mode": "0755",
        }  # given a folder, copy makes it
        self._hosts.copy(
            {
                host: {"src": str(programs[processor]), **place}
                for host, processor in lacking.items()
            }
        )

    def _send_upload(self, names: list[str]) -> None:
        if not self._upload or not names:
            return
        with self._upload.archive() as archive:
            asked = request(
                node.make_room, spec=self._spec, size=archive.stat().st_size
            ).as_options()
            places = self._hosts.ask(dict.fromkeys(names, asked))
            self._hosts.copy(
                {
                    host: {"src": str(archive), "dest": each["upload"], "mode": "0600"}
                    for host, each in places.items()
                }
            )
