#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_health_info
short_description: Say whether a host is fit to train, and what to mend
version_added: 0.1.0
description:
  - Checks the GPUs, NVLink, the training fabric's ports, and the host's settings and disks. It
    loads nothing.
  - A fault is a finding, not a failure of the task. What needs root and could not be read is a
    finding too.
  - It compares the fabric ports' error counters with the last look, which it keeps on the host in
    C(~/.local/state/gpufleet/links). In check mode it compares them, and keeps nothing.
  - By itself it adds nothing to the nodes' history. The playbooks C(label), C(audit) and C(sweep)
    do.
  - An option that the task does not give is taken from the host's C(gpufleet_health),
    C(gpu_nvidia_smi) and C(gpu_fabric_ports).
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
  - gpufleet.ops.hardware
options:
  expected_gpus:
    description: How many GPUs the host should have. By default as many as are on its PCI bus.
    type: int
  expected_ports:
    description:
      How many fabric ports the host should have. It settles whether a port that is down is a spare.
    type: int
  expected_rate_gbit:
    description: The rate of each fabric port. By default that of the host's fastest.
    type: float
  xid_hours:
    description: How far back an Xid counts. A reboot clears them all.
    type: float
    default: 24
  min_memlock_mib:
    description:
      The least memory that an SSH session must be allowed to lock, on a host with fabric ports.
    type: int
    default: 1024
  min_shm_mib:
    description: The least size of C(/dev/shm).
    type: int
    default: 1024
  max_nvme_percent:
    description: How full an NVMe file system may be.
    type: int
    default: 90
  nvme_paths:
    description:
      Folders to check besides what is mounted straight from an NVMe drive, such as a RAID volume's.
    type: list
    elements: path
    default: [/mnt/nvme]
  ignore:
    description: The codes of findings to leave out.
    type: list
    elements: str
    default: []
  set_facts:
    description: Also set C(ansible_facts.gpufleet), which saves a M(gpufleet.ops.gpu_facts) task.
    type: bool
    default: false
"""

EXAMPLES = r"""
# ansible gpu_nodes -m gpufleet.ops.gpu_health_info
- name: Check an HGX host
  gpufleet.ops.gpu_health_info:
    expected_gpus: 8
    expected_ports: 8
    expected_rate_gbit: 400
  register: checked
  failed_when: checked.health == "unhealthy"
"""

RETURN = r"""
health:
  description:
    V(unhealthy) with an error among the findings, V(degraded) with a warning, else V(healthy).
  returned: always
  type: str
findings:
  description: The worst first, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
hardware:
  description:
    What was judged, as M(gpufleet.ops.gpu_facts) describes it, and with the active C(nvlinks) of
    each GPU.
  returned: always
  type: dict
link_counters:
  description:
    - C(link_downed) and C(symbol_error) of each fabric port that has them. Each entry has C(port),
      C(counter), C(value) and C(compared_since).
    - C(compared_since) is the time of the last look. It is null if this look proves nothing, as the
      first does, or the first after a reboot or a reset.
  returned: always
  type: list
  elements: dict
uid:
  description: The user that it ran as. Each has a last look at the link counters of their own.
  returned: always
  type: int
options:
  description: The options that the host was checked with.
  returned: always
  type: dict
kernel_log_read:
  description: Whether the kernel log could be read. Without it, no Xid can be found.
  returned: always
  type: bool
pool_checks:
  description:
    The codes that P(gpufleet.ops.fleet_health#filter) may add, going by the rest of the pool.
  returned: always
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import finish
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import HARDWARE_OPTIONS
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health.check import check_health


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            **HARDWARE_OPTIONS,
            "expected_gpus": {"type": "int"},
            "expected_ports": {"type": "int"},
            "expected_rate_gbit": {"type": "float"},
            "xid_hours": {"type": "float", "default": 24},
            "min_memlock_mib": {"type": "int", "default": 1024},
            "min_shm_mib": {"type": "int", "default": 1024},
            "max_nvme_percent": {"type": "int", "default": 90},
            "nvme_paths": {"type": "list", "elements": "path", "default": ["/mnt/nvme"]},
            "ignore": {"type": "list", "elements": "str", "default": []},
            "set_facts": {"type": "bool", "default": False},
        },
        supports_check_mode=True,
    )
    finish(module, lambda: check_health(module.params, module.check_mode), report_only=True)


if __name__ == "__main__":
    main()
