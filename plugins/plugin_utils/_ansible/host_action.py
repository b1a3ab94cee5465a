"""The base of tasks that run on each host and report findings about it."""

from __future__ import annotations

from typing import ClassVar

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ...module_utils._common.findings import failure
from ...module_utils._common.foreign import AnsibleData
from .._common.fleet import findings_of


class HostAction(ActionBase):
    """Names the host in each finding; a module does not know what the inventory calls it."""

    MODULE: ClassVar[str]

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        module = f"gpufleet.ops.{self.MODULE}"
        try:
            result: AnsibleData = self._execute_module(module, task_vars=task_vars)
        except AnsibleConnectionFailure as error:
            if not _must_stay_for_the_report(variables):
                raise
            lost = {"unreachable": True, "msg": str(error)}
            return dict(failure(findings_of(variables["inventory_hostname"], lost)))
        for finding in result.get("findings", []):
            finding["host"] = self._task.delegate_to or variables.get("inventory_hostname")
        return result


def _must_stay_for_the_report(variables: AnsibleData) -> bool:
    """Ansible runs `always` for a failed host, but nothing at all for an unreachable one."""
    if not variables.get("site_keeps_first_host"):
        return False
    return bool(variables["inventory_hostname"] == variables["ansible_play_hosts_all"][0])
