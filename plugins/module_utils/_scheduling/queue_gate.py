"""Opens and closes a queue. Its state is no field of its spec: Volcano's controller changes it on a Command."""

from __future__ import annotations

import time

from .._common.findings import Finding, Json
from .._kube.api import Api
from .._kube.kinds import COMMAND, QUEUE
from .._kube.reconcile import labelled, require_ours, without_bookkeeping

_ACTIONS = {"open": "OpenQueue", "closed": "CloseQueue"}
_NAMESPACE = "default"


def set_gate(api: Api, result: Json, options: Json, *, check_mode: bool) -> Json:
    queue, wanted, name = result["queue"], options["state"], options["name"]
    command = f"gpufleet-{name}"
    pending = (api.get(COMMAND, command, _NAMESPACE) or {}).get("action")
    before = next(
        (state for state, action in _ACTIONS.items() if action == pending), _gate_of(queue)
    )
    if before != wanted:
        require_ours(QUEUE, queue, adopt=options["adopt"])
        diff = result.get("diff", {"before": {}, "after": {}})
        diff = {
            **diff,
            "before": {**diff["before"], "state": before},
            "after": {**diff["after"], "state": wanted},
        }
        result = {**result, "changed": True, "diff": diff}
    if check_mode:
        return result
    if before != wanted:
        target = {
            "apiVersion": QUEUE.api_version,
            "kind": QUEUE.name,
            "name": name,
            "uid": queue["metadata"]["uid"],
        }
        metadata = {"name": command, "namespace": _NAMESPACE, "ownerReferences": [target]}
        api.delete(COMMAND, command, _NAMESPACE)
        api.create(
            COMMAND, labelled(COMMAND.manifest(metadata, action=_ACTIONS[wanted], target=target))
        )
    deadline = time.monotonic() + options["timeout"]
    while _gate_of(queue) != wanted and time.monotonic() < deadline:
        time.sleep(0.3)
        queue = without_bookkeeping(api.get(QUEUE, name) or queue)
    if _gate_of(queue) != wanted:
        message = (
            f"The queue {name} was asked to be {wanted}, and is not after {options['timeout']} s."
        )
        fix = "Check that Volcano's controller is running, and that the queue's parent is open."
        result["findings"].append(Finding("queue_state_pending", message, fix, "warning"))
    return {**result, "queue": queue}


def _gate_of(queue: Json) -> str:
    return "closed" if queue.get("status", {}).get("state") in ("Closing", "Closed") else "open"
