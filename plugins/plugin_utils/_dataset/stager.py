"""One pass at staging a dataset.

It inspects the hosts, has one of them read the origin, and runs a transfer among those with work.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from ...module_utils._common.findings import Finding, FleetError, as_dicts, from_dicts
from ...module_utils._common.module import request
from ...module_utils._dataset import node
from ...module_utils._dataset.archive_origin import archive_source
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.protocol import Inspection
from ...module_utils._dataset.spec import Spec
from . import swarm
from .hosts import CopyOptions, Hosts, on_host
from .options import DatasetStageOptions
from .prior import Prior
from .results import DatasetStageResult
from .shipping import Shipping
from .spec import needs_listing, spec_of
from .swarm import Wanted
from .upload import Upload
from .workers import TransferSettings, Workers

_MOST_ORIGIN_FAULTS = 2  # if so many more hosts cannot read the origin, the fault is not theirs


class Display(Protocol):
    """Tells the user something while the task runs."""

    def display(self, msg: str, /) -> None: ...

    def warning(self, msg: str, /) -> None: ...


class Stager:
    def __init__(
        self,
        options: DatasetStageOptions,
        hosts: Hosts,
        display: Display,
        prior: Prior,
        *,
        check_mode: bool,
    ) -> None:
        self._options = options
        self._hosts = hosts
        self._display = display
        self._prior = prior
        self._check_mode = check_mode
        self._shipping = Shipping(options, hosts, display.warning)
        self._left_without_rclone: set[str] = set()  # as their peers should fill them
        self._spec = spec_of(options)
        self._upload: Upload | None = None
        if self._spec["kind"] == "controller":
            self._upload = Upload(self._spec)
            self._spec = self._upload.spec

    def run_pass(self, names: list[str]) -> None:
        """Gives these hosts their results. Those that are left without one need another pass."""
        if not names:
            return
        wanted = self._wanted_without_reading_origin()
        inspections = self._inspect_all(names, wanted)
        self._hosts.inspections.update(inspections)
        listed_by = None
        if wanted is None:
            listed_by = self._have_origin_read(inspections)
        if listed_by:
            wanted = self._wanted_from_origin(inspections[listed_by])
            # The first host plans the transfer, and this one has the listing, and rclone.
            inspections = {listed_by: inspections[listed_by], **inspections}

        for host, inspection in inspections.items():
            version = swarm.current_version(inspection, wanted) if wanted else None
            if version and not inspection["needs_cleanup"]:
                self._hosts.set_result(host, self._hosts.staged_result(host, version))
            elif self._check_mode:
                predicted = self._predicted_result(host, inspection)
                if wanted:
                    predicted["findings"] += on_host(host, wanted.warnings)
                self._hosts.set_result(host, predicted)
        if wanted is None or self._check_mode:
            return

        self._transfer(inspections, wanted, listed_by, peers=self._options["peers"])
        # An upload goes to one host, and on from there by peers. Where that failed, each gets one.
        cut_off = self._take_back(inspections, "upload_needed")
        self._transfer(cut_off, wanted, listed_by, peers=False)

        # Hosts whose peers failed them have to read the bucket after all.
        left_without = {host: inspections[host] for host in self._left_without_rclone}
        stranded = self._take_back(left_without, "rclone_missing")
        self._shipping.to(stranded)
        ready = {}
        for host, inspection in stranded.items():
            if host not in self._hosts.results:
                ready[host] = inspection.copy()
                ready[host]["has_rclone"] = True
        self._transfer(ready, wanted, listed_by, peers=self._options["peers"])
        self._left_without_rclone.clear()

    def _take_back(self, inspections: Mapping[str, Inspection], code: str) -> dict[str, Inspection]:
        """Those of the hosts that failed with this code. They lose that result."""
        failed = {}
        for host, inspection in inspections.items():
            if any(finding.code == code for finding in self._findings_on(host)):
                del self._hosts.results[host]
                failed[host] = inspection
        return failed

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

    def _wanted_without_reading_origin(self) -> Wanted | None:
        spec = self._spec
        if needs_listing(spec):
            return None
        if self._upload:
            return self._upload.wanted
        if spec["kind"] == "http":
            return Wanted(is_archive=True, source=archive_source(spec))
        return Wanted(is_archive=False, digest=_pinned_digest(spec))

    def _wanted_from_origin(self, inspection: Inspection) -> Wanted:
        origin = inspection["origin"]
        assert origin
        if origin["is_archive"]:
            return Wanted(is_archive=True, source=origin["source"])
        return Wanted(
            is_archive=False,
            source=origin["source"],
            digest=_pinned_digest(self._spec),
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
            if self._check_mode and not inspections[host]["has_rclone"]:
                return None  # sending it one would be a change
            with_origin = self._inspect_with_origin(host, inspections.pop(host))
            if with_origin:
                inspections[host] = with_origin
                return host
            for finding in self._findings_on(host):
                if finding.code != "unreachable":
                    faults.append(finding)
            if len(faults) >= _MOST_ORIGIN_FAULTS:
                for other in inspections:
                    self._hosts.fail(other, [faults[-1]])
                inspections.clear()
                return None
        return None

    def _inspect_with_origin(self, host: str, earlier: Inspection) -> Inspection | None:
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

    def _predicted_result(self, host: str, inspection: Inspection) -> DatasetStageResult:
        """In check mode, for a host that has work."""
        if inspection["foreign"]:
            message = (
                f"{self._hosts.dest} is not ours. "
                "A real run accepts it if it is this dataset, and fails if not."
            )
            fix = "If it is something else, move it away or choose another dest."
            result = self._hosts.new_result()
            result["findings"] = as_dicts([Finding("dest_not_ours", message, fix, "warning", host)])
            return result
        after = {"from": shown(self._spec["src"]), "checksum": self._spec["checksum"]}
        result = self._hosts.new_result(changed=True)
        result["diff"] = self._hosts.diff(inspection, after)
        return result

    def _transfer(
        self,
        inspections: Mapping[str, Inspection],
        wanted: Wanted,
        listed_by: str | None,
        *,
        peers: bool,
    ) -> None:
        roles = swarm.roles(inspections, wanted, peers=peers)
        if not roles:
            return
        receivers = [host for host, role in roles.items() if host in role["receivers"]]
        self._left_without_rclone |= self._shipping.to_readers(self._spec, roles, inspections)
        self._send_upload([host for host in receivers if not roles[host]["holders"]])

        failed = self._hosts.results.keys() & receivers
        if failed and self._upload:
            return  # nobody is upstream, and the next pass chooses another host
        for host in failed:
            del roles[host]
        settings = TransferSettings(
            spec=self._spec,
            port=self._options["peer_port"],
            source=wanted.source,
            listed_by=listed_by,
        )
        Workers(self._hosts, inspections, self._display.display).run(settings, roles)

    def _send_upload(self, names: list[str]) -> None:
        if not self._upload or not names:
            return
        with self._upload.archive() as archive:
            make_room = request(
                node.make_room,
                spec=self._spec,
                source=self._upload.source,
                size=archive.stat().st_size,
            )
            answers = self._hosts.call(dict.fromkeys(names, make_room))
            copies = {}
            for host, reply in self._hosts.replies(answers).items():
                copies[host] = CopyOptions(src=str(archive), dest=reply["upload"], mode="0600")
            self._hosts.copy(copies)

    def _findings_on(self, host: str) -> list[Finding]:
        if host not in self._hosts.results:
            return []
        return from_dicts(self._hosts.results[host]["findings"])


def _pinned_digest(spec: Spec) -> str | None:
    """The checksum of a folder or a bucket, which must be a tree's digest."""
    checksum = spec["checksum"]
    if checksum and not checksum.startswith("sha256:"):
        algorithm = checksum.partition(":")[0]
        message = f"The checksum of the folder {shown(spec['src'])} is {algorithm}."
        fix = "Use the sha256 digest that a run without checksum reports."
        raise FleetError("bad_option", message, fix)
    return checksum
