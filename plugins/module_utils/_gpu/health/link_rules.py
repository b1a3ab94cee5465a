"""What the fabric ports' error counters say of their links. link_rises.py does the arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..._common.findings import Finding
from ..._common.text import count, duration, some, utc
from .link_memory import Look
from .link_rises import HOUR, REMEMBERED_HOURS, Rise, Series, joined, latest_excess
from .protocol import LinkCounter

_MOST_SYMBOL_ERRORS = 120  # in an hour
_TO_CLEAR = (
    "Then run the playbook repair on the host, or take it out and in with node_maintenance. "
    f"Either clears this, as do {REMEMBERED_HOURS} hours without more."
)


def flapped_links(look: Look) -> Iterator[Finding]:
    for series in _of_counter(look, "link_downed"):
        if not series["rises"]:
            continue
        rise = joined(series["rises"])
        message = (
            f"The link of the fabric port {series['last']['port']} went down "
            f"{count(rise['amount'], 'time')} {_span(rise)}; it should stay up."
        )
        fix = f"Reseat or replace its cable, and check its switch port. {_TO_CLEAR}"
        yield Finding("link_flapped", message, fix)


def symbol_errors(look: Look) -> Iterator[Finding]:
    for series in _of_counter(look, "symbol_error"):
        excess = latest_excess(series["rises"], _MOST_SYMBOL_ERRORS)
        if excess:
            message = f"{_had(series, excess)}; at most {_MOST_SYMBOL_ERRORS} an hour are expected."
            fix = f"Clean and reseat its cable, or replace it. {_TO_CLEAR}"
            yield Finding("link_symbol_errors", message, fix)
            continue

        doubtful = [rise for rise in series["rises"] if rise["amount"] > _MOST_SYMBOL_ERRORS]
        if doubtful:
            rise = doubtful[-1]
            hours = (rise["until"] - rise["since"]) / HOUR
            message = (
                f"{_had(series, rise)}. That is {rise['amount'] / hours:.0f} an hour, but looks "
                f"{duration(hours * HOUR)} apart cannot rule out a burst of over "
                f"{_MOST_SYMBOL_ERRORS}."
            )
            fix = "Check the host at least hourly, as with the playbook sweep."
            yield Finding("link_symbol_errors", message, fix, "info")


def saturated_counters(look: Look) -> Iterator[Finding]:
    for series in look.series:
        last = series["last"]
        if not last["is_saturated"]:
            continue
        device, _colon, number = last["port"].rpartition(":")
        message = (
            f"On the fabric port {last['port']}, {last['counter']} has stopped at its highest "
            f"value, {last['value']:,}. So no further fault can show in it."
        )
        fix = f"Check its cable, then reset the counters: `perfquery -R -C {device} -P {number}`."
        yield Finding("link_counter_saturated", message, fix, "warning")


def unjudged_counters(look: Look) -> Iterator[Finding]:
    if look.unreadable:
        message = f"The link counters of {some(look.unreadable)} give no number."
        fix = "Watch these links from the switch; a virtual function often has no such counters."
        yield Finding("not_checked", message, fix, "info")
    if look.trouble:
        message = f"A rise of the link counters may be missed. {look.trouble}"
        fix = "Check that the user's state folder can be written."
        yield Finding("not_checked", message, fix, "info")
    if look.maintenance_since is not None:
        message = (
            "Rises of the link counters do not count: "
            f"the host has been in maintenance since {utc(look.maintenance_since)}."
        )
        fix = "Put it back with node_maintenance. If it is back already, take it out and in again."
        yield Finding("not_checked", message, fix, "info")


def counters_of(look: Look) -> list[LinkCounter]:
    counters = []
    for series in look.series:
        last = series["last"]
        counter = LinkCounter(
            port=last["port"], counter=last["counter"], value=last["value"], compared_since=None
        )
        if series["compared_since"] is not None:
            counter["compared_since"] = utc(series["compared_since"])
        counters.append(counter)
    return counters


def _of_counter(look: Look, counter: str) -> list[Series]:
    return [series for series in look.series if series["last"]["counter"] == counter]


def _had(series: Series, rise: Rise) -> str:
    errors = count(rise["amount"], "symbol error")
    return f"The fabric port {series['last']['port']} had {errors} {_span(rise)}"


def _span(rise: Rise) -> str:
    return f"between {utc(rise['since'])} and {utc(rise['until'])}"


RULES: list[Callable[[Look], Iterator[Finding]]] = [
    flapped_links,
    symbol_errors,
    saturated_counters,
    unjudged_counters,
]
