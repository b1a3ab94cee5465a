# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from collections.abc import Iterator

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, Json
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible import declarations
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet

_BY_HOST = ("gpufleet_datasets", "gpufleet_health", "gpufleet_staging")


class ActionModule(FleetAction[Json]):
    MODULE = "inventory_check"

    def run_once(self, options: Json, fleet: PlayFleet) -> dict[str, Json]:
        result = outcome(
            lambda: {"changed": False, "findings": list(dict.fromkeys(_faults(fleet)))}
        )
        return dict.fromkeys(fleet.batch, result)


def _faults(fleet: PlayFleet) -> Iterator[Finding]:
    if not fleet.group("gpu_nodes"):
        fix = "Put the GPU hosts in it, and name the inventory with -i."
        yield Finding("no_gpu_nodes", "The inventory has no host in the group gpu_nodes.", fix)
        return
    if len(fleet.batch) > declarations.MOST_HOSTS:
        message = (
            f"The play has {len(fleet.batch):,} hosts, and may have {declarations.MOST_HOSTS:,}."
        )
        yield Finding("too_large", message, "Use --limit, or an inventory for each cluster.")
        return
    judged, names = set(), set[str]()
    for host in fleet.batch:
        variables = fleet.task.variables_of(host)
        names.update(variables.names)
        wanted = declarations.JUDGED if host == fleet.me else _BY_HOST
        declared = {name: variables.get_partly(name) for name in wanted if name in variables.names}
        if (key := repr(declared)) not in judged:
            judged.add(key)
            yield from declarations.faults_in(declared, fleet.unknown)
    yield from declarations.likely_misspelt(names)
