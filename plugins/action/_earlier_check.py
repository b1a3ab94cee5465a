# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import time

from ansible.errors import AnsibleError

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.play_fleet import PlayFleet
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.rounds import Results
from ansible_collections.gpufleet.ops.plugins.plugin_utils._gpu.earlier_check import (
    EarlierCheckOptions,
    EarlierCheckResult,
    judge_earlier_check,
)


class ActionModule(FleetAction[EarlierCheckOptions]):
    MODULE = "_earlier_check"

    def run_once(self, options: EarlierCheckOptions, fleet: PlayFleet) -> Results:
        try:
            result = judge_earlier_check(options["began"], time.time(), fleet)
        except AnsibleError as error:  # one host's bad variable must not cost all their report
            result = EarlierCheckResult(changed=False, holds=False, msg=str(error))
        return dict.fromkeys(fleet.recipients, result)
