# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import shutil
from typing import Any

from ansible.plugins.action import ActionBase

from ansible_collections.gpufleet.ops.plugins.module_utils._dataset.rclone import SHIPPED

_MODULE = "gpufleet.ops.dataset_stage"


class ActionModule(ActionBase):
    """Runs the module, and again after handing the controller's rclone to a node that turns out to need one."""

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        result: dict[str, Any] = self._execute_module(_MODULE, task_vars=task_vars)
        if not any(finding["code"] == "rclone_missing" for finding in result.get("findings", [])):
            return result
        if self._task.check_mode:
            return {"changed": True, "msg": "This host would get rclone, and then compare its copy with the source."}
        if not (rclone := shutil.which("rclone")):
            return result
        task = self._task.copy()
        task.args = {"src": rclone, "dest": SHIPPED.rpartition("/")[0] + "/", "mode": "0755"}
        copy = self._shared_loader_obj.action_loader.get(
            "ansible.legacy.copy",
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        copied = copy.run(task_vars=task_vars)
        return dict(copied if copied.get("failed") else self._execute_module(_MODULE, task_vars=task_vars))
