"""The audit."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Turn on gpu_packing in gpufleet_volcano; fit names the pods to move.
    "gpus_stranded",
    # TODO
    # Fix: Ask job_status_info why, or test the shape with fit.
    "jobs_waiting",
    # TODO
    # Fix: Run the validate playbook.
    "nccl_not_checked",
    # TODO
    # Fix: Uncordon it when its maintenance is over.
    "node_cordoned",
    # TODO
    # Fix: Remove it, or add it to gpufleet_pod's tolerations.
    "node_tainted",
    # TODO
    # Fix: Mend what its output names, and run it again.
    "playbook_failed",
]
