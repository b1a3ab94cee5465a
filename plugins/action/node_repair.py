# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import sys

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.module_utils._common.processes import die_with_parent
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.cases import RepairResult
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.options import RepairOptions
from ansible_collections.gpufleet.ops.plugins.plugin_utils._repair.repair import repair


class ActionModule(FleetAction[RepairOptions]):
    MODULE = "node_repair"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {**fleet.cluster(), **fleet.output_dir("repair")}

    def run_once(self, options: RepairOptions, fleet: PlayFleet) -> dict[str, RepairResult]:
        # A worker has a session of its own. It would go on rebooting hosts for a killed playbook.
        if sys.platform == "linux":
            die_with_parent()
        return repair(options, fleet, self._display, check_mode=bool(self._task.check_mode))
