# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: job_options
short_description: The options that submit a declared job, or wait for it
version_added: 0.1.0
description:
  - Turns an entry of C(gpufleet_train_jobs) or C(gpufleet_tf_jobs) into options of
    M(gpufleet.ops.train_job) or M(gpufleet.ops.tf_job).
  - All jobs are submitted before any is waited for, so each entry is used twice.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: waiting, restart, after_dry_run
options:
  _input:
    description: The entry.
    type: dict
    required: true
  waiting:
    description:
      - V(false) to submit the job, which never waits.
      - V(true) to wait for it if the entry asks for that, which never restarts it.
    type: bool
    default: false
  restart:
    description: The name of the job to restart, unless its entry has a C(restart) of its own.
    type: str
  after_dry_run:
    description:
      - Whether the labels, datasets, queues and runtimes were applied in check mode only.
      - The checks that would miss them are then ignored.
    type: bool
    default: false
"""

EXAMPLES = r"""
options: "{{ gpufleet_train_jobs[0] | gpufleet.ops.job_options(waiting=true) }}"
"""

RETURN = r"""
_value:
  description: The options.
  type: dict
"""

from collections.abc import Callable

from ansible.module_utils.common.validation import check_type_list
from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpufleet.ops.plugins.module_utils._common.codes.every import Code
from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData

_MENDED_BY_EARLIER_STEPS: list[Code] = [
    "dataset_missing",
    "no_node_matches",
    "mig_strategy",
    "queue_missing",
    "runtime_missing",
    "topology_missing",
    "volcano_lacks_gang",
    "volcano_lacks_topology",
]


def job_options(
    job: AnsibleData, waiting: bool = False, restart: str | None = None, after_dry_run: bool = False
) -> AnsibleData:
    ignored = check_type_list(job.get("ignore_checks") or [])
    if after_dry_run:
        ignored = [*ignored, *_MENDED_BY_EARLIER_STEPS]

    options = {**job, "ignore_checks": ignored, "restart": False, "wait": False}
    if waiting:
        options["wait"] = boolean(job.get("wait"), strict=False)
    elif "restart" in job:
        options["restart"] = boolean(job["restart"], strict=False)
    else:
        options["restart"] = job.get("name", "") == restart
    return options


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"job_options": job_options}
