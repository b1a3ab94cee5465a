# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.options import (
    SupervisedRunOptions,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.results import RunResult
from ansible_collections.gpufleet.ops.plugins.plugin_utils._supervisor.run import Run

_FOR_PLACEHOLDERS = ("image_pull_secrets", "priority_class", "runtime_class")


class ActionModule(FleetAction[SupervisedRunOptions]):
    MODULE = "supervised_run"

    def defaults(self, fleet: PlayFleet) -> AnsibleData:
        shared = fleet.settings("gpufleet_training")
        placeholder = {}
        for name, value in fleet.settings("gpufleet_pod").items():
            if name in _FOR_PLACEHOLDERS:
                placeholder[name] = value
        placeholder.update(shared.get("placeholder", {}))
        return {**fleet.cluster(), **shared, "placeholder": placeholder}

    def run_once(self, options: SupervisedRunOptions, fleet: PlayFleet) -> dict[str, RunResult]:
        run = Run(options, fleet, self._display.display, check_mode=bool(self._task.check_mode))
        return dict.fromkeys(fleet.batch, run.reconcile())
