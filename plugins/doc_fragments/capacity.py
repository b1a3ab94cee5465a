# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  tolerations:
    description:
      For taints that the site's jobs all tolerate, besides C(nvidia.com/gpu). Any other sets a node
      apart.
    type: list
    elements: dict
    default: []
  fit:
    description:
      Job shapes, each of which is tested alone against the cluster as it is. Nothing is evicted.
    type: list
    elements: dict
    default: []
    suboptions:
      name:
        description: What to call it.
        type: str
      nodes:
        description: How many pods, each on a node of its own.
        type: int
        default: 1
      gpus_per_node:
        description: How many of O(fit[].resource) each pod takes.
        type: int
        required: true
      resource:
        description: The resource's name.
        type: str
        default: nvidia.com/gpu
      unit:
        description: What the resource must mean on a node. By default what its name says.
        type: str
        choices: [whole, mig, time_sliced]
      cpu:
        description: The CPUs of each pod.
        type: str
        default: "0"
      memory:
        description: The memory of each pod.
        type: str
        default: "0"
      pool:
        description: The C(gpu.pool) of its nodes.
        type: str
      node_selector:
        description: Other labels that they must have.
        type: dict
        default: {}
      tolerations:
        description: Its own tolerations.
        type: list
        elements: dict
        default: []
"""
