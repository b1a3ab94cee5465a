"""Taking a node out, and putting it back."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A Node stays cordoned, as someone else has cordoned or drained it.
    # Fix: When their work is done, run `kubectl uncordon NODE`.
    "cordon_left",
    # The cluster refused the marker pod, so a drain that begins under our cordon will go unseen.
    # Fix: Let the account create, list and delete pods in the namespace default.
    "drain_unseen",
    # A disruption budget forbids the eviction of a pod.
    # Fix: Give its pods room on other Nodes, or ask its owner to relax it.
    "eviction_blocked",
    # An evicted GPU pod has no controller to start it again, or has an emptyDir on disk.
    # Fix: Tell its owner. Check mode names such pods beforehand.
    "eviction_loses_work",
    # A node that is out has DaemonSet or mirror pods with GPUs. Those are never evicted.
    # Fix: Stop them yourself if they must not have its GPUs.
    "gpu_pods_stay",
    # A node is out, and its GPUs are still in use.
    # Fix: End what the message names, or raise `timeout`. Then run again.
    "gpus_not_idle",
    # A node is out, but its host, its driver or its kubelet cannot say whether the GPUs are idle.
    # Fix: If the host is up, see that nothing runs there before you work on it.
    "gpus_unverified",
    # A teardown let nodes that were out for maintenance take pods again.
    # Fix: Cordon them if they should not.
    "maintenance_lifted",
    # A node is back from maintenance, and its Node is still in quarantine.
    # Fix: Run the playbook `repair` on it, or the check that it failed.
    "still_in_quarantine",
]
