"""Brings one object to its wanted state. Comparison, ownership, check mode and diff live here alone."""

from __future__ import annotations

from collections.abc import Iterable

from .._common.findings import FleetError, Json
from .api import MANAGED_BY, MANAGER, Api, ApiError
from .config import CONNECTION_OPTIONS
from .kinds import SECRET, Kind

ADOPTED = "gpufleet.ops/adopted"  # someone else made it, so a teardown leaves it

OBJECT_OPTIONS: Json = {
    **CONNECTION_OPTIONS,
    "name": {"type": "str", "required": True},
    "adopt": {"type": "bool", "default": False},
}


def reconcile(
    api: Api,
    kind: Kind,
    wanted: Json,
    live: Json | None,
    *,
    adopt: bool,
    check_mode: bool,
    filled_in: str = "",
) -> Json:
    """Returns `changed`, `diff` and the `object`. `filled_in` is a field that holds only a controller's default."""
    metadata, wanted = wanted["metadata"], labelled(wanted)
    if live is not None:
        # The server knows its defaults and merge rules, so it says what the object would become. Nothing is written.
        if _content(api.apply(kind, wanted, force=True, dry_run=True)) == _content(live):
            return {"changed": False, "object": without_bookkeeping(live)}
        require_ours(kind, live, adopt=adopt)
        if not is_ours(live) or ADOPTED in live["metadata"]["labels"]:
            wanted["metadata"]["labels"][ADOPTED] = "true"
    try:
        applied = api.apply(kind, wanted, force=adopt, dry_run=check_mode)
    except ApiError as error:
        if error.status != 409:
            raise
        if not (
            filled_in
            and "1 conflict" in error.finding.message
            and filled_in in error.finding.message
        ):
            message = f"The {kind.name} {metadata['name']} was edited by someone else. {error.finding.message}"
            fix = "Copy the edit into the inventory, or set adopt: true."
            raise FleetError("field_conflict", message, fix) from error
        applied = api.apply(kind, wanted, force=True, dry_run=check_mode)
    return {
        "changed": True,
        "object": without_bookkeeping(applied),
        "diff": difference(kind, live, applied),
    }


def remove(api: Api, kind: Kind, live: Json | None, *, adopt: bool, check_mode: bool) -> Json:
    if live is None:
        return {"changed": False}
    require_ours(kind, live, adopt=adopt)
    if not check_mode:
        api.delete(kind, live["metadata"]["name"], live["metadata"].get("namespace"))
    return {"changed": True, "diff": difference(kind, live, None)}


def combined(results: Iterable[Json]) -> Json:
    """One task's `changed` and `diff`, from those of several objects."""
    diffs = [result["diff"] for result in results if result["changed"]]
    return {
        "changed": bool(diffs),
        **({"diff": diffs[0] if len(diffs) == 1 else diffs} if diffs else {}),
    }


def labelled(manifest: Json) -> Json:
    metadata = manifest["metadata"]
    return {
        **manifest,
        "metadata": {**metadata, "labels": {**metadata.get("labels", {}), MANAGED_BY: MANAGER}},
    }


def is_ours(live: Json) -> bool:
    return bool((live["metadata"].get("labels") or {}).get(MANAGED_BY) == MANAGER)


def require_ours(kind: Kind, live: Json, *, adopt: bool) -> None:
    if not adopt and not is_ours(live):
        raise FleetError(
            "not_ours",
            f"The {kind.name} {live['metadata']['name']} exists, is not as wanted, and was not made by gpufleet.ops.",
            "Choose another name, or set adopt: true to take it over; --check --diff shows what that would change.",
        )


def difference(kind: Kind, before: Json | None, after: Json | None) -> Json:
    header = f"{kind.name} {(after or before or {})['metadata']['name']}"
    old, new = (_content(each) if each else {} for each in (before, after))  # type: ignore[var-annotated]
    if kind == SECRET:
        was, now = old.get("data", {}), new.get("data", {})
        old["data"] = dict.fromkeys(was, "hidden")
        new["data"] = {
            key: "hidden" if was.get(key) == value else "hidden, new" for key, value in now.items()
        }
        old.pop("annotations", None)  # kubectl keeps a copy of the data there
        new.pop("annotations", None)
    return {"before": old, "after": new, "before_header": header, "after_header": header}


def without_bookkeeping(manifest: Json) -> Json:
    return {
        **manifest,
        "metadata": {k: v for k, v in manifest["metadata"].items() if k != "managedFields"},
    }


def _content(manifest: Json) -> Json:
    metadata = manifest["metadata"]
    labels = {
        key: value
        for key, value in metadata.get("labels", {}).items()
        if key not in (MANAGED_BY, ADOPTED)
    }
    content = {"labels": labels, "annotations": metadata.get("annotations")}
    content.update({part: manifest.get(part) for part in ("spec", "data")})
    return {key: value for key, value in content.items() if value}
