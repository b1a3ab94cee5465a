"""Sends rclone to the hosts that need it. It is larger than many a dataset, so few get it."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping

from ...module_utils._common.module import request
from ...module_utils._dataset import node
from ...module_utils._dataset.protocol import Inspection, Role
from ...module_utils._dataset.rclone import SHIPPED
from ...module_utils._dataset.spec import Spec
from .hosts import CopyOptions, Hosts
from .options import DatasetStageOptions
from .rclone import rclone_for


class Shipping:
    def __init__(
        self, options: DatasetStageOptions, hosts: Hosts, warn: Callable[[str], None]
    ) -> None:
        self._options = options
        self._hosts = hosts
        self._warn = warn
        self.sent_to: set[str] = set()

    def to(self, inspections: Mapping[str, Inspection]) -> None:
        """To each of these hosts, once."""
        folder = posixpath.dirname(SHIPPED) + "/"  # with the slash, copy makes the folder
        programs = {}  # by processor
        copies = {}
        for host, inspection in inspections.items():
            if host in self.sent_to:
                continue
            processor = inspection["processor"]
            if processor not in programs:
                programs[processor] = rclone_for(processor, self._options, self._warn)
            copies[host] = CopyOptions(src=str(programs[processor]), dest=folder, mode="0755")
        self.sent_to.update(copies)
        self._hosts.copy(copies)

    def to_readers(
        self, spec: Spec, roles: Mapping[str, Role], inspections: Mapping[str, Inspection]
    ) -> None:
        """To the hosts that have none, and that read the origin even if no peer fails."""
        readers = {}
        for host, role in roles.items():
            inspection = inspections[host]
            if inspection["has_rclone"] or host in self.sent_to or host not in role["receivers"]:
                continue
            # One with someone else's folder may need the origin's files to compare them with.
            if inspection["foreign"] or (host in role["owners"] and not role["holders"]):
                readers[host] = inspection

        with_peers = [host for host in readers if len(roles[host]["owners"]) > 1]
        if len(with_peers) > 1:
            owners = roles[with_peers[0]]["owners"]
            if owners[0] in readers:
                self.to({owners[0]: readers[owners[0]]})
            for host in self._without_share(spec, owners):
                readers.pop(host, None)
        self.to(readers)

    def _without_share(self, spec: Spec, owners: list[str]) -> set[str]:
        """The first of them lists the bucket. If it cannot, the transfer will say why."""
        ask_shares = request(node.owners_with_share, spec=spec, owners=owners)
        reply = self._hosts.call({owners[0]: ask_shares})[owners[0]].reply
        if reply is None:
            return set()
        return set(owners).difference(reply["owners"])
