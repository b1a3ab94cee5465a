#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Read a host's GPUs, MIG slices, RDMA ports and NVMe drives
version_added: 0.1.0
description:
  - Asks C(nvidia-smi) and sysfs, and sets C(ansible_facts.gpufleet).
  - A missing, broken or hung driver fails the task with a finding. It is never reported as a host
    without GPUs.
  - An option that the task does not give is taken from the inventory, as for
    M(gpufleet.ops.gpu_health_info).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
  - gpufleet.ops.hardware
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
  returned: always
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
        driver_in_container:
          description: Whether the driver is the GPU Operator's, under C(/run/nvidia/driver).
          type: bool
        attached_gpus:
          description: The driver's own count of its GPUs.
          type: int
        address:
          description: The source address of the default route.
          type: str
        machine_id:
          description: Tells a host from the one that had its name before.
          type: str
        gpus:
          description:
            - V(null) if the driver is broken.
            - Each has C(index), C(name), C(uuid), C(pci_bus_id), C(vbios), C(memory_mib),
              C(mig_enabled), C(mig_devices) (each C(index), C(profile), C(uuid), C(memory_mib)) and
              compute C(processes).
            - For its state, each has C(mig_pending) (the mode changes at the next reset),
              C(power_limit_w), C(power_draw_w), C(temperature_c), C(pcie_width), C(pcie_max_width),
              C(slowdowns), C(ecc_uncorrectable), C(memory_repair_pending), C(memory_repair_failed),
              C(reset_required), C(recovery_action), C(sm_clock_mhz), C(default_power_limit_w),
              C(pcie_max_generation).
            - Each has its board's C(serial), which is V(null) on a consumer card.
            - For its NVLink fabric, each has C(fabric_state), C(fabric_status), C(fabric_health),
              C(fabric_faults), and C(fabric_clique), which GPUs share if NVLink joins their hosts.
          type: list
          elements: dict
        nics:
          description:
            - One for each RDMA port, with C(name), C(port), C(state), C(physical_state),
              C(rate_gbit), C(link_layer), C(firmware), C(model), C(board_id), C(card),
              C(gpu_distance), C(nearest_gpus), and C(fabric), which says whether it carries
              training traffic.
            - Each also has C(netdev), C(driver), C(pci_address), C(physical_function) (of a virtual
              function), C(manages_nvswitch), the C(gid_index) to connect by, and its C(ip_address).
              C(has_received) says whether a port that is not active has carried RDMA traffic.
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
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import (
    HARDWARE_OPTIONS,
    read_facts,
)


def main() -> None:
    module = AnsibleModule(argument_spec=HARDWARE_OPTIONS, supports_check_mode=True)
    finish(module, lambda: read_facts(module.params, module.check_mode))


if __name__ == "__main__":
    main()
