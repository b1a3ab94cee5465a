# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.audit import Audit
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.options import FleetReportOptions
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.results import FleetReportResult


class ActionModule(FleetAction[FleetReportOptions]):
    MODULE = "fleet_report"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return {
            **fleet.cluster(),
            **fleet.output_dir("audit"),
            "tolerations": fleet.settings("gpufleet_pod").get("tolerations", []),
        }

    def run_once(
        self, options: FleetReportOptions, fleet: PlayFleet
    ) -> dict[str, FleetReportResult]:
        audit = Audit(options, fleet, check_mode=bool(self._task.check_mode))
        return dict.fromkeys(fleet.recipients, audit.run())
