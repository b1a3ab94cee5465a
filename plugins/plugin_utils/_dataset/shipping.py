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

    def to(self, inspections: Mapping[str, Inspection]) -> None:
        """To those of these hosts that have none."""
        folder = posixpath.dirname(SHIPPED) + "/"  # with the slash, copy makes the folder
        programs = {}  # by processor
        copies = {}
        for host, inspection in inspections.items():
            if inspection["has_rclone"]:
                continue
            processor = inspection["processor"]
            if processor not in programs:
                programs[processor] = rclone_for(processor, self._options, self._warn)
            copies[host] = CopyOptions(src=str(programs[processor]), dest=folder, mode="0755")
        self._hosts.copy(copies)

    def to_readers(
        self, spec: Spec, roles: Mapping[str, Role], inspections: Mapping[str, Inspection]
    ) -> set[str]:
        """To the hosts that read the origin if no peer fails. Returns the receivers left out."""
        lacking = set()
        readers = []
        for host, role in roles.items():
            if host in role["receivers"] and not inspections[host]["has_rclone"]:
                lacking.add(host)
            # One with someone else's folder may need the origin's files to compare them with.
            is_reader = host in role["owners"] and not role["holders"]
            if is_reader or inspections[host]["foreign"]:
                readers.append(host)

        wanting = [host for host in readers if host in lacking]
        with_peers = [host for host in wanting if len(roles[host]["owners"]) > 1]
        if len(with_peers) > 1:
            owners = roles[with_peers[0]]["owners"]
            self.to({owners[0]: inspections[owners[0]]})
            lacking.discard(owners[0])
            idle = self._without_share(spec, owners)
            wanting = [host for host in wanting if host in lacking and host not in idle]
        self.to({host: inspections[host] for host in wanting})
        return lacking.difference(wanting)

    def _without_share(self, spec: Spec, owners: list[str]) -> set[str]:
        """The first of them lists the bucket. If it cannot, the transfer will say why."""
        ask_shares = request(node.owners_with_share, spec=spec, owners=owners)
        reply = self._hosts.call({owners[0]: ask_shares})[owners[0]].reply
        if reply is None:
            return set()
        return set(owners).difference(reply["owners"])
