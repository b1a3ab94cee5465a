#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: job_status_info
short_description: Say why a job waits or has failed
version_added: 0.1.0
description:
  - Reads the job, its PodGroup, queue, pods, events and logs, and the nodes, and gives the reason
    with its fix.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
  - gpufleet.ops.kubernetes
options:
  kind:
    description: The job's kind.
    type: str
    choices: [TrainJob, TFJob]
    default: TrainJob
  name:
    description: Its name.
    type: str
    required: true
  namespace:
    description: Its namespace.
    type: str
    default: default
"""

EXAMPLES = r"""
# ansible localhost -m gpufleet.ops.job_status_info -a 'kind=TFJob name=tf-mnist-train namespace=ml'
- name: See why the job has not started
  gpufleet.ops.job_status_info:
    name: tf-distributed-training
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
phase:
  description: V(Pending), V(Running), V(Suspended), V(Succeeded) or V(Failed).
  returned: success
  type: str
summary:
  description: The phase, and the first finding with its fix.
  returned: success
  type: str
pods:
  description: Each with C(name), C(node) and C(phase).
  returned: success
  type: list
  elements: dict
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from typing import cast

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.config import CONNECTION_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.jobs.status import (
    JobStatusResult,
    job_status_info,
)
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.options import (
    JobStatusOptions,
)


def run(options: JobStatusOptions, check_mode: bool) -> JobStatusResult:
    return job_status_info(Api.of(options), options)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **CONNECTION_OPTIONS,
            "kind": {"type": "str", "choices": ["TrainJob", "TFJob"], "default": "TrainJob"},
            "name": {"type": "str", "required": True},
            "namespace": {"type": "str", "default": "default"},
        },
        supports_check_mode=True,
    )
    options = cast(JobStatusOptions, module.params)
    finish(module, lambda: run(options, module.check_mode))


if __name__ == "__main__":
    main()
