"""Feeds a DebugLog a block at a time: it counts the channel lines by kind, and parses few."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import compress
from operator import getitem
from typing import NamedTuple

from ...module_utils._common.findings import Finding
from ...module_utils._common.log_lines import (
    decoded,
    encoded,
    is_plain,
    may_have_syslog_colours,
    may_need_cleaning,
    redrawn_lines,
)
from .._common.log_blocks import Block, ShapeCache, lines_with, read_in_blocks
from .debug_lines import LITERALS, Channel, Statement, last_host_in, statements_in
from .debug_log import DebugLog

# A block is sampled for whether picking out its lines is quicker than taking all of their shapes.
_SAMPLE = 8192  # characters
_MANY_CHANNELS = 16

_ANY_LITERAL = re.compile("|".join(map(re.escape, LITERALS)))


class _Kind(NamedTuple):
    """What the lines of some shapes say, whatever their digits are."""

    channel: Channel | None = None  # without its host
    host: tuple[int, int] | None = None  # its place in the line's bytes
    remarks: tuple[Statement, ...] = ()  # all but the channel


# Kinds are numbered, so that a block becomes a byte for each line, and bytes are quick to count.
_SILENT = 0
_IRREGULAR = 1  # only parsing each such line tells what it says
_MOST_KINDS = 256


class Skimmer:
    """Leaves the DebugLog as reading every line would."""

    def __init__(self, log: DebugLog) -> None:
        self._log = log
        self._number_by_shape = ShapeCache(self._number_of_shape)
        self._number_by_key: dict[Hashable, int] = {}
        self._kinds = [_Kind(), _Kind()]  # by number
        self._lines_by_host: dict[Channel, Counter[bytes | None]] = defaultdict(Counter)
        self._hosts: dict[Channel, set[bytes]] = defaultdict(set)  # whose lines count under None

    def read(self, text: str | list[str]) -> None:
        read_in_blocks(text, self._read_block, self._read_line)
        self._hand_over_counts()

    def _read_line(self, line: str) -> None:
        self._hand_over_counts()  # the line may change what later channels of a host mean
        self._log.read(line)

    def _read_block(self, text: str) -> None:
        if text.count(" via ", 0, _SAMPLE) < _MANY_CHANNELS and not may_need_cleaning(text):
            text = lines_with(LITERALS, text)
        block = Block(text)
        numbers = bytes(map(self._number_by_shape.__getitem__, block.each_shape()))
        kinds = {number: kind for number, kind in enumerate(self._kinds) if number in numbers}
        if _IRREGULAR in kinds or any(map(self._may_be_news, kinds.values())):
            for line in text.splitlines():
                self._read_line(line)
            return
        self._count(block, numbers, kinds)

    def _count(self, block: Block, numbers: bytes, kinds: dict[int, _Kind]) -> None:
        places: dict[Channel, dict[int, slice]] = defaultdict(dict)
        for number, (channel, place, _remarks) in kinds.items():
            if channel is None:
                continue
            if place and self._log.needs_host_of(channel):
                places[channel][number] = slice(*place)
            else:
                self._lines_by_host[channel][None] += numbers.count(number)
        for channel, place_by_number in places.items():
            hosts = _pieces(block, numbers, place_by_number)
            if channel.is_libfabric:  # each host has its own provider, and so its own transport
                self._lines_by_host[channel].update(hosts)
            else:  # a set is quicker to fill than a Counter
                self._lines_by_host[channel][None] += sum(map(numbers.count, place_by_number))
                self._hosts[channel].update(hosts)

    def _hand_over_counts(self) -> None:
        for channel, by_host in self._lines_by_host.items():
            for host, lines in by_host.items():
                self._log.count(channel, decoded(host) if host else None, lines)
        for channel, hosts in self._hosts.items():
            for host in hosts:
                self._log.count(channel, decoded(host), lines=0)
        self._lines_by_host.clear()
        self._hosts.clear()

    def _may_be_news(self, kind: _Kind) -> bool:
        return not all(map(self._log.has_heard, kind.remarks))

    def _number_of_shape(self, shape: bytes) -> int:
        if may_have_syslog_colours(shape):
            return _IRREGULAR
        text = decoded(shape)
        # Most new shapes are those of lines with an address, which say nothing.
        if not may_need_cleaning(text) and not _ANY_LITERAL.search(text):
            return _SILENT
        statements: list[Statement] = []
        for line in text.splitlines():
            statements += statements_in(line)
        channels = [said for said in statements if isinstance(said, Channel)]
        if not statements:
            return _SILENT
        if not channels:
            key = tuple(map(_topic_of, statements))
            return self._number_of(key, _Kind(remarks=tuple(statements)))

        channel = channels[0]
        host = _place_of_host(text, channel.host) if channel.host else None
        if len(statements) > 1 or (channel.host and not host):
            return _IRREGULAR
        kind = _Kind(channel._replace(host=None), host)
        return self._number_of(kind, kind)

    def _number_of(self, key: Hashable, kind: _Kind) -> int:
        if key not in self._number_by_key:
            if len(self._kinds) == _MOST_KINDS:
                return _IRREGULAR
            self._number_by_key[key] = len(self._kinds)
            self._kinds.append(kind)
        return self._number_by_key[key]


def _topic_of(remark: Statement) -> str:
    """The log has heard either all remarks on a topic, or none."""
    return remark.code if isinstance(remark, Finding) else type(remark).__name__


def _pieces(block: Block, numbers: bytes, places: dict[int, slice]) -> Iterator[bytes]:
    """A piece of each line whose kind has a place."""
    has_place = bytearray(_MOST_KINDS)
    for number in places:
        has_place[number] = True
    is_wanted = numbers.translate(has_place)
    lines = compress(block.each_line(), is_wanted)
    places_in_lines = map(places.__getitem__, compress(numbers, is_wanted))
    return map(getitem, lines, places_in_lines)  # type: ignore[arg-type]


def _place_of_host(shape: str, host: str) -> tuple[int, int] | None:
    """None if only parsing each line finds it."""
    if is_plain(shape):
        found = last_host_in(shape)
        return found.span(1) if found and len(shape.splitlines()) == 1 else None
    # Colours and wide characters shift the name, so it has to be the only one of its shape.
    name = f"{host}:"
    if shape.count(name) != 1 or "".join(redrawn_lines(shape)).count(name) != 1:
        return None
    start = encoded(shape).index(encoded(name))
    return start, start + len(encoded(host))
