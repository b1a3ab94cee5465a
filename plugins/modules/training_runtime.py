#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: training_runtime
short_description: Manage a Kubeflow Trainer runtime that Volcano schedules as a gang
version_added: 0.1.0
description:
  - Creates or updates a ClusterTrainingRuntime for PyTorch or TensorFlow. Jobs that are running keep the old one.
  - When one pod fails, the whole gang restarts.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
  - gpufleet.ops.kubernetes.object
  - gpufleet.ops.kubernetes.pod
options:
  framework:
    description: With V(torch), Trainer sets torchrun's variables. With V(tensorflow), the pods get E(NUM_NODES).
    type: str
    choices: [torch, tensorflow]
    required: true
  image:
    description: The container image.
    type: str
    required: true
  queue:
    description: The Volcano queue.
    type: str
    default: default
  num_nodes:
    description: The number of pods, unless a job sets its own.
    type: int
    default: 1
  gpus_per_node:
    description: The GPUs of each pod.
    type: int
    default: 8
  cpu:
    description: The CPUs of each pod, as request and limit. The queue counts them.
    type: str
    default: "32"
  memory:
    description: The memory of each pod, as request and limit. It includes what the pod keeps in C(/dev/shm).
    type: str
    default: 160Gi
  node_selector:
    description: Labels that a node must have.
    type: dict
    default: {}
  topology:
    description: Keep the gang within one Volcano HyperNode. A cluster without HyperNodes gets a warning.
    type: dict
    suboptions:
      mode:
        description: Whether Volcano must, or only tries to.
        type: str
        choices: [hard, soft]
        default: hard
      highest_tier:
        description: The highest tier of HyperNode that the gang may span.
        type: int
        default: 1
  scripts_config_map:
    description: A ConfigMap to mount at O(scripts_path). It must exist in each job's namespace.
    type: str
  scripts_path:
    description: Where the pods see O(scripts_config_map).
    type: str
    default: /workspace/scripts
  max_restarts:
    description: How often the gang restarts before the job fails.
    type: int
    default: 3
"""

EXAMPLES = r"""
- name: Offer two whole nodes with InfiniBand to PyTorch jobs
  gpufleet.ops.training_runtime:
    name: torch-distributed-volcano
    framework: torch
    image: nvcr.io/nvidia/pytorch:24.10-py3
    queue: training-queue
    num_nodes: 2
    network_attachment: hostdevice-net
    rdma_per_node: 2
    host_mounts:
      - host_path: /home/ubuntu/cifar-10-batches-py
        mount_path: /workspace/data/cifar-10-batches-py
  delegate_to: localhost
  run_once: true
"""

RETURN = r"""
runtime:
  description: The runtime as the API server has it, or would in check mode.
  returned: success
  type: dict
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Json
from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.api import Api
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.pods import POD_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._kube.reconcile import OBJECT_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.runtime import ensure_runtime


def run(options: Json, check_mode: bool) -> Json:
    return ensure_runtime(Api.of(options), options, check_mode=check_mode)


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **OBJECT_OPTIONS,
            **POD_OPTIONS,
            "framework": {"type": "str", "choices": ["torch", "tensorflow"], "required": True},
            "image": {"type": "str", "required": True},
            "queue": {"type": "str", "default": "default"},
            "num_nodes": {"type": "int", "default": 1},
            "gpus_per_node": {"type": "int", "default": 8},
            "cpu": {"type": "str", "default": "32"},
            "memory": {"type": "str", "default": "160Gi"},
            "node_selector": {"type": "dict", "default": {}},
            "topology": {
                "type": "dict",
                "options": {
                    "mode": {"type": "str", "choices": ["hard", "soft"], "default": "hard"},
                    "highest_tier": {"type": "int", "default": 1},
                },
            },
            "scripts_config_map": {"type": "str"},
            "scripts_path": {"type": "str", "default": "/workspace/scripts"},
            "max_restarts": {"type": "int", "default": 3},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: run(module.params, module.check_mode))


if __name__ == "__main__":
    main()
