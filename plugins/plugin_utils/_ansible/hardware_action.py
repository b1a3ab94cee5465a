"""The base of gpu_facts and gpu_health_info, which give one answer however they are called."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._common.findings import Finding, failure
from ...module_utils._common.foreign import AnsibleData
from .._gpu.host_health import INVENTORY_VARIABLES, options_from
from .host_action import HostAction
from .running_task import Variables


def is_in_our_role(task_vars: AnsibleData) -> bool:
    return task_vars.get("ansible_collection_name") == "gpufleet.ops"


class HardwareAction(HostAction):
    """Takes the options that the task does not give from the inventory."""

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        # Our roles have variables of their own, and a delegate is not the host that is described.
        if is_in_our_role(task_vars or {}) or self._task.delegate_to:
            return super().run(tmp, task_vars)

        variables = Variables(self._templar)
        given = {name: variables.get(name) for name in INVENTORY_VARIABLES}
        if not isinstance(given["gpufleet_health"] or {}, Mapping):
            message = "gpufleet_health is not a mapping."
            return dict(failure([Finding("bad_option", message, "Write it as {option: value}.")]))
        for name, value in options_from(given).items():
            if value is not None and self.takes(name):
                self._task.args.setdefault(name, value)
        return super().run(tmp, task_vars)

    def takes(self, option: str) -> bool:
        """Whether the module has this option of gpu_health_info."""
        return True
