"""Volcano queues."""

from __future__ import annotations

from .._common.findings import FleetError, Json
from .._kube.api import Api
from .._kube.kinds import QUEUE
from .._kube.pods import without_empty
from .._kube.quantity import amount
from .._kube.reconcile import reconcile


def ensure_queue(api: Api, options: Json, *, check_mode: bool) -> Json:
    live = api.get(QUEUE, options["name"])
    wanted = queue_manifest(options, live["spec"] if live and "spec" in live else {})
    result = reconcile(api, QUEUE, wanted, live, adopt=options["adopt"], check_mode=check_mode)
    result["queue"] = result.pop("object")
    return result


def queue_manifest(options: Json, live_spec: Json) -> Json:
    if not 1 <= options["weight"] <= 65535:
        raise FleetError("bad_option", f"The queue's weight is {options['weight']}.", "Give one from 1 to 65535.")
    spec = {
        "weight": options["weight"],
        "reclaimable": options["reclaimable"],
        "capability": _spelt_as_stored(options["capability"], live_spec.get("capability", {})),
    }
    return QUEUE.manifest({"name": options["name"]}, spec=without_empty(spec))


def _spelt_as_stored(wanted: Json, stored: Json) -> Json:
    """A CRD keeps quantities as text, so 1024Mi would look like a change from 1Gi."""
    amounts = {name: amount(value, name) for name, value in wanted.items()}
    return {
        name: stored[name] if name in stored and amount(stored[name]) == amounts[name] else str(value)
        for name, value in wanted.items()
    }
