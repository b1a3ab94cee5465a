"""What a look at a host's health changes: which findings have appeared, and which have cleared.

A finding's absence is weak evidence, as looks differ in their options and in the hosts that they
compare. So only a look that would have shown the finding clears it.
"""

from __future__ import annotations

from .cards import is_among, is_same_card
from .protocol import Look, Sighting
from .records import DAY, OpenFinding, shortened

# After this a finding clears even if no look can disprove it, as when the user has changed a limit.
_UNSEEN_SECONDS = 7 * DAY
_OF_LINK_COUNTERS = ("link_flapped", "link_symbol_errors", "link_counter_saturated")
_MOST_OPEN = 100
_MOST_LIMITS = 8


def appeared(known: list[OpenFinding], look: Look) -> list[Sighting]:
    """The warnings and errors that are new, or that have turned from a warning into an error."""
    news: list[Sighting] = []
    for sighting in look["findings"]:
        if sighting["severity"] == "info" or any(_is_same(sighting, each) for each in news):
            continue
        earlier = _find(known, sighting)
        if earlier is None:
            if len(known) + len(news) < _MOST_OPEN:
                news.append(sighting)
        elif earlier["severity"] == "warning" and sighting["severity"] == "error":
            news.append(sighting)
    return news


def open_finding(known: list[OpenFinding], sighting: Sighting, incident: str | None) -> None:
    """`refresh` completes it."""
    finding = _find(known, sighting)
    if finding:
        finding["severity"] = sighting["severity"]
        finding["incident"] = incident
        return
    known.append(
        OpenFinding(
            code=sighting["code"],
            subject=sighting["subject"],
            gpu=sighting["gpu"],
            message=shortened(sighting["message"]),
            severity=sighting["severity"],
            incident=incident,
            limits=[],
            reading=None,
            seen=0,
        )
    )


def refresh(known: list[OpenFinding], look: Look, now: float) -> None:
    """Notes how each finding has shown. The same look again changes nothing for a day."""
    for sighting in look["findings"]:
        finding = _find(known, sighting)
        if finding is None:
            continue
        limits = look["limits"].get(finding["code"], "")
        if limits not in finding["limits"]:
            finding["limits"] = [*finding["limits"], limits][-_MOST_LIMITS:]
        finding["reading"] = _reading(finding, look)
        if now - finding["seen"] > DAY:
            finding["seen"] = now


def cleared(known: list[OpenFinding], look: Look, now: float) -> list[OpenFinding]:
    gone = []
    for finding in known:
        if any(_is_same(sighting, finding) for sighting in look["findings"]):
            continue
        is_about_the_gpus = finding["gpu"] or finding["code"] in look["blind_to"]
        if is_about_the_gpus and not look["gpus"]:
            continue  # the driver is broken
        if _disproves(look, finding) or now - finding["seen"] > _UNSEEN_SECONDS:
            gone.append(finding)
    return gone


def _disproves(look: Look, finding: OpenFinding) -> bool:
    if finding["code"] in look["blind_to"]:
        return False
    if finding["gpu"] and not is_among(finding["gpu"], look["gpus"]):
        return False  # a card that has fallen off the bus has not got better
    if finding["code"] in _OF_LINK_COUNTERS and finding["subject"] not in look["counted_ports"]:
        return False
    if finding["reading"] is not None:
        return _reading(finding, look) not in (None, finding["reading"])
    return look["limits"].get(finding["code"], "") in finding["limits"]


def _reading(finding: OpenFinding, look: Look) -> str | None:
    return look["readings"].get(f"{finding['code']} {finding['subject']}".rstrip())


def _find(known: list[OpenFinding], sighting: Sighting) -> OpenFinding | None:
    return next((finding for finding in known if _is_same(sighting, finding)), None)


def _is_same(one: Sighting, other: Sighting | OpenFinding) -> bool:
    if (one["code"], one["subject"]) != (other["code"], other["subject"]):
        return False
    # The kernel log still names a card that the driver no longer shows.
    if one["gpu"] is None or other["gpu"] is None:
        return True
    return is_same_card(one["gpu"], other["gpu"])
