# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import control
from ansible_collections.gpufleet.ops.plugins.plugin_utils import _runs
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet import Fleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._fleet_action import FleetAction


class ActionModule(FleetAction):
    MODULE = "supervised_run"

    def run_once(self, options: Json, fleet: Fleet) -> dict[str, Json]:
        check_mode = bool(self._task.check_mode)
        if options["state"] == "stopped":
            run = _runs.on_orchestrator(fleet, control.stop, name=options["name"], check_mode=check_mode)
        else:
            run = _runs.start(options, fleet, check_mode=check_mode)
            if options["wait"] and not check_mode and not run.get("failed"):
                run = _runs.wait(run, fleet, self._display.display)
        return dict.fromkeys(fleet.batch, run)
