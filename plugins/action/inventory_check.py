# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.inventory_check import (
    InventoryCheckOptions,
    check_inventory,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.preload import preload
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results

preload()  # every playbook begins with this task


class ActionModule(FleetAction[InventoryCheckOptions]):
    MODULE = "inventory_check"

    def run_once(self, options: InventoryCheckOptions, fleet: PlayFleet) -> Results:
        result = outcome(lambda: check_inventory(fleet))
        return dict.fromkeys(fleet.batch, result)
