#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: supervised_run_info
short_description: Report on a supervised run
version_added: 0.1.0
description:
  - Reads the run's journal on the first host of the group C(orchestrator), or else on the controller.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  name:
    description: The run's name.
    type: str
    required: true
"""

EXAMPLES = r"""
# ansible localhost -m gpufleet.ops.supervised_run_info -a name=cifar10
- name: See how the run is doing
  gpufleet.ops.supervised_run_info:
    name: cifar10
  register: run
"""

RETURN = r"""
name:
  description: The run's name.
  returned: success
  type: str
status:
  description: V(running), V(done), V(nan), V(gave_up) or V(stopped).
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
