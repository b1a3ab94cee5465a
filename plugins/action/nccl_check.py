# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from collections.abc import Mapping

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.check import Check
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.log_files import judge_files
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.options import (
    NcclOptions,
    from_inventory,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.report import host_result
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.results import (
    HostResult,
    LogsResult,
)


class ActionModule(FleetAction[NcclOptions]):
    MODULE = "nccl_check"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {**fleet.cluster(), **from_inventory(fleet)}

    def run_once(self, options: NcclOptions, fleet: PlayFleet) -> Mapping[str, HostResult]:
        if options["logs"] is not None:
            result: LogsResult = {**host_result(judge_files(options)), "bad_nodes": []}
            return dict.fromkeys(fleet.batch, result)
        check = Check(options, fleet, self._display.display)
        return check.run(check_mode=bool(self._task.check_mode))
