# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._teardown.options import TeardownOptions
from ansible_collections.gpufleet.ops.plugins.plugin_utils._teardown.teardown import (
    TeardownResult,
    tear_down,
)


class ActionModule(FleetAction[TeardownOptions]):
    MODULE = "teardown"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {**fleet.cluster(), **fleet.settings("gpufleet_volcano_location")}

    def run_once(self, options: TeardownOptions, fleet: PlayFleet) -> dict[str, TeardownResult]:
        fleet.task.nested_play.keeps_bytecode = False
        return tear_down(options, fleet, check_mode=bool(self._task.check_mode))
