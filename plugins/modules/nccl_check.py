#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: nccl_check
short_description: Prove with a real NCCL job that nodes talk by GPUDirect RDMA
version_added: 0.1.0
description:
  - Runs torchrun jobs on the task's hosts that check every reduced value and measure bus bandwidth,
    and reads from NCCL's own log which path the data took.
  - Each host gets its own verdict. Hosts that use MIG or whose GPUs are busy are skipped, never
    passed.
  - Options that the task leaves out come from the inventory variables C(gpufleet_nccl),
    C(gpufleet_pod), C(gpufleet_kubeconfig) and C(gpufleet_context), so an ad hoc check is the same
    as that of the playbooks.
  - It runs on the controller, for all hosts at once, so it cannot be used in a loop or with the
    free strategy.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.kubernetes
  - gpufleet.ops.kubernetes.pod
  - gpufleet.ops.planned
  - gpufleet.ops.checks
attributes:
  check_mode:
    description: Says which hosts would be probed, and starts no probe.
    support: full
  diff_mode:
    description: Leaves nothing behind, so there is nothing to show.
    support: N/A
  idempotent:
    description: A check never counts as a change, unless O(quarantine) moves a Node.
    support: full
options:
  launcher:
    description:
      - V(kubernetes) runs the probe as pods pinned to the Nodes, V(ssh) with torchrun straight on
        the hosts.
      - It is V(ssh) by default where C(gpufleet_kubernetes) is false.
    type: str
    choices: [kubernetes, ssh]
    default: kubernetes
  backend:
    description: V(gloo) needs no GPU and uses TCP, so it passes only with O(require=any).
    type: str
    choices: [nccl, gloo]
    default: nccl
  require:
    description:
      - The least that every channel between nodes must use. V(rdma) allows a copy through host
        memory.
      - Multi-node NVLink proves no RDMA, so the probe turns it off unless this is V(any).
    type: str
    choices: [gdrdma, rdma, any]
    default: gdrdma
  min_busbw_gbs:
    description:
      - The least bus bandwidth of the all-reduce, in 10^9 bytes a second. V(0) asks for none.
      - By default 60% of what the host's fabric ports can carry together.
    type: float
  outlier_ratio:
    description:
      A probe fails below this share of what like hosts reach. By default 0.8 with NCCL and 0.1 with
      gloo.
    type: float
  isolate:
    description:
      Probe in pairs, and try each suspect with a known-good host. Otherwise like hosts run one job
      together.
    type: bool
    default: true
  all_pairs:
    description: Probe every pair of like hosts, in one round fewer than there are hosts.
    type: bool
    default: false
  per_nic:
    description: Probe each bad node again through one adapter at a time.
    type: bool
    default: false
  max_parallel:
    description: The most probes that run at once.
    type: int
    default: 32
  quarantine:
    description:
      - Cordon and label each Node that the probes name as bad, and lift that from each Node that
        passes.
      - A Node on which the probe could not start is never quarantined.
    type: bool
    default: false
  queue:
    description: The Volcano queue in which each probe is scheduled as a gang.
    type: str
  command:
    description:
      - A program that prints the table of nccl-tests, such as C(all_reduce_perf), to run in place
        of the probe.
      - If it has C({hosts}), it runs on the first host of each probe, which needs O(launcher=ssh).
        That becomes C(ADDRESS:RANKS,ADDRESS:RANKS), and C({ranks}) their sum. Otherwise it runs on
        each host alone.
    type: list
    elements: str
  logs:
    description:
      Files, folders or patterns on the controller to judge as one job's logs, instead of running
      anything.
    type: list
    elements: path
  torchrun:
    description: The name or path of torchrun on the hosts, for O(launcher=ssh).
    type: str
    default: torchrun
  master_port:
    description:
      The rendezvous port for O(launcher=ssh), and for pods on the host's network. By default one
      from 20000 to 29399.
    type: int
  timeout:
    description: Seconds for each probe to start and finish, not counting image pulls.
    type: int
    default: 300
  ranks_per_node:
    description: The ranks on each node. By default, and with NCCL at most, one for each GPU.
    type: int
  rdma_per_node:
    description:
      How many of O(rdma_resource) each pod requests. By default what its Node offers of that, or
      else of its one RDMA resource, such as EFA.
    type: int
  cpu:
    description:
      The CPUs that each pod requests and is limited to. By default it requests half a CPU for each
      rank, and has a limit only where the namespace demands one.
    type: str
  memory:
    description:
      The memory that each pod requests and is limited to. By default it requests 2Gi for each rank,
      and has a limit only where the namespace demands one.
    type: str
  max_message_mib:
    description: The largest message. By default 1024 with NCCL and 4 with gloo.
    type: int
  hcas:
    description:
      - The adapters to use on every host, by exact name.
      - By default each host's C(gpu_fabric_ports), or else the fabric that its health check finds.
    type: list
    elements: str
  interface:
    description:
      For bootstrap traffic. By default C(net1) with a O(network_attachment), else the default
      route's.
    type: str
  gdr_level:
    description: The greatest distance between GPU and adapter at which NCCL uses GPUDirect RDMA.
    type: str
    choices: [LOC, PIX, PXB, PHB, SYS]
  gid_index:
    description: The GID index, for RoCE.
    type: int
  ring:
    description:
      - Whether a pair of hosts on InfiniBand or RoCE gets C(NCCL_ALGO=Ring). Other hosts, such as
        those on EFA, never do, and a C(NCCL_ALGO) in O(env) wins.
      - Without the ring, a pair's all-gather is held against the derived floor and the neighbours.
    type: bool
    default: true
  output_dir:
    description:
      Where each check gets a folder for its logs and reports. By default
      C(~/.local/state/gpufleet/nccl).
    type: path
"""

EXAMPLES = r"""
# ansible gpu_nodes -m gpufleet.ops.nccl_check
- name: Prove the RDMA path
  gpufleet.ops.nccl_check:
    network_attachment: hostdevice-net
    min_busbw_gbs: 150

- name: Take bad nodes out of service, and name their adapters
  gpufleet.ops.nccl_check:
    quarantine: true
    per_nic: true

- name: Judge the logs of a job
  gpufleet.ops.nccl_check:
    logs: /var/log/job-4711/*.log
  run_once: true
"""

RETURN = r"""
verdict:
  description:
    V(pass), V(fail), V(skipped), or V(inconclusive) when the evidence neither clears nor names the
    host.
  returned: when the cluster was reached
  type: str
transport:
  description:
    The worst path to other nodes; V(nvlink), V(gdrdma), V(rdma), V(socket), V(intra_node) or
    V(unknown).
  returned: when the cluster was reached
  type: str
busbw_gbs:
  description:
    The all-reduce's peak bus bandwidth in 10^9 bytes a second, or V(null) if none was measured.
  returned: when the cluster was reached
  type: float
floor_gbs:
  description: The bus bandwidth that was required, or V(null).
  returned: when the cluster was reached
  type: float
collectives:
  description: The peak bus bandwidth of C(all_reduce), C(all_gather) and C(reduce_scatter).
  returned: when the cluster was reached
  type: dict
last_passed:
  description:
    The C(time) and C(transport) of the last pass of this machine with these GPUs, or V(null).
  returned: without O(logs)
  type: dict
quarantined:
  description: Whether this Node went into quarantine or came out.
  returned: changed
  type: bool
overall:
  description:
    V(fail) if any host failed, V(pass) if all that were not skipped passed, else V(inconclusive).
  returned: without O(logs)
  type: str
coverage_percent:
  description: The share of the hosts that were not skipped.
  returned: without O(logs)
  type: float
rounds:
  description: How many rounds of probes it took.
  returned: without O(logs)
  type: int
bad_links:
  description: The pairs of good hosts that fail together.
  returned: without O(logs)
  type: list
  elements: list
report:
  description: The JSON report on the controller, with every host and every probe.
  returned: without O(logs) and check mode
  type: str
junit:
  description: The JUnit XML report on the controller, with a test case for each host.
  returned: without O(logs) and check mode
  type: str
nccl_version:
  description: The version that NCCL logged.
  returned: when the probe ran
  type: str
log:
  description: The probe's log for this host, on the controller.
  returned: when the probe ran
  type: str
bad_nodes:
  description: All the hosts whose verdict is V(fail).
  returned: when the cluster was reached
  type: list
  elements: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
