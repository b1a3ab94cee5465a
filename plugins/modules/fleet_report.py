#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_report
short_description: Write the state of the fleet as JSON, as one HTML page and as metrics
version_added: 0.1.0
description:
  - Gathers the cluster's capacity, the last checks, the datasets, the supervised runs and the
    cost.
  - The hosts' health and power come from an earlier task, such as that of the role C(audit).
  - A host counts as healthy only if its own check passed and no error in the report names it.
  - C(metrics.prom) is for the textfile collector of node_exporter. In it, a host that is not in
    the play stays as its last audit found it.
  - Writing the report is no change. In check mode nothing is written.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
  - gpufleet.ops.capacity
options:
  output_dir:
    description: The folder on the controller. By default C(~/.local/state/gpufleet/audit).
    type: path
  title:
    description: The page's title.
    type: str
    default: GPU fleet
  cost:
    description:
      - The inputs of P(gpufleet.ops.cooling_comparison#filter).
      - The fleet supplies C(num_gpus) and C(gpu_tdp_watts).
    type: dict
    default: {}
  power:
    description: Whether to count each GPU at its power limit, or at what it draws now.
    type: str
    choices: [limit, draw]
    default: limit
  gpu_hour_price:
    description:
      - What a stranded or lost GPU-hour is worth.
      - By default what it costs to power and cool.
    type: float
  checkpoint_seconds:
    description:
      - For how long a checkpoint holds up training, from which the best interval follows.
    type: float
    default: 5
  free_count_label:
    description:
      - Label each Node with C(gpu.nvidia.com/free-count).
      - It is a snapshot, as old as the last report.
    type: bool
    default: false
  adopt:
    description: Take that label over from whoever else sets it.
    type: bool
    default: false
  health_from:
    description:
      - The variables in which a host may have its result of M(gpufleet.ops.gpu_health_info).
      - The first one whose task was not skipped counts.
    type: list
    elements: str
    default: [audit_checked, gpu_node_checked]
  datasets_from:
    description:
      - The variable in which each host has its list of results of M(gpufleet.ops.dataset_stage).
      - With Kubernetes, the Nodes' labels count in its place.
    type: str
    default: datasets_results
"""

EXAMPLES = r"""
- name: Write the report
  gpufleet.ops.fleet_report:
    fit: [{nodes: 2, gpus_per_node: 8, pool: train}]
    cost: {electricity_price_per_kwh: 0.21, currency: CHF}
  run_once: true
"""

RETURN = r"""
lines:
  description: The report in short, for a terminal.
  returned: success
  type: list
  elements: str
health:
  description:
    - The hosts that are V(healthy), V(degraded), V(unhealthy), V(in_error) and V(unknown).
    - A host is V(in_error) if its own check passed but an error names it, as for a Node that is
      NotReady or missing. A Node in error that is not in the play is listed there too.
    - A host that M(gpufleet.ops.node_maintenance) has taken out is only under V(out).
  returned: success
  type: dict
html:
  description: The page's path.
  returned: unless in check mode
  type: str
json:
  description: The path of the whole report.
  returned: unless in check mode
  type: str
metrics:
  description: The path of C(metrics.prom).
  returned: unless in check mode
  type: str
gaps:
  description: What could not be read, as findings. The report has them too.
  returned: success
  type: list
  elements: dict
failure_message:
  description:
    - The errors among RV(gaps) as text, without those of hosts that are out, or that failed
      earlier in the playbook.
    - It is empty if there are none, or if every host has failed.
  returned: success
  type: str
findings:
  description:
    - Why the task failed, each with C(code), C(severity), C(host), C(message) and C(fix).
    - What is wrong with the fleet is in the report, and does not fail the task.
  returned: always
  type: list
  elements: dict
"""
