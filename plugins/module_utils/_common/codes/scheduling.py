"""Queues, runtimes and jobs."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Resume from an earlier checkpoint.
    "bad_checkpoint",
    # TODO
    # Fix: Create it, or correct the name.
    "claim_missing",
    # TODO
    # Fix: Create it, or correct the name.
    "config_map_missing",
    # TODO
    # Fix: Correct the command or the mounts. / Create what the message names.
    "container_config",
    # TODO
    # Fix: Lower the batch size.
    "cuda_oom",
    # TODO
    # Fix: Stage it there, or correct its name.
    "dataset_missing",
    # TODO
    # Fix: Correct the node selector, or run the label playbook.
    "dataset_stale",
    # TODO
    # Fix: Free space, or keep fewer checkpoints.
    "disk_full",
    # TODO
    # Fix: Set schedulerName: volcano in the runtime's pod.
    "gang_bypassed",
    # TODO
    # Fix: Raise the queue's capability, or make the job smaller.
    "gang_exceeds_queue",
    # TODO
    # Fix: Raise highest_tier, or make the topology soft.
    "gang_exceeds_topology",
    # TODO
    # Fix: Make it smaller, or widen its node selector.
    "gang_too_big",
    # TODO
    # Fix: Correct gpu_rack, allow them a higher tier, wait for them to end, or set force: true.
    "gang_would_not_fit",
    # TODO
    # Fix: Run the health check on that node.
    "gpu_fault",
    # TODO
    # Fix: Raise memory or shm_size, or use fewer loader workers.
    "host_oom",
    # TODO
    # Fix: Check the image's name, and set image_pull_secrets. / Correct the image's name.
    "image_pull",
    # TODO
    # Fix: Set replace: true (-e gpufleet_restart=NAME), or use another name.
    "job_differs",
    # TODO
    # Fix: Mend the cause, or submit it again with restart: true….
    "job_failed",
    # TODO
    # Fix: Look for its pods on a node that is down, then run again.
    "job_lingers",
    # TODO
    # Fix: Set its suspend to false, or see the system that queues it.
    "job_suspended",
    # TODO
    # Fix: Check the kind, the name and the namespace.
    "job_unknown",
    # TODO
    # Fix: Shorten it.
    "name_too_long",
    # TODO
    # Fix: Create it.
    "namespace_missing",
    # TODO
    # Fix: Lower the learning rate, or resume from an earlier checkpoint.
    "nan",
    # TODO
    # Fix: Use the gloo backend.
    "nccl_on_mig",
    # TODO
    # Fix: Run nccl_check, and read the other pods' logs.
    "network",
    # TODO
    # Fix: Create it, or correct the name.
    "network_attachment_missing",
    # TODO
    # Fix: Use a runtime that training_runtime made.
    "no_gang",
    # TODO
    # Fix: Correct it. / Correct the node selector, or run the label playbook.
    "no_node_matches",
    # TODO
    # Fix: Correct what it says, or check that the operator is running.
    "no_pods",
    # TODO
    # Fix: Wait for other jobs; the audit playbook shows what holds the GPUs.
    "no_room_now",
    # TODO
    # Fix: Declare it before its children.
    "parent_missing",
    # TODO
    # Fix: Check the network attachment and the node's CNI plugins.
    "pod_network",
    # TODO
    # Fix: Ask for less, select other nodes, or check their device plugin. / Ask for less.
    "pod_too_big",
    # TODO
    # Fix: Correct what the message names; often a quota or the pod security level.
    "pods_refused",
    # TODO
    # Fix: Wait.
    "pods_starting",
    # TODO
    # Fix: Correct pool, or run the label playbook first.
    "pool_empty",
    # TODO
    # Fix: Create it, or correct the name.
    "priority_class_missing",
    # TODO
    # Fix: Close it with state: closed, and remove it when its jobs have ended. / Remove those
    # first.
    "queue_busy",
    # TODO
    # Fix: Wait for them, or raise the queue's capability.
    "queue_full",
    # TODO
    # Fix: Wait for its jobs, or set force: true. They would run on, but could not restart.
    "queue_holds_more",
    # TODO
    # Fix: Use one of those.
    "queue_not_leaf",
    # TODO
    # Fix: Check that Volcano's controller is running, and that the queue's parent is open.
    "queue_state_pending",
    # TODO
    # Fix: Run nccl_check, and read the other pods' logs.
    "rendezvous",
    # TODO
    # Fix: Wait for them to end, or remove them.
    "runtime_busy",
    # TODO
    # Fix: Create it, or correct the name.
    "runtime_class_missing",
    # TODO
    # Fix: Declare it in gpufleet_runtimes, or correct the name.
    "runtime_missing",
    # TODO
    # Fix: Give a job scripts of its own to keep them fixed.
    "scripts_in_use",
    # TODO
    # Fix: Create it, or correct the name.
    "secret_missing",
    # TODO
    # Fix: Check the mount or the object store that the message names.
    "storage",
    # TODO
    # Fix: Add it to tolerations.
    "taint_not_tolerated",
    # TODO
    # Fix: Set gpu_rack and gpufleet_topology: true, or leave topology out.
    "topology_missing",
    # TODO
    # Fix: Keep that topology and leave ours off, or remove it.
    "topology_overlaps",
    # TODO
    # Fix: Set gpufleet_volcano: {gang: true}.
    "volcano_lacks_gang",
    # TODO
    # Fix: Set gpufleet_volcano: {gpu_packing: true}.
    "volcano_lacks_gpu_packing",
    # TODO
    # Fix: Set gpufleet_volcano: {hierarchy: true}.
    "volcano_lacks_hierarchy",
    # TODO
    # Fix: Set gpufleet_volcano: {reclaim: true}.
    "volcano_lacks_reclaim",
    # TODO
    # Fix: Set gpufleet_volcano: {topology: true}.
    "volcano_lacks_topology",
    # TODO
    # Fix: Set volcano_namespace and volcano_config_map. Or:
    "volcano_missing",
    # TODO
    # Fix: Correct it.
    "volcano_unreadable",
    # TODO
    # Fix: Check whether a pod on another node holds the claim. / Create the volume's source, or
    # stage the dataset on that node.
    "volume_unavailable",
]
