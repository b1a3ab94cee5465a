"""The audit."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A host failed an NCCL or RDMA check before the last one, and has not passed it since.
    # Fix: Read its history with node_history_info, mend it, and run that check on it again.
    "check_still_failing",
    # Free GPUs lie on partly used nodes, where no job that needs a whole node can have them.
    # Fix: Turn on gpu_packing in gpufleet_volcano. The audit's option fit names the pods to move.
    "gpus_stranded",
    # Pods or gangs that ask for GPUs have not been scheduled.
    # Fix: Ask job_status_info why, or test the job's shape with the audit's option fit.
    "jobs_waiting",
    # A supervisor cannot write its run's file of metrics. The run goes on.
    # Fix: Make metrics_dir a folder on the orchestrator to which the supervisor's user may write.
    "metrics_unwritten",
    # This controller has no report of an NCCL check.
    # Fix: Run the validate playbook.
    "nccl_not_checked",
    # A Node is marked unschedulable, so no new job can have its GPUs.
    # Fix: Uncordon it when its maintenance is over.
    "node_cordoned",
    # A host has been taken out for maintenance, so no job is put on it.
    # Fix: Put it back with the repair playbook, or with node_maintenance and state: in.
    "node_out",
    # A Node has a taint that jobs do not tolerate, so none can have its GPUs.
    # Fix: Remove the taint, or add it to the tolerations in gpufleet_pod.
    "node_tainted",
    # Some hosts failed or were unreachable earlier in the playbook that wrote the report.
    # Fix: Mend what the playbook's output names, and run it again.
    "playbook_failed",
]
