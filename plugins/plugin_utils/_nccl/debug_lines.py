"""What a single line of NCCL's debug output says. Nothing here remembers anything."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...module_utils._common.findings import Finding
from ...module_utils._common.log_lines import is_plain, redrawn_lines, split_prefix
from .known_errors import problem

Transport = Literal[
    "socket",  # TCP
    "rdma",  # with a copy through host memory
    "gdrdma",  # GPUDirect RDMA
    "nvlink",  # multi-node NVLink
    "intra_node",  # no channel left its node
    "unknown",  # the log shows no channel
]

# No pattern is tried on a line without its literal, so a line with none of LITERALS says nothing.
_VIA = " via "
_SELECTED = "NET/OFI Selected"
_WARN = "NCCL WARN"
_NCCL_VERSION = "NCCL version"
_FAILURES = {
    "nccl": re.compile(
        r"nccl(?:UnhandledCuda|System|Internal|Remote)Error|ncclInvalid(?:Usage|Argument)"
    ),
    "NCCL failure": re.compile("NCCL failure"),
    "Watchdog": re.compile("Watchdog caught collective"),
}
LITERALS = (_VIA, _SELECTED, _WARN, _NCCL_VERSION, *_FAILURES)

_VERSION = re.compile(r"NCCL version (\d+\.\d+\.\d+)")
_HOST = re.compile(r"(?<![\w.-])([\w.-]+):\d+:\d+ \[\d+\]")
_PEERS = r"\] -> \d+\[[0-9a-f]+\]"
# Up to the end of the line: one that another writer tore may have lost its /GDRDMA.
_NET_CHANNEL = re.compile(
    r"[\]\d] \[(?:send|receive)\] via (?:COLL)?NET/(?P<network>[^/]+)/\d+(?:\(\d+\))?"
    r"(?P<flags>(?:/(?:GDRDMA(?:\(\w+\))?|Shared|flush=\w+)){0,100})"
    r"(?: comm \S+ nRanks \d+)?\s*$"
)
# P2P is spelt with any digit, so that a line names the same transport as its shape.
_LOCAL_CHANNEL = re.compile(rf"{_PEERS} via (?:P\dP(?P<nvlink>/MNNVL)?|SHM|direct shared memory)")
# Libfabric's channels read the same whichever provider carries them.
_PROVIDER = re.compile(r"NET/OFI Selected [Pp]rovider is (\w+)")
_SOCKET_PROVIDERS = ("tcp", "sockets", "udp", "net")
# Google's GPUDirect-TCPX and TCPXO (FasTrak) write to GPU memory, so their channels say GDRDMA.
_TCP_NETWORK = re.compile("socket|tcp|fastrak")
_LONGEST_QUOTE = 300


class Channel(NamedTuple):
    transport: Transport  # unless Libfabric has chosen TCP on its host
    network: str = ""  # in lower case
    host: str | None = None

    @property
    def is_libfabric(self) -> bool:
        return "libfabric" in self.network or self.network == "ofi"


class TcpProvider(NamedTuple):
    host: str | None


class Version(NamedTuple):
    number: str


Statement = Channel | TcpProvider | Version | Finding


def statements_in(line: str) -> Iterator[Statement]:
    """Takes a line as it was logged, with any colours, prefixes and carriage returns."""
    for shown in [line] if is_plain(line) else redrawn_lines(line):
        if _VIA in shown:
            if channel := _channel(shown):
                yield channel
        elif _SELECTED in shown:
            provider = _PROVIDER.search(shown)
            if provider and provider[1] in _SOCKET_PROVIDERS:
                yield TcpProvider(_last_host(shown[: provider.start()]))
        if _WARN in shown or _tells_of_failure(shown):
            yield _problem(split_prefix(shown)[1])
        elif _NCCL_VERSION in shown and (version := _VERSION.search(shown)):
            yield Version(version[1])


def _channel(line: str) -> Channel | None:
    if net := _NET_CHANNEL.search(line):
        network = net["network"].lower()
        transport: Transport = "rdma"
        if _TCP_NETWORK.search(network):
            transport = "socket"
        elif "GDRDMA" in net["flags"]:
            transport = "gdrdma"
        return Channel(transport, network, _last_host(line))
    local = _LOCAL_CHANNEL.search(line)
    if local is None:
        return None
    return Channel("nvlink" if local["nvlink"] else "intra_node")


def _tells_of_failure(line: str) -> bool:
    return any(literal in line and pattern.search(line) for literal, pattern in _FAILURES.items())


def _problem(line: str) -> Finding:
    _before, _mark, warning = line.rpartition(_WARN)  # the whole line if it has none
    finding = problem(warning.strip()[:_LONGEST_QUOTE])
    host = _HOST.search(line)
    if host:
        return finding.on(host[1])
    return finding


def last_host_in(line: str) -> re.Match[str] | None:
    """A torn line begins with another writer's host. Group 1 is the name."""
    last = deque(_HOST.finditer(line), maxlen=1)
    return last[0] if last else None


def _last_host(line: str) -> str | None:
    host = last_host_in(line)
    return host[1] if host else None
