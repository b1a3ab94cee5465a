# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.options import (
    SupervisedRunInfoOptions,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.overview import run_info
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.results import TaskResult


class ActionModule(FleetAction[SupervisedRunInfoOptions]):
    MODULE = "supervised_run_info"

    def run_once(
        self, options: SupervisedRunInfoOptions, fleet: PlayFleet
    ) -> dict[str, TaskResult]:
        return dict.fromkeys(fleet.batch, run_info(options, fleet))
