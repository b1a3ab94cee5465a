# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.labels import label_hosts
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.staging import Staging


class ActionModule(FleetAction[Json]):
    MODULE = "dataset_stage"

    def defaults(self, fleet: PlayFleet) -> Json:
        return {**fleet.cluster(), **fleet.settings("gpufleet_staging")}

    def run_once(self, options: Json, fleet: PlayFleet) -> dict[str, Json]:
        check_mode = bool(self._task.check_mode)
        staging = Staging(options, fleet, self._display, check_mode=check_mode)
        results = staging.run()
        label_hosts(options, fleet, results, staging.found, check_mode=check_mode)
        return results
