# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.audit import Audit


class ActionModule(FleetAction[Json]):
    MODULE = "fleet_report"

    def defaults(self, fleet: PlayFleet) -> Json:
        return {
            **fleet.cluster(),
            **fleet.output_dir("audit"),
            "tolerations": fleet.settings("gpufleet_pod").get("tolerations", []),
        }

    def run_once(self, options: Json, fleet: PlayFleet) -> dict[str, Json]:
        audit = Audit(options, fleet, check_mode=bool(self._task.check_mode))
        return dict.fromkeys(fleet.recipients, audit.run())
