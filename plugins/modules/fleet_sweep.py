#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_sweep
short_description: Check every host's health, and load the idle ones, within a time budget
version_added: 0.1.0
description:
  - Checks the health of the task's hosts, adds it to their history, and sets the label
    C(gpu.health).
  - Then runs the burn, RDMA and NCCL checks on idle hosts, the longest unchecked first. They take
    their options from the inventory, as in the playbook C(validate).
  - It loads no host that has a GPU pod, a compute process or a supervised run, that is a running
    run's spare, or that is out, cordoned or in quarantine.
  - A fault is a finding, not a failure of the task. See RV(failure_message).
  - An option that the task does not give is taken from C(gpufleet_sweep).
  - Only a new health label is a change. Check mode loads nothing and writes nothing.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  budget:
    description:
      - The seconds that the sweep may take.
      - No round of a check starts unless it would end in time, even if it ran into its C(timeout).
    type: int
    default: 1800
  batch:
    description:
      How many hosts of a pool are loaded at once. It is one more where a host would be left over.
    type: int
    default: 16
  checks:
    description:
      - The active checks to run. With V([]) the sweep checks only health.
      - By default the burn and NCCL checks, unless C(nccl_validate_burn) or
        C(nccl_validate_enabled) is false, and the RDMA check if C(nccl_validate_rdma) is true.
    type: list
    elements: str
    choices: [burn, rdma, nccl]
  adopt:
    description:
      Whether to take over a C(gpu.health) label that someone else has set. The inventory's
      C(gpufleet_adopt) sets this too.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Sweep for at most 20 minutes, 8 hosts at a time
  gpufleet.ops.fleet_sweep:
    budget: 1200
    batch: 8
  run_once: true
  register: swept
  failed_when: swept.failure_message is truthy
"""

RETURN = r"""
hosts:
  description:
    - For each host, C(state) (V(checked), V(skipped) or V(failed)), C(health), the C(verdicts) of
      its active checks, and the C(reason) why it missed one.
  returned: success
  type: dict
bad_nodes:
  description: The hosts in service that are unhealthy, cannot be reached, or failed a check.
  returned: success
  type: list
  elements: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
lines:
  description: A summary for people.
  returned: success
  type: list
  elements: str
failure_message:
  description: Empty, unless the sweep found a fault or could not do its work.
  returned: success
  type: str
"""
