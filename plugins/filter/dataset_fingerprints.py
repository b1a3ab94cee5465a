# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: dataset_fingerprints
short_description: Declared datasets, each under a hash of its options
version_added: 0.1.0
description:
  - Hosts that declare a dataset alike get the same fingerprint, whatever the order of its options.
  - A loop over the fingerprints prints none of the options, which may hold keys.
author: The gpufleet.ops maintainers (!UNKNOWN)
options:
  _input:
    description: The datasets, each as the options of M(gpufleet.ops.dataset_stage).
    type: list
    elements: dict
    required: true
"""

EXAMPLES = r"""
datasets: "{{ gpufleet_datasets | gpufleet.ops.dataset_fingerprints }}"
"""

RETURN = r"""
_value:
  description: Each dataset by its fingerprint, in the order given.
  type: dict
"""

from collections.abc import Callable, Iterable

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.fingerprint import fingerprint


def dataset_fingerprints(datasets: Iterable[AnsibleData]) -> dict[str, AnsibleData]:
    return {fingerprint(dataset): dataset for dataset in datasets}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., object]]:
        return {"dataset_fingerprints": dataset_fingerprints}
