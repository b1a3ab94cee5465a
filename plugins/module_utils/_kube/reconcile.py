"""Brings one object to its wanted state. Comparison, ownership, check mode and diff live here alone."""

from __future__ import annotations

from .._common.findings import FleetError, Json
from .api import MANAGED_BY, MANAGER, Api, ApiError
from .config import CONNECTION_OPTIONS
from .kinds import Kind

OBJECT_OPTIONS: Json = {
    **CONNECTION_OPTIONS,
    "name": {"type": "str", "required": True},
    "adopt": {"type": "bool", "default": False},
}


def reconcile(api: Api, kind: Kind, wanted: Json, live: Json | None, *, adopt: bool, check_mode: bool) -> Json:
    """Returns `changed`, `diff` and the `object`."""
    metadata = wanted["metadata"]
    wanted = {**wanted, "metadata": {**metadata, "labels": {**metadata.get("labels", {}), MANAGED_BY: MANAGER}}}
    if live is not None:
        # The server knows its defaults and merge rules, so it says what the object would become. Nothing is written.
        if _content(api.apply(kind, wanted, force=True, dry_run=True)) == _content(live):
            return {"changed": False, "object": _without_bookkeeping(live)}
        if not adopt and live["metadata"].get("labels", {}).get(MANAGED_BY) != MANAGER:
            raise FleetError(
                "not_ours",
                f"The {kind.name} {metadata['name']} exists, differs, and was not made by gpufleet.ops.",
                "Choose another name, or set adopt: true to take it over; --check --diff shows what that would change.",
            )
    try:
        applied = api.apply(kind, wanted, force=adopt, dry_run=check_mode)
    except ApiError as error:
        if error.status != 409:
            raise
        message = f"The {kind.name} {metadata['name']} was edited by someone else. {error.finding.message}"
        raise FleetError("field_conflict", message, "Copy the edit into the inventory, or set adopt: true.") from error
    header = f"{kind.name} {metadata['name']}"
    diff = {"before": _content(live) if live else {}, "after": _content(applied)}
    return {
        "changed": True,
        "object": _without_bookkeeping(applied),
        "diff": {**diff, "before_header": header, "after_header": header},
    }


def _content(manifest: Json) -> Json:
    metadata = manifest["metadata"]
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key != MANAGED_BY}
    content = {"labels": labels, "annotations": metadata.get("annotations"), "spec": manifest.get("spec")}
    return {key: value for key, value in content.items() if value}


def _without_bookkeeping(manifest: Json) -> Json:
    return {**manifest, "metadata": {k: v for k, v in manifest["metadata"].items() if k != "managedFields"}}
