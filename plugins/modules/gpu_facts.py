#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Read a host's GPUs, MIG slices, RDMA ports and NVMe drives
version_added: 0.1.0
description:
  - Asks C(nvidia-smi) and sysfs, and sets C(ansible_facts.gpufleet).
  - A missing, broken or hung driver fails the task with a finding. It is never reported as a host without GPUs.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  nvidia_smi:
    description: The path of C(nvidia-smi). By default it is looked for on E(PATH).
    type: path
  sysfs_root:
    description: Where sysfs is mounted.
    type: path
    default: /sys
  timeout:
    description: Seconds to wait for each call of C(nvidia-smi).
    type: float
    default: 60
"""

EXAMPLES = r"""
- name: Read the hardware
  gpufleet.ops.gpu_facts:

- name: Show the labels that it calls for
  ansible.builtin.debug:
    msg: "{{ ansible_facts.gpufleet | gpufleet.ops.gpu_labels }}"
"""

RETURN = r"""
ansible_facts:
  description: The facts. A value that the hardware does not report is V(null).
  returned: success
  type: dict
  contains:
    gpufleet:
      description: The host's hardware.
      type: dict
      contains:
        driver_version:
          description: The NVIDIA driver's version.
          type: str
        cuda_version:
          description: The newest CUDA version that the driver supports.
          type: str
        gpus:
          description:
            - Each has C(index), C(name), C(uuid), C(pci_bus_id), C(vbios), C(memory_mib), C(mig_enabled),
              C(mig_devices) (each C(index), C(profile), C(uuid), C(memory_mib)) and compute C(processes).
          type: list
          elements: dict
        nics:
          description:
            - One for each RDMA port, with C(name), C(port), C(state), C(physical_state), C(rate_gbit), C(link_layer),
              C(firmware), C(model), C(board_id), and C(fabric), which says whether it carries training traffic.
          type: list
          elements: dict
        nvme:
          description: Each has C(name), C(model), C(serial), C(firmware) and C(size_bytes).
          type: list
          elements: dict
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import gather


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "nvidia_smi": {"type": "path"},
            "sysfs_root": {"type": "path", "default": "/sys"},
            "timeout": {"type": "float", "default": 60},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: {"changed": False, "ansible_facts": {"gpufleet": gather(module.params)}})


if __name__ == "__main__":
    main()
