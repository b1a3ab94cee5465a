"""One pass at staging a dataset.

It inspects the hosts, has one of them read the origin, and runs a transfer among those with work.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from ...module_utils._common.findings import Finding, as_dicts
from ...module_utils._common.module import request
from ...module_utils._dataset import node
from ...module_utils._dataset.archive_origin import archive_source
from ...module_utils._dataset.download import shown
from ...module_utils._dataset.protocol import Inspection
from . import swarm
from .hosts import CopyOptions, Hosts, on_host
from .inspector import Inspector, pinned_digest
from .options import DatasetStageOptions
from .prior import Prior
from .results import DatasetStageResult
from .shipping import Shipping
from .spec import needs_listing, spec_of
from .swarm import Wanted
from .upload import Upload
from .workers import TransferSettings, Workers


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
        self._check_mode = check_mode
        self._shipping = Shipping(options, hosts, display.warning)
        self._spec = spec_of(options)
        self._upload: Upload | None = None
        if self._spec["kind"] == "controller":
            self._upload = Upload(self._spec)
            self._spec = self._upload.spec
        self._inspector = Inspector(self._spec, hosts, prior, self._shipping, check_mode=check_mode)

    def run_pass(self, names: list[str]) -> None:
        """Gives these hosts their results. Those that are left without one need another pass."""
        if not names:
            return
        known = self._wanted_without_reading_origin()
        inspections, wanted, listed_by = self._inspector.run(names, known)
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
        self._retry_with_rclone(inspections, wanted, listed_by)

    def _retry_with_rclone(
        self, inspections: Mapping[str, Inspection], wanted: Wanted, listed_by: str | None
    ) -> None:
        """For hosts that got none, and whose peers failed them or whose own proved unfit."""
        got_none = {}
        for host, inspection in inspections.items():
            if host not in self._shipping.sent_to:
                got_none[host] = inspection
        stranded = self._take_back(got_none, "rclone_missing")
        self._shipping.to(stranded)
        ready = {host: each for host, each in stranded.items() if host not in self._hosts.results}
        self._transfer(ready, wanted, listed_by, peers=self._options["peers"])

    def _take_back(self, inspections: Mapping[str, Inspection], code: str) -> dict[str, Inspection]:
        """Those of the hosts that failed with this code. They lose that result."""
        failed = {}
        for host, inspection in inspections.items():
            if any(finding.code == code for finding in self._hosts.findings_on(host)):
                del self._hosts.results[host]
                failed[host] = inspection
        return failed

    def _wanted_without_reading_origin(self) -> Wanted | None:
        spec = self._spec
        if needs_listing(spec):
            return None
        if self._upload:
            return self._upload.wanted
        if spec["kind"] == "http":
            return Wanted(is_archive=True, source=archive_source(spec))
        return Wanted(is_archive=False, digest=pinned_digest(spec))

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
        self._shipping.to_readers(self._spec, roles, inspections)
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
