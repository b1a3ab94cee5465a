# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.facts import (
    HARDWARE_OPTIONS,
    read_facts,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.hardware_action import (
    HardwareAction,
)


class ActionModule(HardwareAction):
    MODULE = "gpu_facts"
    RUN = staticmethod(read_facts)

    def takes(self, option: str) -> bool:
        return option in HARDWARE_OPTIONS
