# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import check_health
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.hardware_action import (
    HardwareAction,
    is_in_our_role,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.site_visit import visit


class ActionModule(HardwareAction):
    MODULE = "gpu_health_info"
    RUN = staticmethod(check_health)
    REPORT_ONLY = True

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        if task_vars and task_vars.get("site_visit") and is_in_our_role(task_vars):
            return visit(self, task_vars)
        return super().run(tmp, task_vars)
