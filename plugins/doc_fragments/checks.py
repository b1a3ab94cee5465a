# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  hosts:
    description: Only these of the task's hosts take part.
    type: list
    elements: str
  min_coverage_percent:
    description:
      If fewer of the hosts can be checked, the result is inconclusive and the task fails.
    type: float
    default: 0
  max_quarantine_percent:
    description:
      No Node goes into quarantine if more than this share of the cluster's GPU Nodes would then be
      in it.
    type: float
    default: 25
  pull_timeout:
    description: Seconds for the nodes to pull the image.
    type: int
    default: 1800
  image:
    description:
      - An image that has C(python3) and PyTorch.
      - The default has CUDA 12.9 and runs on Turing to Blackwell. In its place, hosts with older
        cards, such as V100, get C(nvcr.io/nvidia/pytorch:24.10-py3).
    type: str
    default: nvcr.io/nvidia/pytorch:25.06-py3
  namespace:
    description: The namespace of the pods. It must exist.
    type: str
    default: default
"""
