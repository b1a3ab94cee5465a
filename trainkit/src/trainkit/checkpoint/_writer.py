"""What happens to a snapshot once training has moved on.

It is checked, committed in memory, and written to disk.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from trainkit.checkpoint._memory import Snapshot
from trainkit.checkpoint._records import CheckpointError, Record, warn
from trainkit.checkpoint._state import first_non_finite
from trainkit.checkpoint._tiers import Tiers
from trainkit.checkpoint._tree import filled, require_loadable

# Whether the last save has neither S3 nor a patch from which a spare could be filled. The observer
# of a supervised run reads this name, so that a planned move brings that save to the spare.
needs_own_disk = False


class Outcome(NamedTuple):
    non_finite: str | None = None  # the path of the first such tensor
    problem: str | None = None  # any other reason why it was not saved

    @property
    def failed(self) -> bool:
        return self.non_finite is not None or self.problem is not None


class Order(NamedTuple):
    record: Record
    topic: str | None  # names the exchange of patches; None keeps the snapshot in memory alone
    is_on_disk: bool = False


def write(
    tiers: Tiers, snapshot: Snapshot, order: Order, may_be_infinite: Collection[str]
) -> Outcome:
    """Runs in the background. A snapshot that is unfit to resume from is stored nowhere."""
    global needs_own_disk
    key = order.record.key
    outcome = Outcome(non_finite=first_non_finite(snapshot.flat, may_be_infinite))
    skeleton = b""
    try:
        skeleton = require_loadable(snapshot.flat.skeleton)
    except CheckpointError as error:
        outcome = outcome._replace(problem=str(error))
    sound = not outcome.failed
    checksums = []
    if sound:
        if snapshot.slot or tiers.buddy.exists:
            checksums = snapshot.checksums()
        try:
            tiers.memory.commit(snapshot, order.record, skeleton, checksums)
        except OSError as error:
            warn(f"{key.folder} is not kept in memory: {error}")
    if order.topic is None:
        return outcome
    patch = None
    if tiers.buddy.exists:  # the other ranks wait for an answer even if this one has failed
        try:
            patch = tiers.buddy.exchange(key, order.topic, snapshot if sound else None, checksums)
        except RuntimeError as error:
            warn(f"No other node can rebuild {key.folder}: {str(error).splitlines()[0]}")
    needs_own_disk = sound and patch is None and tiers.bucket is None
    try:
        tiers.disk.require_vacant(key)
        if sound and patch:
            tiers.disk.write_patch(key, patch)
        if sound and not order.is_on_disk:
            tiers.disk.write(order.record, filled(snapshot.flat.skeleton, snapshot.flat.tensors))
    except (OSError, RuntimeError) as error:  # torch.save buries the first under the second
        problem = f"{key.folder} cannot be written to {tiers.disk.folder}"
        return Outcome(problem=f"{problem}: {_first_cause(error)}")
    return outcome


def _first_cause(error: BaseException) -> BaseException:
    while error.__context__:
        error = error.__context__
    return error
