"""The nodes that differ from the rest of their pool."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from ...module_utils._common.findings import Finding, Json
from ...module_utils._common.text import some
from ...module_utils._gpu.fabric import is_active


def _distinct(values: Iterable[object]) -> str:
    return ", ".join(sorted({str(value) for value in values if value is not None}))


def _fabric(facts: Json) -> list[Json]:
    return [port for port in facts["nics"] if port["fabric"]]


def _port_names(facts: Json) -> str:
    if any(gpu["processes"] for gpu in facts["gpus"]):
        return ""  # a pod may be holding some, which hides them
    return ", ".join(port["name"] for port in _fabric(facts)) or "none"


# What is compared, how it is read (empty if unknown), and how to mend it.
_TRAITS: dict[str, tuple[str, Callable[[Json], str], str]] = {
    "odd_driver": (
        "driver",
        lambda facts: facts["driver_version"] or "",
        "Install the pool's driver version.",
    ),
    "odd_gpus": (
        "GPUs",
        lambda facts: f"{len(facts['gpus'])} x {_distinct(gpu['name'] for gpu in facts['gpus'])}",
        "Look for a lost GPU, or move the host to another pool.",
    ),
    "odd_vbios": (
        "VBIOS",
        lambda facts: _distinct(gpu["vbios"] for gpu in facts["gpus"]),
        "Update the GPU firmware.",
    ),
    "odd_nic_firmware": (
        "adapter firmware",
        lambda facts: _distinct(port["firmware"] for port in _fabric(facts)),
        "Update the adapters' firmware.",
    ),
    "odd_nic_names": (
        "fabric ports",
        _port_names,
        "Look for a lost adapter; one NCCL_IB_HCA cannot fit both.",
    ),
    "odd_nic_rates": (
        "port rates (Gbit/s)",
        lambda facts: _distinct(port["rate_gbit"] for port in _fabric(facts) if is_active(port)),
        "Check its cables and switch ports.",
    ),
}


def odd_ones(pools: dict[str, dict[str, Json]]) -> Iterator[Finding]:
    """`pools` has the facts of each host, by pool."""
    for pool, hosts in pools.items():
        for code, (trait, read, fix) in _TRAITS.items():
            values = {host: value for host, facts in hosts.items() if (value := read(facts))}
            ranked = Counter(values.values()).most_common()
            if len(ranked) < 2:
                continue
            usual, number = ranked[0]
            if number == ranked[1][1]:
                yield Finding(
                    code,  # type: ignore[arg-type]
                    f"The pool {pool} has no usual {trait}: {_camps(values)}.",
                    fix,
                    "warning",
                )
                continue
            for host in (host for host, value in values.items() if value != usual):
                message = f"{host} has {trait} {values[host]}, where {number} of the {len(values)} in {pool} have {usual}."
                yield Finding(code, message, fix, "warning", host)  # type: ignore[arg-type]


def _camps(values: dict[str, str]) -> str:
    camps = defaultdict(list)
    for host, value in values.items():
        camps[value].append(host)
    return some((f"{value} ({some(hosts, 3)})" for value, hosts in camps.items()), 4)
