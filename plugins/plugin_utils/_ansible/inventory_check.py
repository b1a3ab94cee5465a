"""Judges the variables of all a play's hosts, before anything changes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ...module_utils._common.findings import Finding
from ...module_utils._common.foreign import AnsibleData
from .alike_hosts import AlikeHosts
from .declarations import JUDGED, faults_in
from .play_fleet import PlayFleet
from .running_task import Variables
from .spelling import likely_misspelt

MOST_HOSTS = 5000  # as many Nodes as Kubernetes supports

_MAY_DIFFER_BY_HOST = ("gpufleet_datasets", "gpufleet_health", "gpufleet_staging")


class InventoryCheckOptions(TypedDict):
    """It has none."""


class InventoryCheckResult(TypedDict):
    changed: bool
    findings: list[Finding]


def check_inventory(fleet: PlayFleet) -> InventoryCheckResult:
    each_once = list(dict.fromkeys(_faults(fleet)))
    return InventoryCheckResult(changed=False, findings=each_once)


def _faults(fleet: PlayFleet) -> Iterator[Finding]:
    if not fleet.group("gpu_nodes"):
        fix = "Put the GPU hosts in it, and name the inventory with -i."
        yield Finding("no_gpu_nodes", "The inventory has no host in the group gpu_nodes.", fix)
        return
    if len(fleet.batch) > MOST_HOSTS:
        message = f"The play has {len(fleet.batch):,} hosts, and may have {MOST_HOSTS:,}."
        yield Finding("too_large", message, "Use --limit, or an inventory for each cluster.")
        return

    every_name: set[str] = set()
    already_judged: set[str] = set()  # most hosts declare the same
    alike = AlikeHosts(_MAY_DIFFER_BY_HOST)
    for host in fleet.batch:
        variables = fleet.task.variables_of(host)
        every_name.update(variables.names)
        if host == fleet.me:
            declared = _declared(variables, JUDGED)
        elif alike.is_first_of_its_kind(variables.templar.available_variables):
            declared = _declared(variables, _MAY_DIFFER_BY_HOST)
        else:
            continue
        if repr(declared) not in already_judged:
            already_judged.add(repr(declared))
            yield from faults_in(declared, fleet.unknown)
    yield from likely_misspelt(every_name)


def _declared(variables: Variables, names: tuple[str, ...]) -> AnsibleData:
    return {name: variables.get_partly(name) for name in names if name in variables.names}
