# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep.protocol import (
    SweepOptions,
    SweepResult,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._sweep.sweep import Sweep


class ActionModule(FleetAction[SweepOptions]):
    MODULE = "fleet_sweep"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        adopt = fleet.host_variables(fleet.me, "gpufleet_adopt")["gpufleet_adopt"]
        return {**fleet.cluster(), "adopt": adopt or False, **fleet.settings("gpufleet_sweep")}

    def run_once(self, options: SweepOptions, fleet: PlayFleet) -> dict[str, SweepResult]:
        sweep = Sweep(options, fleet, self._display.display, check_mode=bool(self._task.check_mode))
        return dict.fromkeys(fleet.recipients, sweep.run())
