"""A known-good host that only partners a suspect takes no blame for the pair's failure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from ...module_utils._common.findings import Finding
from .report import Concluded
from .results import Verdict

Conclusion = TypeVar("Conclusion", bound=Concluded)


def excuse(
    conclusions: dict[str, Conclusion],
    peers: Iterable[str],
    conclusion_of: Callable[[Verdict, list[Finding]], Conclusion],
) -> None:
    """Each peer that has not passed counts as skipped, so nothing gates or quarantines it."""
    for peer in peers:
        conclusion = conclusions[peer]
        if conclusion.verdict in ("pass", "skipped"):
            continue
        warnings = []
        for finding in conclusion.findings:
            message = f"{peer} was only a peer, and is not judged. {finding.message}"
            warnings.append(replace(finding, message=message).as_warning())
        conclusions[peer] = conclusion_of("skipped", warnings)
