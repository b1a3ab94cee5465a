# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible import constants

from ansible_collections.gpufleet.ops.plugins.module_utils._common.calls import OTHERS, Calls
from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.call_action import CallAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.served import call_for


class ActionModule(CallAction):
    """Of the internal modules that take a `request`."""

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        module = str(self._task.resolved_action)
        if vars(constants)["DEFAULT_KEEP_REMOTE_FILES"]:  # for debugging, as Ansible documents it
            return dict(self._execute_module(module, task_vars=task_vars))
        call = call_for(module, self._task.args, check_mode=bool(self._task.check_mode))
        if call is None:
            return {"changed": False}
        result = self.call(Calls(first=call, others={}, patience=0), task_vars or {})
        result.pop(OTHERS, None)
        return result
