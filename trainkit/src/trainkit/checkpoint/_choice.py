"""Which checkpoints to try, from what every rank has. Nothing here does anything."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from trainkit.checkpoint._records import CheckpointError, Key

# One rank's: the keys in each tier, those for which it holds its `ward`'s patch, and those of `this_launch`.
Offer = dict[str, Any]


def whole(offers: list[Offer], *tiers: str) -> list[Key]:
    """The checkpoints of which these tiers have every rank's part, the newest first."""
    covered = defaultdict(set)
    for rank, offer in enumerate(offers):
        for tier in tiers:
            for key in offer[tier]:
                covered[Key(*key)].add(offer["ward"] if tier == "patches" else rank)
    return sorted((key for key, ranks in covered.items() if len(ranks) == len(offers)), reverse=True)


def candidates(offers: list[Offer], step: int | None) -> tuple[list[Key], list[Key]]:
    """In the order to try: those to carry on from, then those to branch from.

    A supervisor relaunches the same command, so the chosen step must not undo what this launch has trained since.
    """
    keys = whole(offers, "memory", "disk", "patches", "s3")
    if step is None:
        return keys, []
    ours = {Key(*key) for offer in offers for key in offer["this_launch"]}
    return [key for key in keys if key in ours], [key for key in keys if key.step == step]


def next_branch(offers: list[Offer]) -> int:
    return 1 + max((key[0] for offer in offers for tier in ("memory", "disk", "s3") for key in offer[tier]), default=0)


def require_fresh_start(offers: list[Offer], step: int | None, first_save: int, where: object) -> None:
    """Nothing could be loaded. Starting over would throw away the run, unless there has hardly been one."""
    stored = sorted({key[1] for offer in offers for key in (*offer["disk"], *offer["s3"])})
    if step is not None:
        raise CheckpointError(f"Step {step} is not whole in {where}, which has parts of the steps {stored}")
    if any(offer["s3_failed"] for offer in offers):
        raise CheckpointError(f"{where} has no whole checkpoint, and S3 could not be asked for one")
    if (elsewhere := offers[0]["step_elsewhere"]) > 2 * first_save:
        raise CheckpointError(f"The run reached step {elsewhere} on other hosts, and {where} has nothing whole of that")
    if len(stored) > 1 or any(each > first_save for each in stored):  # else a crash cut the first save short
        raise CheckpointError(f"None of the steps {stored} in {where} is whole on all {len(offers)} ranks")
