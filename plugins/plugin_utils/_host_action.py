"""The base of tasks that run on each host and report findings about it."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible.plugins.action import ActionBase


class HostAction(ActionBase):
    """Names the host in each finding; a module does not know what the inventory calls it."""

    MODULE: ClassVar[str]

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        result: dict[str, Any] = self._execute_module(f"gpufleet.ops.{self.MODULE}", task_vars=task_vars)
        for finding in result.get("findings", []):
            finding["host"] = self._task.delegate_to or (task_vars or {}).get("inventory_hostname")
        return result
