#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_repair
short_description: Take nodes out, prove them, and put back those that pass
version_added: 0.1.0
description:
  - Takes each host out as M(gpufleet.ops.node_maintenance) does, keeps its evidence in one archive,
    reboots it on request, and waits for its driver and device plugin.
  - Then runs the health check, the burn check and the network checks against an idle peer, as the
    inventory configures them. Restages the host's datasets, MIG layout and labels.
  - Only a host that passes is put back. Any other stays out, and fails.
  - After an interruption, run it again. It keeps the archive, reboots no host twice, and repeats
    the checks.
  - The playbook C(gpufleet.ops.repair) runs it.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  select:
    description:
      - Which of the task's hosts are repaired.
      - V(faulty) are those that are unhealthy, unreachable or held by a failed check, or whose last
        repair was interrupted or failed. One that an operator has taken out is left alone.
    type: str
    choices: [faulty, all]
    default: faulty
  reboot:
    description: Reboot each host once it is idle and its evidence is kept. It needs root.
    type: bool
    default: false
  at_once:
    description: How many hosts are repaired at a time.
    type: int
    default: 2
  max_out_percent:
    description:
      - No host is taken out if more than this share of its C(gpu_pool) would then be closed.
      - Hosts that are out, in quarantine or cordoned count, also outside C(--limit).
      - One host of a pool may always be closed. A host that is closed already is never refused.
    type: float
    default: 25
  return_repeat_offenders:
    description: Also put back a repeat offender. See M(gpufleet.ops.node_history_info).
    type: bool
    default: false
  take_over:
    description:
      - Carry on the repairs of another controller, which is gone.
      - Without this they are left alone until they have been silent for 6 hours. A repair that was
        killed on this controller is carried on at once.
    type: bool
    default: false
  force:
    description:
      - As for M(gpufleet.ops.node_maintenance). It stops a run that has no spare.
      - It also lets a host be rebooted whose C(nvidia-smi) cannot show that it is idle.
    type: bool
    default: false
  wait_for_save:
    description: As for M(gpufleet.ops.node_maintenance).
    type: bool
    default: false
  out_timeout:
    description: Seconds for a host to get idle.
    type: int
    default: 1800
  reboot_timeout:
    description: Seconds for a host to answer after its reboot.
    type: int
    default: 1800
  ready_timeout:
    description: Seconds for a host's driver and device plugin to be ready.
    type: int
    default: 900
  output_dir:
    description:
      - The folder on the controller for the archives.
      - By default C(repair) in C(gpufleet_output_dir), or else
        C(~/.local/state/gpufleet/evidence).
    type: path
"""

EXAMPLES = r"""
- name: Repair whatever is faulty, one host at a time
  gpufleet.ops.node_repair:
    at_once: 1

- name: Reboot these hosts, and put back those that pass
  gpufleet.ops.node_repair:
    select: all
    reboot: true
  become: true
"""

RETURN = r"""
verdict:
  description:
    V(returned), V(stays_out), V(not_needed), V(not_started) if the host is as it was, V(unfinished)
    if the repair broke off, or V(would_repair) in check mode.
  returned: unless the repair could not begin
  type: str
why:
  description: What the host was chosen for.
  returned: with RV(verdict)
  type: str
  sample: port_down
evidence:
  description: The path of its archive on the controller.
  returned: with RV(verdict)
  type: str
rebooted:
  description: Whether this repair rebooted it, or the interrupted one that it carried on.
  returned: with RV(verdict)
  type: bool
peer:
  description: The host against which its network was checked.
  returned: with RV(verdict)
  type: str
checks:
  description:
    The verdict of each check. V(off) is one that the inventory turns off, V(mig) one that cannot
    run with MIG, and V(not_run) one after a failure or in check mode.
  returned: with RV(verdict)
  type: dict
  sample: {health: pass, burn: pass, rdma: "off", nccl: pass}
lines:
  description: Its part of the summary.
  returned: with RV(verdict)
  type: list
  elements: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
