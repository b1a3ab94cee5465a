#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: supervised_run
short_description: Run a torchrun job across hosts, and resume it after crashes
version_added: 0.1.0
description:
  - Starts a supervisor that outlives the playbook, on the first host of the group C(orchestrator) or else on the
    controller. It reaches the hosts with the inventory's SSH settings, and relaunches the job when any rank fails.
  - The script resumes by itself, from its own checkpoint.
  - Starting a run that is running changes nothing, and one that has ended is not run again without O(restart).
  - Nothing is launched while one of O(hosts) has failed earlier in the playbook, is outside C(--limit), or failed its
    last M(gpufleet.ops.nccl_check) from this controller.
  - It acts once for all the task's hosts, so a loop needs C(run_once), and the free strategy is refused.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
options:
  name:
    description: The run's name, of up to 63 letters, digits, C(.), C(_) and C(-).
    type: str
    required: true
  state:
    description: V(stopped) ends the run, after O(stop_timeout) seconds in which it may save its state.
    type: str
    choices: [started, stopped]
    default: started
  hosts:
    description: The hosts, in the order of their node ranks. Needed to start a run.
    type: list
    elements: str
  command:
    description:
      - What follows torchrun's own flags; a script, or C(-m) and a module, then its arguments. Needed to start a run.
    type: list
    elements: str
  nproc_per_node:
    description: The ranks on each host; a number, or V(gpu) for one on each GPU.
    type: str
    default: gpu
  env:
    description: The ranks' environment. It is kept in a private file on the orchestrator until the run ends.
    type: dict
    default: {}
  chdir:
    description: The ranks' working folder. By default the SSH user's home.
    type: str
  torchrun:
    description: The name or path of torchrun on the hosts.
    type: str
    default: torchrun
  trainkit:
    description: Put this collection's C(trainkit) on the ranks' E(PYTHONPATH).
    type: bool
    default: true
  master_port:
    description: The rendezvous port on the first host. By default a free one, chosen for each attempt.
    type: int
  done_file:
    description:
      - A file on any of the hosts that marks the run as finished. With it, an exit with 0 is not enough.
    type: str
  max_restarts:
    description: How often the run is relaunched before the supervisor gives up.
    type: int
    default: 40
  node_timeout:
    description: Seconds of silence after which a host counts as lost.
    type: int
    default: 60
  stop_timeout:
    description: Seconds between the request to stop and SIGKILL.
    type: int
    default: 120
  restart:
    description: Run again a run that has ended, or replace a running one whose hosts, command or environment changed.
    type: bool
    default: false
  ignore_nccl_check:
    description: Launch although a host failed its last NCCL check.
    type: bool
    default: false
  wait:
    description: Return only when the run has ended, and fail if it ended with NaN or gave up.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Train on all the GPU nodes
  gpufleet.ops.supervised_run:
    name: cifar10
    hosts: "{{ groups['gpu_nodes'] }}"
    command:
      - -m
      - trainkit.examples.cifar10_torch
      - --data=/home/ubuntu/cifar-10-batches-py
      - --output=/mnt/nvme/checkpoints/cifar10
    done_file: /mnt/nvme/checkpoints/cifar10/DONE
  run_once: true

- name: Stop it
  gpufleet.ops.supervised_run:
    name: cifar10
    state: stopped
  run_once: true
"""

RETURN = r"""
name:
  description: The run's name.
  returned: success
  type: str
status:
  description: V(running), V(done), V(nan), V(gave_up) or V(stopped). V(absent) if it was never launched.
  returned: success
  type: str
supervised:
  description: Whether a supervisor is watching the run now.
  returned: when the run exists
  type: bool
last_step:
  description: The last step that the log named, or V(null).
  returned: when the run exists
  type: int
attempts:
  description:
    - Each launch, with C(number), C(hosts), C(started), C(ended), C(last_step), the C(logs) on each host, and the
      C(cause) of its end with the C(host) and the C(evidence).
    - A cause is one of P(gpufleet.ops.crash_cause#filter), or V(killed), V(node_lost), V(launch_failed),
      V(unfinished), V(stopped) or V(unknown). It is V(none) for success, and V(null) while the attempt runs.
  returned: success
  type: list
  elements: dict
supervisor_log:
  description: The supervisor's log on the orchestrator.
  returned: when the run exists
  type: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
