"""The base of tasks that run on each host and report findings about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._common.calls import OTHERS, Call, Calls
from ...module_utils._common.findings import FleetError, failure
from ...module_utils._common.foreign import AnsibleData
from ...module_utils._common.module import REPLIED, Request
from .._common.fleet import findings_of
from .call_action import CallAction, as_call
from .options import path_options, validated_for_host

Requests = Mapping[str, Request[Mapping[str, object]]]


class HostAction(CallAction):
    """Names the host in each finding; a module does not know what the inventory calls it."""

    MODULE: ClassVar[str]
    # The module's work, as a staticmethod: a function of module_utils with `options`, `check_mode`.
    RUN: ClassVar[Callable[..., Mapping[str, object]]]
    REPORT_ONLY: ClassVar[bool] = False  # as in `outcome`

    def run(self, tmp: str | None = None, task_vars: AnsibleData | None = None) -> AnsibleData:
        result, _others = self.run_with({}, task_vars or {})
        return result

    def run_with(
        self, requests: Requests, task_vars: AnsibleData, patience: float = 30
    ) -> tuple[AnsibleData, dict[str, AnsibleData]]:
        """The task's result, and by their keys those of `requests`, for `answer_of`.

        The requests run in threads beside the module's work. One has no result if the host gave
        none at all, or if it took `patience` seconds longer than that work.
        """
        super().run(None, task_vars)
        try:
            result = self._result_from_host(requests, task_vars, patience)
        except FleetError as error:
            result = dict(failure([error.finding]))
        except AnsibleConnectionFailure as error:
            if not _must_stay_for_the_report(task_vars):
                raise
            lost = {"unreachable": True, "msg": str(error)}
            return dict(failure(findings_of(task_vars["inventory_hostname"], lost))), {}
        result.pop(REPLIED, None)
        others = result.pop(OTHERS, {})
        for finding in result.get("findings", []):
            finding["host"] = self._task.delegate_to or task_vars.get("inventory_hostname")
        return result, others

    def _result_from_host(
        self, requests: Requests, task_vars: AnsibleData, patience: float
    ) -> AnsibleData:
        others = {key: as_call(request) for key, request in requests.items()}
        return self.call(Calls(first=self._own_call(), others=others, patience=patience), task_vars)

    def _own_call(self) -> Call:
        function = type(self).RUN
        arguments = {
            "options": validated_for_host(self.MODULE, self._task.args),
            "check_mode": bool(self._task.check_mode),
        }
        call = as_call(Request(function.__name__, arguments, function.__module__))
        call["paths"] = path_options(self.MODULE)
        call["report_only"] = self.REPORT_ONLY
        return call


def _must_stay_for_the_report(variables: AnsibleData) -> bool:
    """Ansible runs `always` for a failed host, but nothing at all for an unreachable one."""
    if not variables.get("site_keeps_first_host"):
        return False
    return bool(variables["inventory_hostname"] == variables["ansible_play_hosts_all"][0])
