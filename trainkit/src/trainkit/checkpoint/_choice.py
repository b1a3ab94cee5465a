"""Which checkpoints to try, and when there must be one. Nothing here does anything."""

from __future__ import annotations

from typing import NamedTuple

from trainkit.checkpoint._catalog import TIERS, Catalog
from trainkit.checkpoint._records import CheckpointError, Key


class Candidate(NamedTuple):
    key: Key
    starts_a_branch: bool


def candidates(catalog: Catalog, step: int | None, every: int) -> list[Candidate]:
    """In the order to try. The run's own come before any other run's."""
    own = catalog.whole(*TIERS)
    others = catalog.whole(*TIERS, own=False)
    if step is None:
        to_carry_on = own
        to_branch = [key for key in others if not _has_trained_past(catalog, key.step, every)]
    else:
        # A supervisor relaunches the same command, which must not undo what it has trained since.
        this_launch = catalog.of_this_launch()
        to_carry_on = [key for key in own if key in this_launch]
        to_branch = [key for key in own + others if key.step == step and key not in to_carry_on]
    found = []
    for key in to_carry_on:
        found.append(Candidate(key, _is_in_use(catalog, key.branch, key.step)))
    for key in to_branch:
        found.append(Candidate(key, starts_a_branch=True))
    return found


def next_branch(catalog: Catalog) -> int:
    return 1 + max((holding.key.branch for holding in catalog.holdings), default=0)


def first_branch(catalog: Catalog) -> int:
    """For a run that starts from nothing."""
    if _is_in_use(catalog, branch=0, from_step=0):
        return next_branch(catalog)
    return 0


def require_same_world_size(catalog: Catalog, where: object, *, own: bool) -> None:
    for offer in catalog.offers:
        for holding in offer.holdings:
            if holding.world_size == catalog.world_size or catalog.is_own(holding.key) != own:
                continue
            place = "S3" if holding.tier == "s3" else f"{where} on {offer.host}"
            raise CheckpointError(
                f"{place} was written by {holding.world_size} ranks, not {catalog.world_size}. "
                f"Resume on {holding.world_size} ranks, or save elsewhere to start anew"
            )


def require_fresh_start(catalog: Catalog, step: int | None, every: int, where: object) -> None:
    """Nothing could be loaded. Starting over would lose the run, unless it never saved."""
    require_same_world_size(catalog, where, own=False)
    keys = catalog.stored(own=True) | catalog.stored(own=False)
    stored = sorted({key.step for key in keys})
    if step is not None:
        problem = f"Step {step} is not whole in {where}"
        raise CheckpointError(f"{problem}, which has parts of the steps {stored}")
    if any(offer.s3_failed for offer in catalog.offers):
        raise CheckpointError(f"{where} has no whole checkpoint, and S3 could not be asked for one")
    elsewhere = catalog.offers[0].step_elsewhere
    if elsewhere > 2 * every:
        problem = f"The run reached step {elsewhere} on other hosts"
        raise CheckpointError(f"{problem}, and {where} has nothing whole of that")
    if stored and (stored[-1] > every or _has_ever_saved(catalog)):
        problem = f"None of the steps {stored} in {where}"
        raise CheckpointError(f"{problem} is whole on all {catalog.world_size} ranks")
    reached = step_reached(catalog)
    if reached > every:
        problem = f"The run reached step {reached}"
        raise CheckpointError(f"{problem}, and {where} has nothing whole of that")


def step_reached(catalog: Catalog) -> int:
    """The last of which there is any trace."""
    steps = [holding.key.step for holding in catalog.holdings]
    steps += [offer.last_step_begun for offer in catalog.offers]
    return max(steps)


def _has_ever_saved(catalog: Catalog) -> bool:
    """If not, the parts that there are come from saves that a crash cut short."""
    if any(offer.was_whole for offer in catalog.offers):
        return True
    if catalog.whole("disk") or catalog.whole("disk", own=False):
        return True
    legacy_steps = set()
    for holding in catalog.holdings:
        if holding.tier == "s3":  # only what is whole is uploaded
            return True
        if holding.tier == "disk" and holding.run is None:
            legacy_steps.add(holding.key.step)
    return len(legacy_steps) > 1  # trainkit 0.1 made no note of it


def _is_in_use(catalog: Catalog, branch: int, from_step: int) -> bool:
    """Whether saving on from there could meet another run's files."""
    others = catalog.stored(own=False)
    return any(key.branch == branch and key.step >= from_step for key in others)


def _has_trained_past(catalog: Catalog, step: int, every: int) -> bool:
    """If so, going back to another run's `step` would be to start over."""
    if catalog.offers[0].step_elsewhere > step + 2 * every:
        return True
    return any(key.step != step for key in catalog.stored(own=True))
