# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results
from ansible_collections.gpufleet.ops.plugins.plugin_utils._history.tasks import (
    RecordHealthOptions,
    record_registered_health,
)


class ActionModule(FleetAction[RecordHealthOptions]):
    MODULE = "_record_health"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        return fleet.cluster()

    def run_once(self, options: RecordHealthOptions, fleet: PlayFleet) -> Results:
        result = record_registered_health(options, fleet, check_mode=bool(self._task.check_mode))
        return dict.fromkeys(fleet.recipients, result)
