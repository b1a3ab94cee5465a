# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.options import (
    DatasetStageOptions,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.results import (
    DatasetStageResult,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.staging import Staging


class ActionModule(FleetAction[DatasetStageOptions]):
    MODULE = "dataset_stage"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {**fleet.cluster(), **fleet.settings("gpufleet_staging")}

    def run_once(
        self, options: DatasetStageOptions, fleet: PlayFleet
    ) -> dict[str, DatasetStageResult]:
        check_mode = bool(self._task.check_mode)
        return Staging(options, fleet, self._display, check_mode=check_mode).run()
