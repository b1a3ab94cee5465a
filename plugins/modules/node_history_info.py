#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_history_info
short_description: Tell what has happened to each node
version_added: 0.1.0
description:
  - Gives each host's health findings as they came and went, its failed checks, the attempts that
    it ended, and its maintenance and repairs.
  - The history belongs to the machine and its GPUs, and follows them to another name or host.
  - It is read on the first host of the group C(orchestrator), or else on the controller. So a host
    that is down gets an answer too.
  - The inventory variable C(gpufleet_history) gives the options' defaults, for this module and for
    every task that asks who is a repeat offender.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  latest:
    description: How many of the latest events to return. By default all, which are at most 200.
    type: int
  repeat_incidents:
    description: So many incidents within O(repeat_days) make a repeat offender. From 1 to 50.
    type: int
    default: 3
  repeat_days:
    description: How long an incident counts.
    type: float
    default: 30
"""

EXAMPLES = r"""
# ansible gpu_nodes -m gpufleet.ops.node_history_info -a latest=5
- name: Read the nodes' history
  gpufleet.ops.node_history_info:
  register: history

- name: Show that of the repeat offenders
  ansible.builtin.debug:
    var: history.timeline
  when: history.repeat_offender
"""

RETURN = r"""
events:
  description: What has happened, the oldest first.
  returned: success
  type: list
  elements: dict
  contains:
    id:
      description: Tells the event from all others.
      type: str
    time:
      description: When it was recorded, in UTC and ISO 8601.
      type: str
    code:
      description:
        - The code of a health finding that has appeared, or V(health_cleared).
        - V(nccl_failed), V(rdma_failed) or V(burn_failed), and V(nccl_passed), V(rdma_passed) or
          V(burn_passed) for the pass that follows. V(quarantined) and V(quarantine_lifted).
        - V(attempt_ended) and V(run_moved).
        - V(maintenance_out), V(maintenance_in), V(repair_started), V(rebooted), V(repair_failed)
          and V(repair_passed).
        - V(machine_swapped), V(machine_returned), V(gpu_swapped), V(gpu_added) and V(gpu_removed).
      type: str
    message:
      description: What was seen or done.
      type: str
    severity:
      description: V(error), V(warning) or V(info).
      type: str
    host:
      description: The name that the machine or the card's host had then.
      type: str
    cause:
      description: The code of the finding behind it, or the attempt's cause. Not always present.
      type: str
    run:
      description: The supervised run. Not always present.
      type: str
    gpu:
      description: The C(serial), C(uuid) and C(pci_bus_id) of the card. Not always present.
      type: dict
    incident:
      description: The same in all events that show one fault. Absent if the event does not count.
      type: str
timeline:
  description: RV(events) for people, a line each.
  returned: success
  type: list
  elements: str
summary:
  description: The number of incidents, in words.
  returned: success
  type: str
incidents:
  description: How many separate incidents began in the last O(repeat_days).
  returned: success
  type: int
repeat_offender:
  description: Whether those are O(repeat_incidents) or more.
  returned: success
  type: bool
last_checks:
  description:
    The last C(time) and C(verdict) of each of V(nccl), V(rdma) and V(burn) that has run on it.
  returned: success
  type: dict
machine:
  description:
    - The C(machine_id), and the C(gpus) with their C(serial), C(uuid) and C(pci_bus_id).
    - V(null) until a check has seen its GPUs.
  returned: success
  type: dict
findings:
  description:
    - The warning V(repeat_offender), and one for a damaged file.
    - Each has C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
