"""The same work must give the same bits: each time on one GPU, and across like GPUs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...module_utils._burn.events import GpuBurn
from ...module_utils._common.findings import Finding
from .judgement import Bits
from .tries import Remark, TriedGpu

_FIX = (
    "Take it out of service, have its vendor's diagnostics run on it, "
    "and distrust what was trained on it."
)


class Vote(NamedTuple):
    bits: Bits
    digests: Counter[str]  # the GPU's own
    tally: Counter[str]  # how many like GPUs gave each digest; the unstable ones have no vote


def votes_of(gpus: list[TriedGpu]) -> dict[TriedGpu, Vote]:
    """Those that gave no product are left out."""
    votes = {}
    voters: dict[Hashable, dict[TriedGpu, Counter[str]]] = defaultdict(dict)
    for gpu in gpus:
        by_kind = _digests_by_kind(gpu)
        unstable = [digests for digests in by_kind.values() if len(digests) > 1]
        if unstable:
            votes[gpu] = Vote("unstable", unstable[0], Counter())
        elif by_kind:
            kind = next(iter(by_kind))  # that of its first try, which all hosts took part in
            voters[kind][gpu] = by_kind[kind]

    for group in voters.values():
        tally = Counter(next(iter(digests)) for digests in group.values())
        for gpu, digests in group.items():
            votes[gpu] = Vote(_standing(next(iter(digests)), tally), digests, tally)
    return votes


def bit_remarks(votes: dict[TriedGpu, Vote]) -> Iterator[Remark]:
    for gpu, (bits, digests, tally) in votes.items():
        if bits == "unstable":
            others = digests.total() - max(digests.values())
            message = (
                f"{gpu.name} gave other bits in {others:,} of {digests.total():,} runs "
                "of the same work; all should be the same."
            )
            yield Remark(gpu, "fail", Finding("burn_unstable_bits", message, _FIX))
        elif bits == "outvoted":
            ((expected, backers),) = tally.most_common(1)
            message = (
                f"{gpu.name} gave the digest {next(iter(digests))} for the same work "
                f"for which {backers:,} of {tally.total():,} like it gave {expected}."
            )
            yield Remark(gpu, "fail", Finding("burn_wrong_bits", message, _FIX))
        elif bits == "disputed":
            message = (
                f"{gpu.name} is one of {tally.total():,} alike that gave {len(tally):,} different "
                "results for the same work. None has a majority, so none is named."
            )
            fix = "Check them again together with more hosts that have the same GPUs and software."
            yield Remark(gpu, "inconclusive", Finding("burn_no_majority", message, fix, "warning"))


def _standing(digest: str, tally: Counter[str]) -> Bits:
    if tally.total() == 1:
        return "repeatable"
    ((leader, backers),) = tally.most_common(1)
    if backers * 2 <= tally.total():
        return "disputed"
    return "agree" if digest == leader else "outvoted"


def _digests_by_kind(gpu: TriedGpu) -> dict[Hashable, Counter[str]]:
    """There are two kinds only if its software changed between the tries."""
    by_kind: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for attempt in gpu.tries:
        if attempt["digests"]:
            by_kind[_kind(attempt)].update(attempt["digests"])
    return by_kind


def _kind(attempt: GpuBurn) -> Hashable:
    """GPUs of one kind must give the same bits."""
    setup, card = attempt["setup"], attempt["card"]
    assert setup
    driver = card["driver"] if card else None
    return setup["model"], setup["side"], setup["dtype"], setup["software"], driver
