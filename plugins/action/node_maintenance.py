# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.options import (
    MaintenanceOptions,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.results import (
    MaintenanceResult,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._maintenance.task import maintain


class ActionModule(FleetAction[MaintenanceOptions]):
    MODULE = "node_maintenance"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return fleet.cluster()

    def run_once(
        self, options: MaintenanceOptions, fleet: PlayFleet
    ) -> dict[str, MaintenanceResult]:
        check_mode = bool(self._task.check_mode)
        return maintain(options, fleet, self._display.display, check_mode=check_mode)
