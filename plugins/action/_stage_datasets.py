# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import FleetError
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.config import ClusterOptions
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.dataset_visit import (
    datasets_on,
    leave_result,
    take_inspections,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.host_keywords import (
    connect_as_each_would,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.all_datasets import (
    AllDatasets,
    as_one,
    refusal,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.declared import grouped


class ActionModule(FleetAction[ClusterOptions]):
    MODULE = "_stage_datasets"

    def run_once(self, options: ClusterOptions, fleet: PlayFleet) -> Results:
        declared = {}
        from_visit = {}
        for host in connect_as_each_would(self, fleet.task, fleet.taking_part(None)):
            from_visit[host] = take_inspections(fleet.task, host)
            try:
                declared[host] = datasets_on(fleet.task, host, self._task.args)
            except FleetError as error:
                leave_result(fleet.task, host, refusal(error.finding.on(host)))

        staging = AllDatasets(fleet, self._display, check_mode=bool(self._task.check_mode))
        ignore_errors = bool(self._task.ignore_errors)
        staged = staging.run(grouped(declared), from_visit, ignore_errors=ignore_errors)
        for host in declared:
            leave_result(fleet.task, host, as_one(staged.get(host, [])))
        return {fleet.me: {"changed": False}}
