"""What a node has at a dataset's `dest`. It writes nothing, and knows nothing of the origin."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TypedDict

from .._common import state
from .._common.findings import FleetError
from .._common.network import machine_id, own_address
from . import disk, nesting
from .access import Access, access_of
from .holding import Holding
from .protocol import Inspection, InspectReply
from .spec import Spec
from .stalls import unless_stalled
from .store import Store

_EARLY_LIMIT = 10  # seconds; a dataset's dead disk must not hold up the health check


class EarlyReply(TypedDict):
    inspections: dict[str, Inspection]  # under the names that the specs had


def inspect_early(specs: dict[str, Spec]) -> EarlyReply:
    """Beside the health check. It leaves out a dataset that is slow, busy or at fault.

    The role inspects such a one itself, and reports what is wrong.
    """
    inspections = {}
    for name, spec in specs.items():
        replies = map(inspect_dest, [spec])  # lazy, so that it can be given up
        with suppress(FleetError, OSError):
            reply = next(unless_stalled(replies, spec["dest"], _EARLY_LIMIT))
            if "inspection" in reply:
                inspections[name] = reply["inspection"]
    return EarlyReply(inspections=inspections)


def inspect_dest(spec: Spec) -> InspectReply:
    """It does not look for rclone, so for a bucket `has_rclone` is false."""
    store = Store(spec["dest"])
    nesting.require_outside_other_datasets(store)
    if spec["require_mount"]:
        try:
            disk.require_own_mount(store.dest)
        except FleetError as error:
            return InspectReply(lacks_dataset=store.tree() is None, findings=[error.finding])
    if state.is_locked(store.lock):
        return InspectReply(busy=True)

    access = access_of(spec)
    _require_no_obstacle(store)
    held = Holding.of(store, rehash=spec["verify"] == "full")
    inspection = Inspection(
        held=held.summary(spec["dest"]) if held else None,
        foreign=store.is_foreign(),
        needs_cleanup=_needs_cleanup(spec, store, held, access),
        has_rclone=spec["kind"] != "s3",
        processor=os.uname().machine,
        address=own_address(),
        machine_id=machine_id() or "",
        origin=None,
    )
    return InspectReply(inspection=inspection)


def require_usable_dest(spec: Spec) -> None:
    """Before the first write, as other datasets may have been staged since the inspection."""
    store = Store(spec["dest"])
    nesting.require_outside_other_datasets(store)
    if spec["require_mount"]:
        disk.require_own_mount(store.dest)
    _require_no_obstacle(store)


def _require_no_obstacle(store: Store) -> None:
    if not store.is_foreign():
        return
    if not store.dest.is_dir():
        raise store.not_ours("it is no folder")
    if not store.was_accepted_in_place():
        nesting.require_no_dataset_inside(store)


def _needs_cleanup(spec: Spec, store: Store, held: Holding | None, access: Access) -> bool:
    if store.prunable(spec["keep_versions"]) or os.path.exists(store.spool):
        return True
    if held is None or store.current() is None:  # others' files keep their owner and mode
        return False
    return held.manifest.access != access
