"""Follows machines and cards from host to host, so that each keeps its own record."""

from __future__ import annotations

from collections import defaultdict

from .cards import cards_of, has_returned, is_among, is_still_there, name_of
from .folder import Folder
from .incidents import note_mended
from .node import Node, trimmed
from .protocol import Card, Machine
from .records import MachineRecord, OpenFinding, new_event, new_id

_MOST_TAKEN_OUT = 50


class Tracker:
    """For one visit. It reads other machines' records only when a host shows a card that is new."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        # By UUID and by serial number, the records that have the card or an event of it.
        self._records_by_mark: dict[str, dict[str, MachineRecord]] | None = None
        self._records_by_machine_id: dict[str | None, set[str]] = defaultdict(set)

    def follow(self, node: Node, seen: Machine) -> None:
        """Gives the node the record of the machine that it is now, and of the cards that it has."""
        if not seen["gpus"]:  # a broken driver says nothing of which machine it is
            return
        known = cards_of(node.record)
        if not all(is_among(card, known) for card in seen["gpus"]):
            self._read_records()
            self._follow_machine(node, seen)
        self._follow_cards(node, seen)

    def _follow_machine(self, node: Node, seen: Machine) -> None:
        before = node.record
        known = before["machine"]
        if known and known["gpus"]:
            id_is_shared = len(self._records_by_machine_id[seen["machine_id"]]) > 1
            if is_still_there(known, seen, id_is_shared=id_is_shared):
                return

        returned = None
        for other in self._records_of(seen["gpus"]):
            if other is not before and other["machine"] and has_returned(other["machine"], seen):
                returned = other
        was_swapped = bool(cards_of(before))
        if returned is None and not was_swapped:
            return

        node.record = returned or self._folder.machine(new_id(), node.name)
        node.host["machine"] = node.record["key"]
        if was_swapped:
            message = f"Another machine has taken the place of the one that was {node.name}."
            node.note("machine_swapped", f"{message} That one's history has gone with it.")
        elif known is None:  # these were recorded before anyone had looked at the machine
            _move_events(before, node.record, None)
        if returned:
            message = (
                f"This machine was known before, as {returned['host']}, and keeps its history."
            )
            node.note("machine_returned", message)
            returned["host"] = node.name

    def _follow_cards(self, node: Node, seen: Machine) -> None:
        known = cards_of(node.record)
        # A card that has fallen off the bus stays on record, until another has its slot.
        absent = [card for card in known if not is_among(card, seen["gpus"])]
        for card in seen["gpus"]:
            if is_among(card, known):
                continue
            came_from = self._take_record_of(card, node)
            replaced = next((old for old in absent if _share_a_slot(old, card)), None)
            message = f"The GPU at {card['pci_bus_id']} is now {name_of(card)}."
            if came_from:
                message += f" It was in {came_from}, and brings its history."
            if replaced:
                absent.remove(replaced)
                message += f" The one before, {name_of(replaced)}, takes its history with it."
                node.note("gpu_swapped", message)
                _release(node.record, replaced)
            elif came_from or known:
                node.note("gpu_added", message)

        cards = sorted([*seen["gpus"], *absent], key=lambda card: str(card["pci_bus_id"]))
        node.record["machine"] = Machine(machine_id=seen["machine_id"], gpus=cards)

    def _take_record_of(self, card: Card, node: Node) -> str | None:
        """Moves the card's events and findings to the node. Returns the host that had it."""
        came_from = None
        for other in self._records_of([card]):
            if other["machine"] and is_among(card, other["machine"]["gpus"]):
                came_from = other["host"]
                rest = [each for each in other["machine"]["gpus"] if not is_among(each, [card])]
                other["machine"]["gpus"] = rest
                message = f"The GPU {name_of(card)} has gone to {node.name}, with its history."
                left = new_event(other["host"], node.now, "gpu_removed", message)
                other["events"] = trimmed([*other["events"], left])
                _release(other, card)
            node.record["open"] += _take_findings(other["taken_out"], card)
            if other is not node.record and _move_events(other, node.record, card):
                came_from = other["host"]
        return came_from

    def _records_of(self, cards: list[Card]) -> list[MachineRecord]:
        assert self._records_by_mark is not None
        records: dict[str, MachineRecord] = {}
        for card in cards:
            for mark in _marks(card):
                records.update(self._records_by_mark.get(mark, {}))
        return list(records.values())

    def _read_records(self) -> None:
        if self._records_by_mark is not None:
            return
        self._records_by_mark = defaultdict(dict)
        for record in self._folder.all_machines():
            if record["machine"]:
                self._records_by_machine_id[record["machine"]["machine_id"]].add(record["key"])
            of_events = [event["gpu"] for event in record["events"] if "gpu" in event]
            for card in [*cards_of(record), *of_events]:
                for mark in _marks(card):
                    self._records_by_mark[mark][record["key"]] = record


def _marks(card: Card) -> list[str]:
    return [mark for mark in (card["uuid"], card["serial"]) if mark]


def _share_a_slot(one: Card, other: Card) -> bool:
    return one["pci_bus_id"] == other["pci_bus_id"]


def _release(record: MachineRecord, card: Card) -> None:
    """The incidents of a card that has left no longer count against the machine.

    That includes what others saw of them, such as an attempt that the card's fault ended.
    """
    of_card = [event for event in record["events"] if is_among(event.get("gpu"), [card])]
    incidents = {event["incident"] for event in of_card if "incident" in event}
    for event in record["events"]:
        if "gpu" not in event and event.get("incident") in incidents:
            del event["incident"]
    for check, incident in list(record["failing"].items()):
        if incident in incidents:  # if it fails without the card too, that is a new one
            del record["failing"][check]
    note_mended(record)
    taken_out = [*record["taken_out"], *_take_findings(record["open"], card)]
    record["taken_out"] = taken_out[-_MOST_TAKEN_OUT:]


def _take_findings(findings: list[OpenFinding], card: Card) -> list[OpenFinding]:
    """Removes those of the card from the list, and returns them."""
    taken = [finding for finding in findings if is_among(finding["gpu"], [card])]
    for finding in taken:
        findings.remove(finding)
    return taken


def _move_events(source: MachineRecord, target: MachineRecord, card: Card | None) -> bool:
    """Those about `card`, or all. False if there are none."""
    moving = []
    staying = []
    for event in source["events"]:
        if card is None or is_among(event.get("gpu"), [card]):
            moving.append(event)
        else:
            staying.append(event)
    source["events"] = staying
    by_id = {event["id"]: event for event in [*target["events"], *moving]}
    target["events"] = trimmed(sorted(by_id.values(), key=lambda event: event["time"]))
    return bool(moving)
