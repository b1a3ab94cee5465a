"""Writes the history's events as Kubernetes Events, each once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from http import HTTPStatus

from ...module_utils._common.findings import Finding, FleetError
from ...module_utils._common.module import request
from ...module_utils._history import store
from ...module_utils._history.protocol import Event
from ...module_utils._kube.api import Api, ApiError, in_parallel
from ...module_utils._kube.kinds import EVENT
from .._common.fleet import Fleet
from .calls import ask_store
from .kube_events import NAMESPACE, NodeEvent, manifest_of

_WILL_NEVER_BE_TAKEN = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


def publish(fleet: Fleet, unpublished: Mapping[str, list[Event]], api: Api) -> list[Finding]:
    """At most one warning. What an outage keeps back is sent at the next visit."""
    pending = []
    for host, events in unpublished.items():
        node = fleet.node_name(host)
        pending += [(host, _node_event(node, event)) for event in events]

    sender = _Sender(api)
    settled = in_parallel(sender.send, [event for _host, event in pending])

    ids_by_host = defaultdict(list)
    for (host, event), is_settled in zip(pending, settled):
        if is_settled:
            ids_by_host[host].append(event.id)
    if ids_by_host:
        # If this fails they are sent again, and the API server keeps one of each.
        event_ids = {fleet.identity(host): ids for host, ids in ids_by_host.items()}
        ask_store(fleet, request(store.mark_published, event_ids=event_ids))
    return sender.warnings[:1]


class _Sender:
    def __init__(self, api: Api) -> None:
        self.warnings: list[Finding] = []
        self._api = api
        self._is_forbidden = False
        self._is_away = False

    def send(self, event: NodeEvent) -> bool:
        """False if it is worth another try."""
        if self._is_forbidden:
            return True
        if self._is_away:
            return False
        try:
            self._api.create(EVENT, manifest_of(event))
        except FleetError as error:
            status = error.status if isinstance(error, ApiError) else None
            self.warnings.append(_not_written(error, status))
            if status == HTTPStatus.FORBIDDEN:
                self._is_forbidden = True
            if status not in _WILL_NEVER_BE_TAKEN:
                self._is_away = True
                return False
        return True


def _node_event(node: str, event: Event) -> NodeEvent:
    return NodeEvent(
        node=node,
        id=event["id"],
        time=event["time"],
        reason=event["code"].title().replace("_", ""),
        message=event["message"],
        is_warning=event["severity"] != "info",
    )


def _not_written(error: FleetError, status: int | None) -> Finding:
    lacking = "`kubectl describe node` lacks events that node_history_info has"
    if status == HTTPStatus.FORBIDDEN:  # always the same words, which Ansible then prints once
        fix = f"Allow `create` on `events` in the namespace {NAMESPACE}."
        return Finding("events_not_written", f"{lacking}: no right to write them.", fix, "warning")
    message = f"{lacking}: {error.finding.message}"
    return Finding("events_not_written", message, error.finding.fix, "warning")
