"""What happens to a snapshot once training has moved on: it is checked, committed in memory, and written to disk."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from trainkit.checkpoint._memory import Snapshot
from trainkit.checkpoint._records import CheckpointError, Record, warn
from trainkit.checkpoint._state import first_non_finite
from trainkit.checkpoint._tiers import Tiers
from trainkit.checkpoint._tree import filled, require_loadable


class Outcome(NamedTuple):
    non_finite: str | None = None  # the path of the first such tensor
    problem: str | None = None


class Order(NamedTuple):
    record: Record
    topic: str | None  # names the exchange of patches; None keeps the snapshot in memory alone
    is_on_disk: bool = False


def write(
    tiers: Tiers, snapshot: Snapshot, order: Order, may_be_infinite: Collection[str]
) -> Outcome:
    key, skeleton, outcome = (
        order.record.key,
        b"",
        Outcome(first_non_finite(snapshot.flat, may_be_infinite)),
    )
    try:
        skeleton = require_loadable(snapshot.flat.skeleton)
    except CheckpointError as error:
        outcome = outcome._replace(problem=str(error))
    sound = outcome == Outcome()
    checksums = snapshot.checksums() if sound and (snapshot.slot or tiers.buddy.exists) else []
    if sound:
        try:
            tiers.memory.commit(snapshot, order.record, skeleton, checksums)
        except OSError as error:
            warn(f"{key.folder} is not kept in memory: {error}")
    if order.topic is None:
        return outcome
    patch = None
    if tiers.buddy.exists:
        try:
            patch = tiers.buddy.exchange(key, order.topic, snapshot if sound else None, checksums)
        except RuntimeError as error:
            warn(f"No other node can rebuild {key.folder}: {str(error).splitlines()[0]}")
    try:
        tiers.disk.require_vacant(key)
        if sound and patch:
            tiers.disk.write_patch(key, patch)
        if sound and not order.is_on_disk:
            tiers.disk.write(order.record, filled(snapshot.flat.skeleton, snapshot.flat.tensors))
    except (OSError, RuntimeError) as error:  # torch.save buries the first under the second
        return Outcome(
            problem=f"{key.folder} cannot be written to {tiers.disk.folder}: {_first_cause(error)}"
        )
    return outcome


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__context__) if error.__context__ else error
