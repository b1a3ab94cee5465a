#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nccl_check
short_description: Prove with a real NCCL job that nodes talk by GPUDirect RDMA
version_added: 0.1.0
description:
  - Runs one torchrun job across all the task's hosts, as pods pinned to their Nodes. It checks every reduced value,
    measures bus bandwidth, and reads from NCCL's own log which path the data took.
  - Each host gets its own verdict. Hosts that use MIG or whose GPUs are busy are skipped, never passed.
  - Options that the task leaves out come from the inventory variables C(gpufleet_nccl), C(gpufleet_pod),
    C(gpufleet_kubeconfig) and C(gpufleet_context), so an ad hoc check is the same as that of the playbooks.
  - It runs on the controller, for all hosts at once, so it cannot be used in a loop or with the free strategy.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.kubernetes
  - gpufleet.ops.kubernetes.pod
attributes:
  check_mode:
    description: Says which hosts would be probed, and starts no probe.
    support: full
  diff_mode:
    description: Leaves nothing behind, so there is nothing to show.
    support: N/A
  idempotent:
    description: A check never counts as a change.
    support: full
options:
  hosts:
    description: Only these of the task's hosts take part.
    type: list
    elements: str
  launcher:
    description: How the probe is started.
    type: str
    choices: [kubernetes]
    default: kubernetes
  backend:
    description: V(gloo) needs no GPU and uses TCP, so it passes only with O(require=any).
    type: str
    choices: [nccl, gloo]
    default: nccl
  require:
    description: The least that every channel between nodes must use. V(rdma) allows a copy through host memory.
    type: str
    choices: [gdrdma, rdma, any]
    default: gdrdma
  min_busbw_gbs:
    description: The least bus bandwidth of the all-reduce, in 10^9 bytes a second.
    type: float
  timeout:
    description: Seconds for the probe to start and finish, not counting image pulls.
    type: int
    default: 300
  pull_timeout:
    description: Seconds for the nodes to pull the image.
    type: int
    default: 1800
  image:
    description: An image that has C(python3) and PyTorch.
    type: str
    default: nvcr.io/nvidia/pytorch:24.10-py3
  namespace:
    description: The namespace of the pods. It must exist.
    type: str
    default: default
  ranks_per_node:
    description: The ranks on each node. By default one for each GPU.
    type: int
  rdma_per_node:
    description: How many of O(rdma_resource) each pod requests. By default what its Node offers.
    type: int
  max_message_mib:
    description: The largest message. By default 1024 with NCCL and 4 with gloo.
    type: int
  hcas:
    description: The adapters to use, by exact name. By default the training-fabric ports that the probe sees.
    type: list
    elements: str
  interface:
    description: For bootstrap traffic. By default C(net1) with a O(network_attachment), else the default route's.
    type: str
  gdr_level:
    description: The greatest distance between GPU and adapter at which NCCL uses GPUDirect RDMA.
    type: str
    choices: [LOC, PIX, PXB, PHB, SYS]
  gid_index:
    description: The GID index, for RoCE.
    type: int
  output_dir:
    description: Where each check gets a folder for its logs. By default C(~/.local/state/gpufleet/nccl).
    type: path
"""

EXAMPLES = r"""
# ansible gpu_nodes -m gpufleet.ops.nccl_check
- name: Prove the RDMA path
  gpufleet.ops.nccl_check:
    network_attachment: hostdevice-net
    min_busbw_gbs: 150
"""

RETURN = r"""
verdict:
  description: V(pass), V(fail), V(skipped), or V(inconclusive) when there was too little evidence.
  returned: when the cluster was reached
  type: str
transport:
  description: The worst path to other nodes; V(gdrdma), V(rdma), V(socket), V(intra_node) or V(unknown).
  returned: when the cluster was reached
  type: str
busbw_gbs:
  description: The all-reduce's peak bus bandwidth in 10^9 bytes a second, or V(null) if none was measured.
  returned: when the cluster was reached
  type: float
nccl_version:
  description: The version that NCCL logged.
  returned: when the probe ran
  type: str
log:
  description: The probe's log for this host, on the controller.
  returned: when the probe ran
  type: str
bad_nodes:
  description: All the hosts that failed.
  returned: when the cluster was reached
  type: list
  elements: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
