# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: training_overview
short_description: The names of declared runs or jobs, and whether any is waited for
version_added: 0.1.0
description:
  - Reads entries of C(gpufleet_runs), C(gpufleet_train_jobs) and C(gpufleet_tf_jobs).
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The entries.
    type: list
    elements: dict
    required: true
"""

EXAMPLES = r"""
names: "{{ (gpufleet_runs | gpufleet.ops.training_overview).names }}"
"""

RETURN = r"""
_value:
  description: The overview.
  type: dict
  contains:
    names:
      description: The names of the entries that have one.
      type: list
      elements: str
    any_waits:
      description: Whether an entry has C(wait) set.
      type: bool
"""

from collections.abc import Callable, Iterable
from typing import TypedDict

from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData


class Overview(TypedDict):
    names: list[str]
    any_waits: bool


def training_overview(entries: Iterable[AnsibleData]) -> Overview:
    overview = Overview(names=[], any_waits=False)
    for entry in entries:
        if "name" in entry:
            overview["names"].append(entry["name"])
        if boolean(entry.get("wait"), strict=False):
            overview["any_waits"] = True
    return overview


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"training_overview": training_overview}
