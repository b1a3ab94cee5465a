# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.tasks import (
    NodeHistoryInfoOptions,
    node_history_info,
)


class ActionModule(FleetAction[NodeHistoryInfoOptions]):
    MODULE = "node_history_info"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return fleet.settings("gpufleet_history")

    def run_once(self, options: NodeHistoryInfoOptions, fleet: PlayFleet) -> Results:
        return node_history_info(options, fleet)
