# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import those_of
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.check import Check
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.log_files import judge_files
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.report import host_result


class ActionModule(FleetAction[Json]):
    MODULE = "nccl_check"

    def defaults(self, fleet: PlayFleet) -> Json:
        launcher = {} if fleet.has_kubernetes() else {"launcher": "ssh"}
        shared = {**fleet.cluster(), **fleet.output_dir("nccl")}
        pod = those_of(self.MODULE, fleet.settings("gpufleet_pod"))
        return {**launcher, **shared, **pod, **fleet.settings("gpufleet_nccl")}

    def run_once(self, options: Json, fleet: PlayFleet) -> dict[str, Json]:
        if options["logs"] is not None:
            result = {**host_result(judge_files(options)), "bad_nodes": []}
            return dict.fromkeys(fleet.batch, result)
        return Check(options, fleet, self._display.display).run(
            check_mode=bool(self._task.check_mode)
        )
