# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import TypedDict

from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpufleet.ops.plugins.filter.fleet_mig import fleet_mig
from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results


class NoOptions(TypedDict):
    """It has none."""


class ActionModule(FleetAction[NoOptions]):
    MODULE = "_mig_options"

    def run_once(self, options: NoOptions, fleet: PlayFleet) -> Results:
        result = {"changed": False, **_options(fleet)}
        return dict.fromkeys(fleet.recipients, result)


def _options(fleet: PlayFleet) -> AnsibleData:
    """The settings are often in a MIG pool's group_vars, so the play's first host may lack them."""
    hostvars = fleet.play_hosts()
    for host in fleet.batch:
        if not hostvars[host].get("gpu_mig_config") or not fleet.task.applies_to(host):
            continue
        own = fleet.host_variables(host, "gpu_node_kubernetes", "gpu_node_cluster", "gpu_node_mig")
        if boolean(own["gpu_node_kubernetes"]):
            settings = {**own["gpu_node_cluster"], **(own["gpu_node_mig"] or {})}
            return {"options": {**settings, **fleet_mig(fleet.batch, hostvars)}}
    return {}
