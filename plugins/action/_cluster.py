# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import importlib
import importlib.util
from contextlib import suppress
from typing import Any

from ansible.plugins.action import ActionBase

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import warnings_of
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import outcome
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import validated

# Ansible loads this file before it forks, so a playbook pays the client's half second once, and not in every task.
with suppress(ImportError):
    importlib.import_module("kubernetes.client.rest")


class ActionModule(ActionBase):
    """Runs a Kubernetes module in this process when it would run on the controller anyway, which saves a second."""

    _supports_async = True

    def run(
        self, tmp: str | None = None, task_vars: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        super().run(tmp, task_vars)
        name, arguments = str(self._task.resolved_action).rpartition(".")[2], self.arguments()
        if not self._can_run_here():
            in_background = bool(self._task.async_val)
            return dict(
                self._execute_module(
                    f"gpufleet.ops.{name}", arguments, task_vars=task_vars, wrap_async=in_background
                )
            )
        module = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.modules.{name}")
        result = outcome(
            lambda: module.run(validated(name, arguments), bool(self._task.check_mode))
        )
        for warning in warnings_of(result):
            self._display.warning(warning)
        return result

    def arguments(self) -> dict[str, Any]:
        return dict(self._task.args)

    def _can_run_here(self) -> bool:
        as_it_is = not (
            self._connection.become or any(self._task.environment or []) or self._task.async_val
        )
        return (
            self._connection.transport == "local"
            and as_it_is
            and importlib.util.find_spec("kubernetes") is not None
        )
