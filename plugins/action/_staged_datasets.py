# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible.plugins.action import ActionBase

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import (
    Finding,
    warnings_of,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.dataset_visit import take_result
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.running_task import RunningTask
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.all_datasets import refusal
from ansible_collections.gpufleet.ops.plugins.plugin_utils._dataset.results import latest_of_each


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        host = str(variables["inventory_hostname"])
        result = take_result(RunningTask(self), host)
        if result is None:
            message = "The task that stages the datasets broke off, or was skipped."
            fix = "See its error. If it timed out, raise the task's timeout."
            result = refusal(Finding("task_broke_off", message, fix, host=host))

        # This result takes the place of that of the role's last use.
        earlier = variables.get("datasets_staged", {}).get("datasets", [])
        result["datasets"] = latest_of_each([*earlier, *result["datasets"]])
        for warning in warnings_of(dict(result)):
            self._display.warning(warning)
        return dict(result)
