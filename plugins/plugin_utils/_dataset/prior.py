"""Inspections that were made before a dataset's turn came, and what they are still good for."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._dataset.protocol import Inspection, InspectReply
from .._common.fleet import Answer

FRESH = 300  # seconds for which an inspection may say that there is nothing to do


@dataclass
class Prior:
    """Of one dataset, by host. Each is used once."""

    # From beside the health check. They can only show that no host has anything to do.
    from_visit: dict[str, Inspection] = field(default_factory=dict)
    # From the one call for all of the role's datasets.
    answers: dict[str, Answer[InspectReply]] = field(default_factory=dict)

    def visit_found_whole(self, hosts: list[str]) -> bool:
        """Whether each host had a sound copy, of whatever version."""
        for host in hosts:
            inspection = self.from_visit.get(host)
            if inspection is None or inspection["needs_cleanup"]:
                return False
            if inspection["held"] is None or inspection["held"]["damaged"]:
                return False
        return True

    def outdate(self) -> None:
        """Keeps only what says that a host has nothing, which its worker will check again."""
        self.from_visit.clear()
        for host, answer in list(self.answers.items()):
            inspection = answer.reply.get("inspection") if answer.reply else None
            if (
                not inspection
                or inspection["held"]
                or inspection["foreign"]
                or inspection["origin"]
            ):
                del self.answers[host]
