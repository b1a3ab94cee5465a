"""Feeds a DebugLog a block at a time: it counts the channel lines by shape, and parses few."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ...module_utils._common.log_lines import (
    decoded,
    encoded,
    is_plain,
    may_have_syslog_colours,
    may_need_cleaning,
    redrawn_lines,
)
from .._common.log_blocks import (
    NOWHERE,
    Block,
    ShapeCache,
    column,
    lines_with,
    read_in_blocks,
)
from .debug_lines import LITERALS, Channel, Statement, last_host_in, statements_in
from .debug_log import DebugLog

# A block is sampled for whether picking out its lines is quicker than taking all of their shapes.
_SAMPLE = 8192  # characters
_MANY_CHANNELS = 16


@dataclass(eq=False)
class _Shape:
    """What the lines of a shape say, whatever their digits are."""

    channel: Channel | None = None
    host: slice = field(default_factory=lambda: NOWHERE)  # its place in the line's bytes
    remarks: tuple[Statement, ...] = ()  # all but the channel
    p2p: int = 0  # how often it was taken to say P2P, the one word in which a digit matters


_SILENT = _Shape()
_IRREGULAR = _Shape()


class Skimmer:
    """Leaves the DebugLog as reading every line would."""

    def __init__(self, log: DebugLog) -> None:
        self._log = log
        self._shapes = ShapeCache(self._meaning_of)
        self._channel_shapes: dict[tuple[object, ...], _Shape] = {}
        self._lines_by_host: dict[Channel, Counter[bytes | None]] = defaultdict(Counter)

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
        shapes = self._shapes.of(block)
        counts = Counter(shapes)
        if not all(map(self._can_be_counted, counts)) or not _says_p2p(text, counts):
            for line in text.splitlines():
                self._read_line(line)
            return
        self._count(block, shapes, counts)

    def _count(self, block: Block, shapes: list[_Shape], counts: Counter[_Shape]) -> None:
        no_hosts = dict.fromkeys(counts, NOWHERE)
        places: dict[Channel, dict[_Shape, slice]] = defaultdict(no_hosts.copy)
        for shape, lines in counts.items():
            if shape.channel is None:
                continue
            by_host = self._lines_by_host[shape.channel]
            if shape.host == NOWHERE or not self._log.needs_host_of(shape.channel):
                by_host[None] += lines
            else:
                places[shape.channel][shape] = shape.host
        for channel, of_hosts in places.items():
            hosts = column(block.lines, shapes, of_hosts)
            self._lines_by_host[channel].update(filter(None, hosts))

    def _hand_over_counts(self) -> None:
        for channel, by_host in self._lines_by_host.items():
            for host, lines in by_host.items():
                self._log.count(channel, decoded(host) if host else None, lines)
        self._lines_by_host.clear()

    def _can_be_counted(self, shape: _Shape) -> bool:
        if shape is _IRREGULAR:
            return False
        return all(map(self._log.has_heard, shape.remarks))

    def _meaning_of(self, shape: bytes) -> _Shape:
        text = decoded(shape).replace("P9P", "P2P")
        if may_have_syslog_colours(shape) or "P9P" in "".join(redrawn_lines(text)):
            return _IRREGULAR
        p2p = text.count("P2P")
        statements: list[Statement] = []
        for line in text.splitlines():
            statements += statements_in(line)
        channels = [said for said in statements if isinstance(said, Channel)]
        if not statements and not p2p:
            return _SILENT
        if not channels:
            return _Shape(remarks=tuple(statements), p2p=p2p)

        channel = channels[0]
        host = _place_of_host(text, channel)
        if len(statements) > 1 or host is None:
            return _IRREGULAR
        # Shapes that say the same are counted as one.
        key = (channel.transport, channel.network, host.start, host.stop, p2p)
        meaning = _Shape(channel._replace(host=None), host, p2p=p2p)
        return self._channel_shapes.setdefault(key, meaning)


def _says_p2p(text: str, counts: Counter[_Shape]) -> bool:
    """Whether the text has P2P wherever its shapes were taken to."""
    expected = sum(shape.p2p * lines for shape, lines in counts.items())
    return expected == 0 or text.count("P2P") == expected


def _place_of_host(shape: str, channel: Channel) -> slice | None:
    """None if only parsing each line finds it."""
    if channel.host is None:
        return NOWHERE
    if is_plain(shape):
        found = last_host_in(shape)
        return slice(*found.span(1)) if found and len(shape.splitlines()) == 1 else None
    # Colours and wide characters shift the name, so it has to be the only one of its shape.
    name = f"{channel.host}:"
    if shape.count(name) != 1 or "".join(redrawn_lines(shape)).count(name) != 1:
        return None
    start = encoded(shape).index(encoded(name))
    return slice(start, start + len(encoded(channel.host)))
