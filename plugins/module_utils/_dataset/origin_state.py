"""What one node reads from the origin for all, before a transfer."""

from __future__ import annotations

from .._common import state
from .archive_origin import archive_source
from .meter import Meter
from .names import left_out_warnings
from .origins import is_archive, origin_of
from .plan import Plan
from .protocol import HeldVersion, OriginState
from .shares import Shares
from .spec import Spec
from .store import Store


def read_origin(spec: Spec, whole: HeldVersion | None, *, check_mode: bool) -> OriginState:
    store = Store(spec["dest"])
    origin = origin_of(spec, store, Meter(), check_mode=check_mode)
    if is_archive(spec):
        return OriginState(is_archive=True, source=archive_source(spec))
    if spec["checksum"]:
        return OriginState(is_archive=False, source=None)
    plan = origin.plan()
    is_current = whole is not None and whole["source"] == plan.source
    if not is_current and not check_mode:
        # This spares the worker a second listing.
        store.create()
        state.write_atomically(store.listing, plan.packed(), durable=False)
    warnings = left_out_warnings(spec["dest"], plan.left_out)
    return OriginState(is_archive=False, source=plan.source, warnings=warnings)


def owners_with_share(spec: Spec, candidates: list[str]) -> list[str]:
    """A small dataset has work for only a few."""
    store = Store(spec["dest"])
    plan = Plan.stored_in(store.listing) or origin_of(spec, store, Meter()).plan()
    return Shares.of(plan, candidates, split=False).owners
