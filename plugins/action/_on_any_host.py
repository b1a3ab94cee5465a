# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.switches import (
    OnAnyHostOptions,
    on_any_host,
)


class ActionModule(FleetAction[OnAnyHostOptions]):
    MODULE = "_on_any_host"

    def run_once(self, options: OnAnyHostOptions, fleet: PlayFleet) -> Results:
        return dict.fromkeys(fleet.recipients, on_any_host(options, fleet))
