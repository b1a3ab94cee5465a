# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.module_utils._common.foreign import AnsibleData
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.cluster_action import (
    ClusterAction,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.bundle import trainkit_archive


class ActionModule(ClusterAction):
    def arguments(self) -> AnsibleData:
        return {**super().arguments(), "trainkit_archive": trainkit_archive()}
