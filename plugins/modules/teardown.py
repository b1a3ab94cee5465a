#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: teardown
short_description: Remove what this collection made
version_added: 0.1.0
description:
  - Stops the supervised runs that lie on the play's hosts, and removes their journals and logs.
  - Removes the collection's jobs, runtimes, queues, HyperNodes, Secrets, labels and taints from the
    cluster, and puts Volcano's configuration back. With C(--limit), only what belongs to those
    hosts goes.
  - Forgets the hosts' history, maintenance and repairs, and lifts the collection's own cordons.
  - Objects that were adopted stay, and so does what others' jobs and runtimes use, MIG layouts,
    reports, and the evidence that a repair has kept.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
  - gpufleet.ops.scheduling
options:
  datasets:
    description: Also remove the datasets that C(gpufleet_datasets) declares, and their labels.
    type: bool
    default: false
  checkpoints:
    description:
      - Also remove the checkpoints that the runs of C(gpufleet_runs) saved with trainkit, the
        snapshots of their C(checkpoint_dir), and the claims that were made for TFJobs.
      - A folder in which another run has saved too stays whole, and nothing is removed from S3.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Remove everything but datasets and checkpoints
  gpufleet.ops.teardown:
"""

RETURN = r"""
removed:
  description: What was removed from this host. The first host also has what was removed elsewhere.
  returned: success
  type: list
  elements: str
findings:
  description:
    What is wrong or was left, each with C(code), C(severity), C(host), C(message) and C(fix).
  returned: always
  type: list
  elements: dict
"""
