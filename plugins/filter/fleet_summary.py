# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: fleet_summary
short_description: A few lines on what the roles found and did
version_added: 0.1.0
description:
  - Summarises nodes, datasets, queues, runtimes, the NCCL check and runs, from the results that the roles register.
  - The wording is for people and may change.
author: The gpufleet.ops maintainers (!UNKNOWN)
positional: hostvars, active
options:
  _input:
    description: All the play's hosts.
    type: list
    elements: str
    required: true
  hostvars:
    description: Ansible's C(hostvars).
    type: dict
    required: true
  active:
    description: The hosts that have not failed.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
lines: "{{ ansible_play_hosts_all | gpufleet.ops.fleet_summary(hostvars, ansible_play_hosts) }}"
"""

RETURN = r"""
_value:
  description: The lines.
  type: list
  elements: str
"""

from collections.abc import Iterable
from typing import Any

from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.summary import summary


def fleet_summary(hosts: Iterable[str], hostvars: Any, active: Iterable[str]) -> list[str]:
    return summary({host: hostvars[host] for host in hosts}, set(active))


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"fleet_summary": fleet_summary}
