"""Reads NCCL's debug output a line at a time, so that a log of any size takes little memory."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import TypedDict

from ...module_utils._common.codes.every import Code
from ...module_utils._common.findings import Finding, FindingDict, Severity, as_dicts, errors
from ...module_utils._common.text import some
from .debug_lines import Channel, Statement, TcpProvider, Transport, Version, statements_in

# Those between nodes, worst first.
TRANSPORTS: tuple[Transport, ...] = ("socket", "rdma", "gdrdma", "nvlink")
_SLOW = ("socket", "rdma")

_GPUDIRECT_OVER_TCP = re.compile("tcpx|fastrak")


class LogVerdict(TypedDict):
    """What the filter nccl_verdict returns."""

    transport: Transport  # the worst that any channel between nodes used
    error: bool  # NCCL reported one
    nccl_version: str | None  # None if the log does not give it
    channels: dict[Transport, int]  # how many channel lines named each
    findings: list[FindingDict]


class DebugLog:
    """What the lines so far say of NCCL's channels and errors."""

    def __init__(self) -> None:
        self.version: str | None = None
        self.channels: Counter[Transport] = Counter()
        self._hosts: dict[Transport, set[str]] = defaultdict(set)  # that logged a slow one
        self._hosts_without_rdma_provider: set[str | None] = set()
        self._networks: set[str] = set()  # that carried a channel, in lower case
        self._problems: dict[Code, Finding] = {}

    def read(self, line: str) -> None:
        """Takes a line as it was logged, with any colours, prefixes and carriage returns."""
        for said in statements_in(line):
            if isinstance(said, Channel):
                self.count(said, said.host, 1)
            elif isinstance(said, TcpProvider):
                self._hosts_without_rdma_provider.add(said.host)
            elif isinstance(said, Finding):
                self._problems.setdefault(said.code, said)
            elif self.version is None:
                self.version = said.number

    def count(self, channel: Channel, host: str | None, lines: int) -> None:
        """Takes in that many lines of a host, each with such a channel."""
        transport = channel.transport
        if channel.is_libfabric and host in self._hosts_without_rdma_provider:
            transport = "socket"
        self.channels[transport] += lines
        if channel.network:
            self._networks.add(channel.network)
        if host and transport in _SLOW:
            self._hosts[transport].add(host)

    def needs_host_of(self, channel: Channel) -> bool:
        """Whether it matters who logged the channel."""
        if channel.is_libfabric and self._hosts_without_rdma_provider:
            return True
        return channel.transport in _SLOW

    def has_heard(self, said: Statement) -> bool:
        """Whether it would change nothing, with these or any other digits."""
        if isinstance(said, Finding):
            return said.code in self._problems
        return isinstance(said, Version) and self.version is not None

    @property
    def transport(self) -> Transport:
        """The worst path that any channel between nodes took."""
        for transport in TRANSPORTS:
            if self.channels[transport]:
                return transport
        if self.channels["intra_node"]:
            return "intra_node"
        return "unknown"

    def problems(self) -> list[Finding]:
        """The first warning or error of each kind, in the order of the log."""
        return list(self._problems.values())

    def verdict(self) -> LogVerdict:
        findings = self.problems()
        if self.transport in _SLOW:
            findings.append(self.slow_path("warning"))
        findings += self.untested_fabric()
        return {
            "transport": self.transport,
            "error": bool(errors(findings)),
            "nccl_version": self.version,
            "channels": dict(self.channels),
            "findings": as_dicts(findings),
        }

    def untested_fabric(self) -> list[Finding]:
        """Multi-node NVLink is the fastest path, but says nothing of RDMA."""
        if self.transport != "nvlink":
            return []
        message = "Every channel between nodes uses NVLink, so no RDMA adapter was tested."
        fix = "To test the adapters, run across two NVLink domains, or set NCCL_MNNVL_ENABLE=0."
        return [Finding("nccl_nvlink_only", message, fix, "info")]

    def slow_path(self, severity: Severity) -> Finding:
        """Why the transport is less than GPUDirect RDMA."""
        between_nodes = sum(self.channels[name] for name in TRANSPORTS)
        hosts = sorted(self._hosts[self.transport])
        share = f"{self.channels[self.transport]} of {between_nodes} channels between nodes"
        if hosts:
            share += f", logged by {some(hosts)},"
        if self.transport == "socket":
            message = f"{share} use TCP sockets, not RDMA."
            return Finding("nccl_socket", message, self._way_off_tcp(), severity)
        fix = (
            "Load nvidia-peermem or use DMA-BUF, "
            "and check NCCL_NET_GDR_LEVEL against `nvidia-smi topo -m`."
        )
        message = f"{share} copy through host memory, not by GPUDirect RDMA."
        return Finding("nccl_no_gdr", message, fix, severity)

    def _way_off_tcp(self) -> str:
        if any(_GPUDIRECT_OVER_TCP.search(network) for network in self._networks):
            return "GPUDirect-TCPX and TCPXO have no RDMA: set require: any, and min_busbw_gbs."
        if self._hosts_without_rdma_provider:
            return (
                "Libfabric chose TCP. Give it the EFA devices (in a pod: rdma_resource), "
                "and check FI_PROVIDER and `fi_info -p efa`."
            )
        return (
            "Give NCCL active RDMA devices (in a pod: rdma_resource, network_attachment), "
            "check gpu_fabric_ports, and unset NCCL_IB_DISABLE."
        )
