"""The cluster as the checks see it. Each part is read once, and only if it is needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from .._common.findings import Json
from .._kube.api import Api, get_if_installed
from .._kube.kinds import HYPERNODE, NODE, POD, QUEUE, Kind
from .._kube.placement import ONE_POD, allocatable_of, is_open
from .._kube.requests import UNFINISHED, Amounts, requests_of
from . import scheduler_config


class Cluster:
    def __init__(
        self, api: Api, options: Json, leaving: Callable[[Json], bool] = lambda pod: False
    ) -> None:
        """`leaving` picks the pods that count as gone."""
        self._api, self._options, self._leaving = api, options, leaving

    @cached_property
    def nodes(self) -> list[Json]:
        return list(self._api.each(NODE))

    @cached_property
    def allocatable(self) -> dict[str, Amounts]:
        return {node["metadata"]["name"]: allocatable_of(node) for node in self.nodes}

    @cached_property
    def free(self) -> dict[str, Amounts]:
        """Of the nodes that take pods now."""
        free = {
            name: dict(self.allocatable[name])
            for name in (n["metadata"]["name"] for n in self.nodes if is_open(n))
        }
        for pod in self._api.each(POD, fieldSelector=UNFINISHED):
            if (room := free.get(pod["spec"].get("nodeName"))) and not self._leaving(pod):
                for name, number in {**requests_of(pod["spec"]), **ONE_POD}.items():
                    room[name] = room.get(name, 0) - number
        return free

    @cached_property
    def queues(self) -> dict[str, Json]:
        return {queue["metadata"]["name"]: queue for queue in self._api.each(QUEUE)}

    @cached_property
    def hypernodes(self) -> list[Json]:
        return list(self._api.each(HYPERNODE))

    @cached_property
    def volcano(self) -> Json | None:
        return scheduler_config.read(self._api, self._options)

    def has(self, kind: Kind, name: str, namespace: str | None) -> bool:
        return get_if_installed(self._api, kind, name, namespace) is not None
