"""What else the first health check of site.yml does, so that no other task need visit each host."""

from __future__ import annotations

from pathlib import Path

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ...module_utils._common.findings import Finding, failure
from ...module_utils._common.foreign import AnsibleData
from .dataset_visit import dataset_requests, leave_dataset_replies
from .host_action import HostAction
from .running_task import RunningTask, Variables


def visit(action: HostAction, task_vars: AnsibleData) -> AnsibleData:
    """The health check's own result, which holds nothing of the datasets."""
    host = str(task_vars["inventory_hostname"])
    faults = _faults_in_role_variables(action, task_vars["role_path"], host)
    if faults:
        return dict(failure(faults))

    task = RunningTask(action)
    wanted = dataset_requests(task, host) if task_vars.get("site_stages") else []
    requests = {str(number): request for number, request in enumerate(wanted)}
    result, replies = action.run_with(requests, task_vars)
    leave_dataset_replies(task, host, replies.values())
    return result


def _faults_in_role_variables(action: HostAction, role_path: str, host: str) -> list[Finding]:
    """What Ansible's own validation of the role finds, in a task of its own."""
    path = Path(role_path) / "meta/argument_specs.yml"
    spec = action._loader.load_from_file(str(path))["argument_specs"]["main"]["options"]
    variables = Variables(action._templar)
    given = {name: variables.get(name) for name in spec}
    outcome = ArgumentSpecValidator(spec).validate(given, validate_role_argument_spec=True)

    fix = "See `ansible-doc -t role gpufleet.ops.gpu_node`."
    faults = []
    for problem in outcome.error_messages:
        message = f"A variable of the role gpu_node is wrong: {problem.rstrip('.')}."
        faults.append(Finding("bad_option", message, fix, host=host))
    return faults
