# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.cluster_action import (
    ClusterAction,
)


class ActionModule(ClusterAction):
    """meta/runtime.yml routes the Kubernetes modules here."""
