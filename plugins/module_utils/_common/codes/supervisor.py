"""Supervised runs."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Unless the script saves to shared storage, set checkpoint_dir to the folder that it saves
    # to.
    "checkpoint_at_risk",
    # TODO
    # Fix: Run the train playbook again.
    "code_missing",
    # TODO
    # Fix: Set wait: true, or name a lasting host in the group orchestrator.
    "controller_short_lived",
    # TODO
    # Fix: Check the driver and PyTorch's build. For the CPU, give nproc_per_node a number and
    # require_cuda: false.
    "cuda_missing",
    # TODO
    # Fix: End that work or choose other hosts. To share them, add gpus_busy to ignore_preflight.
    "gpus_busy",
    # TODO
    # Fix: See `kubectl describe pods -n … -l …`.
    "gpus_not_held",
    # TODO
    # Fix: Mend it, or add a spare.
    "host_unfit",
    # TODO
    # Fix: Add the user to KillExcludeUsers in logind.conf.
    "logind_kills",
    # TODO
    # Fix: Run `loginctl enable-linger`, or set it to no in logind.conf.
    "logind_removes_ipc",
    # TODO
    # Fix: Check that it is up, and that the orchestrator can log in by key and run Python (and
    # sudo) unprompted. / Put it back into the inventory.
    "node_lost",
    # TODO
    # Fix: Run `pip install pathspec`.
    "pathspec_missing",
    # TODO
    # Fix: Let the account list, create, patch and delete Jobs, as examples/rbac.yml does.
    "placeholder_not_kept",
    # TODO
    # Fix: Give placeholder an image with sh and sleep that the node can pull.
    "placeholder_not_started",
    # TODO
    # Fix: Check that the script resumes from what is in checkpoint_dir. / Check that the script
    # saves and resumes, and set checkpoint_dir to the folder that it saves to. / If that save can
    # be had, stop the run, put its files into checkpoint_dir, and restart. / If they are whole,
    # stop the run, move them back from aside/, and restart.
    "progress_lost",
    # TODO
    # Fix: Run it as now declared with restart: true (-e gpufleet_restart=NAME), or rename it and
    # its output. / To take the new one, restart it (-e gpufleet_restart=NAME).
    "run_differs",
    # TODO
    # Fix: Manage it from there, or give this run another name. / Manage it from there. If that host
    # is dead, its claim ends within 10 minutes.
    "run_doubled",
    # TODO
    # Fix: To train further, remove that file; to train anew, choose another output folder and
    # done_file.
    "run_finished",
    # TODO
    # Fix: Stop the run again when the host answers. If it is off, they are gone.
    "run_ranks_left",
    # TODO
    # Fix: Check the name, and use the inventory and account that started it.
    "run_unknown",
    # TODO
    # Fix: Run the train playbook again to reattach one.
    "run_unsupervised",
    # TODO
    # Fix: Bring the host back, or add a spare.
    "run_waiting",
    # TODO
    # Fix: See the run's logs.
    "run_warning",
    # TODO
    # Fix: Mend that and run the check again, or set ignore_nccl_check: true. / Mend what was
    # reported above, or take the host out of the run. / Run again with all of its hosts.
    "run_withheld",
    # TODO
    # Fix: Mend that. If it names a path that the run only writes, list what the run reads in
    # inputs.
    "spare_unfit",
    # TODO
    # Fix: See ….
    "supervisor_died",
]
