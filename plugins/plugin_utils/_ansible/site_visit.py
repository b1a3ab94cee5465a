"""What else the first health check of site.yml does, so that no other task need visit each host."""

from __future__ import annotations

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._common.findings import Finding, failure
from ...module_utils._common.foreign import AnsibleData
from .dataset_visit import dataset_requests, leave_dataset_replies
from .host_action import HostAction
from .running_task import RunningTask, Variables

# The variables of the role gpu_node that no module validates as its options. The others are left
# out, as each costs every host a template.
_ROLE_VARIABLES = {
    "gpu_node_kubernetes": {"type": "bool"},
    "gpu_node_stop_unhealthy": {"type": "bool"},
    "gpu_node_mig": {"type": "dict"},
}


def visit(action: HostAction, task_vars: AnsibleData) -> AnsibleData:
    """The health check's own result, which holds nothing of the datasets."""
    host = str(task_vars["inventory_hostname"])
    faults = _faults_in_role_variables(Variables(action._templar), host)
    if faults:
        return dict(failure(faults))

    task = RunningTask(action)
    wanted = dataset_requests(task, host) if task_vars.get("site_stages") else []
    requests = {str(number): request for number, request in enumerate(wanted)}
    result, replies = action.run_with(requests, task_vars)
    leave_dataset_replies(task, host, replies.values())
    return result


def _faults_in_role_variables(variables: Variables, host: str) -> list[Finding]:
    """In the place of Ansible's validation of the role, which is a task of its own."""
    given = {name: variables.get(name) for name in _ROLE_VARIABLES}
    outcome = ArgumentSpecValidator(_ROLE_VARIABLES).validate(given)

    fix = "See `ansible-doc -t role gpufleet.ops.gpu_node`."
    faults = []
    for problem in outcome.error_messages:
        message = f"A variable of the role gpu_node is wrong: {problem.rstrip('.')}."
        faults.append(Finding("bad_option", message, fix, host=host))
    return faults
