"""Learns what the hosts have of a dataset, and has one of them read the origin."""

from __future__ import annotations

from typing import NamedTuple

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.module import request
from ...module_utils._dataset import node
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.protocol import Inspection
from ...module_utils._dataset.spec import Spec
from . import swarm
from .hosts import Hosts
from .prior import Prior
from .shipping import Shipping
from .swarm import Wanted

_MOST_ORIGIN_FAULTS = 2  # if so many more hosts cannot read the origin, the fault is not theirs


class Inspected(NamedTuple):
    inspections: dict[str, Inspection]  # without the hosts that failed or are busy
    wanted: Wanted | None  # None if no host could read the origin
    listed_by: str | None


class Inspector:
    def __init__(
        self, spec: Spec, hosts: Hosts, prior: Prior, shipping: Shipping, *, check_mode: bool
    ) -> None:
        self._spec = spec
        self._hosts = hosts
        self._prior = prior
        self._shipping = shipping
        self._check_mode = check_mode

    def run(self, names: list[str], wanted: Wanted | None) -> Inspected:
        """`wanted` is None if only the origin can tell."""
        inspections = self._inspect_all(names, wanted)
        self._hosts.inspections.update(inspections)
        listed_by = None
        if wanted is None:
            listed_by = self._have_origin_read(inspections)
        if listed_by:
            wanted = self._wanted_from_origin(inspections[listed_by])
            # The first host plans the transfer, and this one has the listing, and rclone.
            inspections = {listed_by: inspections[listed_by], **inspections}
        return Inspected(inspections, wanted, listed_by)

    def _inspect_all(self, names: list[str], wanted: Wanted | None) -> dict[str, Inspection]:
        """Those of the visit serve if no host has work. Without `wanted`, one reads the origin."""
        reader = None if wanted else names[0]
        if not self._prior.visit_found_whole(names):
            return self._inspect(names, reader)
        from_visit = {host: self._prior.from_visit.pop(host) for host in names}

        inspections = {}
        if reader:
            inspections = self._inspect([reader], reader)
            del from_visit[reader]
            if reader in inspections and inspections[reader]["origin"]:
                wanted = self._wanted_from_origin(inspections[reader])
        everyone = {**inspections, **from_visit}
        if wanted and all(swarm.current_version(each, wanted) for each in everyone.values()):
            return everyone
        return {**inspections, **self._inspect(list(from_visit), None)}

    def _inspect(self, names: list[str], origin_reader: str | None) -> dict[str, Inspection]:
        """Leaves out the hosts that fail or are busy."""
        answers = {}
        requests = {}
        for host in names:
            if host in self._prior.answers:
                answers[host] = self._prior.answers.pop(host)
                continue
            requests[host] = request(
                node.inspect,
                spec=self._spec,
                read_origin=host == origin_reader,
                check_mode=self._check_mode,
            )
        answers.update(self._hosts.call(requests))
        for host, answer in answers.items():
            if answer.reply and answer.reply.get("lacks_dataset"):
                self._hosts.lacking.add(host)
        replies = self._hosts.replies(answers)
        return {host: replies[host]["inspection"] for host in names if host in replies}

    def _wanted_from_origin(self, inspection: Inspection) -> Wanted:
        origin = inspection["origin"]
        assert origin
        if origin["is_archive"]:
            return Wanted(is_archive=True, source=origin["source"])
        return Wanted(
            is_archive=False,
            source=origin["source"],
            digest=pinned_digest(self._spec),
            warnings=origin.get("warnings", []),
        )

    def _have_origin_read(self, inspections: dict[str, Inspection]) -> str | None:
        """Returns the host whose inspection has the origin's state, or None if none could read it.

        If the first host did not, others are asked in turn. Those that fail leave `inspections`.
        """
        for host, inspection in inspections.items():
            if inspection["origin"]:
                return host

        faults: list[Finding] = []
        with_rclone_first = sorted(
            inspections, key=lambda host: not inspections[host]["has_rclone"]
        )
        for host in with_rclone_first:
            latest: Inspection | None = inspections.pop(host)
            if latest and latest["has_rclone"]:
                latest = self._inspect([host], origin_reader=host).get(host)
            if latest and not latest["origin"] and not self._check_mode:  # which sends no rclone
                latest = self._inspect_with_rclone(host, latest)
            if latest:
                inspections[host] = latest
                return host if latest["origin"] else None
            for finding in self._hosts.findings_on(host):
                if finding.code != "unreachable":
                    faults.append(finding)
            if len(faults) >= _MOST_ORIGIN_FAULTS:
                for other in inspections:
                    self._hosts.fail(other, [faults[-1]])
                inspections.clear()
                return None
        return None

    def _inspect_with_rclone(self, host: str, earlier: Inspection) -> Inspection | None:
        """None if the host failed, or is busy."""
        self._shipping.to({host: earlier})
        if host in self._hosts.results:
            return None
        inspection = self._inspect([host], origin_reader=host).get(host)
        if inspection and inspection["origin"] is None:
            message = f"{host} cannot run the rclone that it got."
            fix = "Set rclone to one for its processor."
            self._hosts.fail(host, [Finding("rclone_missing", message, fix)])
            return None
        return inspection


def pinned_digest(spec: Spec) -> str | None:
    """The checksum of a folder or a bucket, which must be a tree's digest."""
    checksum = spec["checksum"]
    if checksum and not checksum.startswith("sha256:"):
        algorithm = checksum.partition(":")[0]
        message = f"The checksum of the folder {shown(spec['src'])} is {algorithm}."
        fix = "Use the sha256 digest that a run without checksum reports."
        raise FleetError("bad_option", message, fix)
    return checksum
