#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_maintenance
short_description: Take hosts out of service, or put them back
version_added: 0.1.0
description:
  - V(out) cordons each host's Node, lets its supervised runs save and move to spares, evicts its
    GPU pods, and waits until its GPUs are idle. Disruption budgets are respected.
  - A host is refused, and nothing on it changes, if that would stop a run.
  - V(in) undoes only that. A Node stays cordoned if it is in quarantine, or if someone else has
    cordoned or drained it.
  - It works without Kubernetes, and on a host that is down. After an interruption, run it again.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  state:
    description: Whether the play's hosts should be out of service, or in it.
    type: str
    choices: [out, in]
    required: true
  reason:
    description:
      - Why, in up to 500 characters. It goes into the host's history and an Event, and with V(out)
        into the Node's annotation C(gpufleet.ops/out).
      - Without it, a host that is out already keeps its reason.
    type: str
  force:
    description:
      - Also stop a run that has no spare, and move one that would lose its progress.
      - It never overrides a disruption budget.
    type: bool
    default: false
  wait_for_save:
    description:
      - Let each run reach its next save before it moves. That is for a script that does not save on
        SIGTERM.
    type: bool
    default: false
  timeout:
    description:
      - Seconds to wait in all for the runs to move, the pods to go and the GPUs to be idle.
      - After that the host fails, and stays out.
    type: int
    default: 1800
"""

EXAMPLES = r"""
- name: Take the play's hosts out
  gpufleet.ops.node_maintenance:
    state: out
    reason: firmware update

- name: Take them out after each run's next save
  gpufleet.ops.node_maintenance:
    state: out
    wait_for_save: true
    timeout: 7200

- name: Put them back
  gpufleet.ops.node_maintenance:
    state: in
"""

RETURN = r"""
state:
  description: V(out) or V(in), as the host is afterwards. One that was refused is V(in).
  returned: unless the orchestrator or the cluster could not be asked
  type: str
reason:
  description: Why the host is out. Null if it is in.
  returned: with RV(state)
  type: str
closed:
  description:
    Why its Node takes no pods, as V(out), V(quarantined) or V(cordoned). Null if it is open, or if
    there is no Node.
  returned: with RV(state)
  type: str
moved_runs:
  description: The supervised runs that have moved from this host to a spare.
  returned: with RV(state)
  type: list
  elements: str
stopped_runs:
  description: The supervised runs that O(force) has stopped.
  returned: with RV(state)
  type: list
  elements: str
evicted_pods:
  description: The pods that were evicted, as namespace/name.
  returned: with RV(state)
  type: list
  elements: str
findings:
  description:
    What is wrong or was left, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
