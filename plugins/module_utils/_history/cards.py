"""Tells cards and machines apart.

The cards decide. A machine ID only adds to them: cloned images share one, and a reinstall makes
a new one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from .protocol import Card, Event, Machine
from .records import MachineRecord

# nvidia-smi writes 00000000:3B:00.0, and the kernel 0000:3b:00.
_PCI_ADDRESS = re.compile(r"\b([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\b")


def is_same_card(one: Card, other: Card) -> bool:
    """The GPUs of one board share a serial number, and a sick card may show only one of the two."""
    agreements = []
    for mine, theirs in ((one["uuid"], other["uuid"]), (one["serial"], other["serial"])):
        if mine and theirs:
            agreements.append(mine == theirs)
    return bool(agreements) and all(agreements)


def is_among(card: Card | None, cards: list[Card]) -> bool:
    return card is not None and any(is_same_card(card, other) for other in cards)


def cards_of(record: MachineRecord) -> list[Card]:
    if record["machine"] is None:
        return []
    return record["machine"]["gpus"]


def addresses_in(text: str) -> list[str]:
    """The PCI addresses, as the kernel writes them."""
    found = _PCI_ADDRESS.findall(text.lower())
    return sorted({f"{int(domain, 16):04x}:{bus}:{device}" for domain, bus, device in found})


def card_at(address: str | None, cards: Iterable[Card]) -> Card | None:
    for card in cards:
        if address in addresses_in(card["pci_bus_id"] or ""):
            return card
    return None


def own_events(record: MachineRecord) -> list[Event]:
    """Without those of cards that have been taken out."""
    cards = cards_of(record)
    return [each for each in record["events"] if "gpu" not in each or is_among(each["gpu"], cards)]


def is_still_there(known: Machine, seen: Machine, *, id_is_shared: bool) -> bool:
    """Whether a host that was `known` is the same machine now. Both have cards."""
    common = _cards_in_common(known, seen)
    if 2 * common > len(seen["gpus"]):
        return True
    if not known["machine_id"] or known["machine_id"] != seen["machine_id"]:
        return False
    has_one_card = len(known["gpus"]) == len(seen["gpus"]) == 1
    return common > 0 or (has_one_card and not id_is_shared)


def has_returned(known: Machine, seen: Machine) -> bool:
    """Whether `seen` is a machine that was `known` elsewhere, and has not just got a card of it."""
    most = max(len(known["gpus"]), len(seen["gpus"]))
    return 2 * _cards_in_common(known, seen) > most


def name_of(card: Card) -> str:
    if card["serial"]:
        return f"serial {card['serial']}"
    return str(card["uuid"])


def _cards_in_common(known: Machine, seen: Machine) -> int:
    return sum(is_among(card, known["gpus"]) for card in seen["gpus"])
