"""The action plugin of the Kubernetes modules."""

from __future__ import annotations

import importlib
import importlib.util

from ansible.plugins.action import ActionBase

from ...module_utils._common.findings import warnings_of
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import outcome
from .options import validated
from .preload import preload

preload()


class ClusterAction(ActionBase):
    """Runs a Kubernetes module in this process where it can, which saves a second."""

    _supports_async = True

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        name = str(self._task.resolved_action).rpartition(".")[2]
        if self._can_run_here():
            return self._run_here(name)
        result = self._execute_module(
            f"gpufleet.ops.{name}",
            self.arguments(),
            task_vars=task_vars,
            wrap_async=bool(self._task.async_val),
        )
        return dict(result)

    def arguments(self) -> AnsibleData:
        return dict(self._task.args)

    def _can_run_here(self) -> bool:
        if self._connection.transport != "local":
            return False
        has_environment = any(self._task.environment or [])
        if self._connection.become or has_environment or self._task.async_val:
            return False
        return importlib.util.find_spec("kubernetes") is not None

    def _run_here(self, name: str) -> AnsibleData:
        module = importlib.import_module(f"ansible_collections.gpufleet.ops.plugins.modules.{name}")
        check_mode = bool(self._task.check_mode)
        result = outcome(lambda: module.run(validated(name, self.arguments()), check_mode))
        for warning in warnings_of(result):
            self._display.warning(warning)
        return result
