#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_burn_check
short_description: Load all GPUs at once, and name those that are slow or compute wrongly
version_added: 0.1.0
description:
  - Runs matrix multiplications, memory transfers and host copies with the job's PyTorch, and
    watches temperature, clocks and new Xids.
  - It compares each GPU's speed and results with those of like GPUs. A suspect gets a second try.
  - Each host gets its own verdict. GPUs that are busy or use MIG are skipped, never passed.
  - A host that fails gets no new launch of M(gpufleet.ops.supervised_run) from this controller, and
    serves as no spare, until it has passed.
  - Options that the task leaves out come from the inventory variable C(gpufleet_burn). Those that
    say how to launch also come from C(gpufleet_nccl), C(gpufleet_pod), C(gpufleet_kubeconfig) and
    C(gpufleet_context). Its pods request no RDMA device.
  - It runs on the controller, for all hosts at once, so it cannot be used in a loop or with the
    free strategy.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.kubernetes
  - gpufleet.ops.kubernetes.plain_pod
  - gpufleet.ops.planned
  - gpufleet.ops.checks
attributes:
  check_mode:
    description: Says which GPUs would be loaded, and loads none.
    support: full
  diff_mode:
    description: Leaves nothing behind, so there is nothing to show.
    support: N/A
  idempotent:
    description: A check never counts as a change, unless O(quarantine) moves a Node.
    support: full
options:
  seconds:
    description: How long the load lasts in each try, up to 43200.
    type: int
    default: 60
  device:
    description:
      V(cpu) runs the same work on one CPU of each host. That tries the check out, and says nothing
      of the GPUs.
    type: str
    choices: [cuda, cpu]
    default: cuda
  launcher:
    description:
      - V(kubernetes) runs the burn as pods pinned to the Nodes, V(ssh) straight on the hosts.
      - It is V(ssh) by default where C(gpufleet_kubernetes) is false.
    type: str
    choices: [kubernetes, ssh]
    default: kubernetes
  max_parallel:
    description: The most hosts that are under load at once. Lower it to spare the site's power.
    type: int
    default: 256
  quarantine:
    description:
      - Cordon and label each Node whose hardware fails, and lift that from each Node that passes.
      - A Node on which the burn could not start is never quarantined.
      - A quarantine by M(gpufleet.ops.nccl_check) stays.
    type: bool
    default: false
  queue:
    description: The Volcano queue in which the pods are scheduled.
    type: str
  torchrun:
    description:
      The name or path of torchrun on the hosts, for O(launcher=ssh). Its PyTorch does the work.
    type: str
    default: torchrun
  timeout:
    description:
      Seconds for each try to start and finish, not counting O(seconds) and image pulls.
    type: int
    default: 300
  cpu:
    description:
      The CPUs that each pod requests and is limited to. By default it requests half a CPU for each
      GPU, and has a limit only where the namespace demands one.
    type: str
  memory:
    description:
      The memory that each pod requests and is limited to. By default it requests 2Gi for each GPU,
      and has a limit only where the namespace demands one.
    type: str
  output_dir:
    description:
      Where each check gets a folder for its logs and reports. By default
      C(~/.local/state/gpufleet/burn).
    type: path
"""

EXAMPLES = r"""
# ansible gpu_nodes -m gpufleet.ops.gpu_burn_check
- name: Load every idle GPU for a minute
  gpufleet.ops.gpu_burn_check:

- name: Burn new hosts in, and take the bad ones out of service
  gpufleet.ops.gpu_burn_check:
    seconds: 1800
    quarantine: true
  become: true  # for the Xids in the kernel log
"""

RETURN = r"""
verdict:
  description:
    V(pass), V(fail), V(skipped), or V(inconclusive) when the evidence neither clears nor names the
    host.
  returned: when the cluster was reached
  type: str
gpus:
  description:
    - Each GPU's C(uuid), C(index), C(pci_bus_id), C(model), C(verdict) and C(tries).
    - Its rates in its last try are C(matmul_tflops), C(memory_gbs), C(to_gpu_gbs) and
      C(to_host_gbs). C(bits) says how its results compare, and C(digest) stands for them.
    - Under load it showed C(max_temperature_c), C(min_sm_clock_mhz), C(max_power_w) and
      C(slowdowns).
    - What was not measured is V(null). With O(device=cpu) there is one entry, for the CPU.
  returned: when the cluster was reached
  type: list
  elements: dict
machine:
  description: A digest of the machine's ID and its GPUs' UUIDs, or V(null) if it showed none.
  returned: when the cluster was reached
  type: str
last_verdict:
  description:
    - The C(verdict) that is on record for this host, with its C(time), C(device) and C(seconds), or
      V(null).
    - A host that was skipped or not reached keeps the one that it had.
  returned: when the cluster was reached
  type: dict
logs:
  description: The burn's log of each try on this host, on the controller.
  returned: when the cluster was reached
  type: list
  elements: str
quarantined:
  description: Whether this Node went into this check's quarantine or came out.
  returned: changed
  type: bool
overall:
  description:
    V(fail) if any host failed, V(pass) if all that were not skipped passed, else V(inconclusive).
  returned: when the cluster was reached
  type: str
bad_nodes:
  description: All the hosts whose verdict is V(fail).
  returned: when the cluster was reached
  type: list
  elements: str
coverage_percent:
  description: The share of the hosts that were not skipped.
  returned: when the cluster was reached
  type: float
report:
  description: The JSON report on the controller, with every host and every GPU.
  returned: without check mode
  type: str
junit:
  description: The JUnit XML report on the controller, with a test case for each host.
  returned: without check mode
  type: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
