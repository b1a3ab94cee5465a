# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rdma.check import check_rdma
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rdma.options import (
    RdmaOptions,
    from_inventory,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._rdma.results import CheckResult


class ActionModule(FleetAction[RdmaOptions]):
    MODULE = "rdma_check"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {**fleet.cluster(), **from_inventory(fleet)}

    def run_once(self, options: RdmaOptions, fleet: PlayFleet) -> dict[str, CheckResult]:
        check_mode = bool(self._task.check_mode)
        return check_rdma(options, fleet, self._display.display, check_mode=check_mode)
