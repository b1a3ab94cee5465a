# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.running_task import RunningTask
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.switches import off_on_all


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        task = RunningTask(self, variables)
        if task.lockstep:
            hosts = variables["ansible_play_batch"]
        else:
            hosts = [variables["inventory_hostname"]]  # the free strategy ignores run_once
        return {"changed": False, "unwanted": off_on_all(self._task.args["switches"], hosts, task)}
