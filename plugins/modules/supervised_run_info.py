#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: supervised_run_info
short_description: Report on a supervised run, or on all of them
version_added: 0.1.0
description:
  - Reads the run's journal on the first host of the group C(orchestrator), or else on the
    controller.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes.read_only
options:
  name:
    description: The run's name. Without it, RV(runs) has every run.
    type: str
  log_lines:
    description:
      - How many of the last lines of a log to return in RV(log), up to 5,000. With O(host), 50 by
        default.
    type: int
  host:
    description:
      - Whose log to return, from the last attempt that it was in. By default that of node rank 0.
    type: str
"""

EXAMPLES = r"""
# ansible localhost -m gpufleet.ops.supervised_run_info -a name=cifar10
- name: See how the run is doing
  gpufleet.ops.supervised_run_info:
    name: cifar10
  register: run

- name: Read the end of one host's log
  gpufleet.ops.supervised_run_info:
    name: cifar10
    host: gpu-02
    log_lines: 20
"""

RETURN = r"""
runs:
  description: Every run on the orchestrator, each with the results below.
  returned: without O(name)
  type: list
  elements: dict
lines:
  description: The table that the playbook C(status) prints.
  returned: without O(name)
  type: list
  elements: str
log:
  description:
    - The end of the log, with each progress bar as last drawn and the secrets of C(env) masked.
  returned: with O(log_lines) or O(host)
  type: str
name:
  description: The run's name.
  returned: with O(name)
  type: str
status:
  description: V(running), V(done), V(nan), V(gave_up) or V(stopped).
  returned: with O(name)
  type: str
reason:
  description: Why the run ended as it did, or V(null).
  returned: when the run exists
  type: str
exit_code:
  description:
    - The supervisor's; V(0) when done or stopped, V(2) for NaN, V(3) if it gave up, V(null) until
      then.
  returned: when the run exists
  type: int
supervised:
  description: Whether a supervisor is watching the run now.
  returned: when the run exists
  type: bool
last_step:
  description: The last step that the ranks counted or the log named, or V(null).
  returned: when the run exists
  type: int
loss:
  description: The last training loss that the log showed, or V(null).
  returned: when the run exists
  type: float
steps_per_second:
  description:
    Over the last minute of the running attempt. V(0) once its steps have stopped, and V(null)
    without a supervisor.
  returned: when the run exists
  type: float
restarts:
  description:
    - How often it was relaunched since it was last started by request. A planned move is none.
  returned: when the run exists
  type: int
ranks:
  description:
    - The last attempt's observed ranks, each with C(rank), C(host), C(step) and C(collectives).
  returned: when the run exists
  type: list
  elements: dict
checkpoint:
  description:
    - The newest save in C(checkpoint_dir) that would outlive any one host, or V(null).
    - It has C(age) in seconds, C(saved_at), C(step), C(folder), the C(hosts) that keep it, and
      C(shared).
  returned: when the run exists
  type: dict
last_save:
  description:
    - The newest save that is known, or V(null). It has C(age) in seconds, C(saved_at) and C(step).
    - That is the last step that C(trainkit) put on every disk, or the newest save in
      C(checkpoint_dir), whether or not it has a second copy yet.
  returned: when the run exists
  type: dict
hosts:
  description: The last attempt's hosts, in the order of their node ranks.
  returned: when the run exists
  type: list
  elements: str
faulty_hosts:
  description: The hosts that must pass a health check before they train again, each with the cause.
  returned: when the run exists
  type: dict
gpus:
  description: How many GPUs the run uses.
  returned: when the run exists
  type: int
elapsed:
  description:
    - The seconds that the run has lasted, without those between an end and a restart by request.
  returned: when the run exists
  type: float
downtime:
  description: The sum of the attempts' C(downtime).
  returned: when the run exists
  type: float
goodput:
  description:
    - The share of RV(elapsed) spent on steps that were kept, or V(null) if no progress was ever
      seen.
  returned: when the run exists
  type: float
attempts:
  description:
    - Each launch, with C(number), C(hosts), C(started), C(ended), C(first_step), C(last_step),
      C(useful_seconds), the C(logs) on each host, the C(cause) of its end with the C(host) and the
      C(evidence), and the C(downtime) in seconds from its last progress to the next attempt's
      first.
    - C(code_digest) names its code. C(resumed_from) is the step at which it was seen to begin, and
      C(observed) says whether its steps were counted in the ranks.
    - C(findings) are what the supervisor sees of hung ranks, slow ranks and the hosts' health, or
      saw at the attempt's end. C(longest_pause) is the longest time without progress that it
      survived, in seconds.
    - C(hang) is its last hang, or V(null). It has a C(message), a C(host), the C(place) in the
      script, whether it C(cleared), the C(stacks) with like ones grouped, and C(nccl_view).
    - A cause is one of P(gpufleet.ops.crash_cause#filter), or V(killed), V(stall), V(node_lost),
      V(port_down), V(launch_failed), V(unfinished), V(stopped) or V(unknown). It is V(none) for
      success, V(moved) for a planned move, and V(null) while the attempt runs.
  returned: with O(name)
  type: list
  elements: dict
supervisor_log:
  description: The supervisor's log on the orchestrator.
  returned: when the run exists
  type: str
supervisor_command:
  description:
    - What runs a supervisor on the orchestrator. It waits while another runs, and exits with
      RV(exit_code).
  returned: when the run exists
  type: list
  elements: str
findings:
  description: What is wrong, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
