"""Supervised runs."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # The run goes on without a host that may hold its only checkpoint.
    # Fix: Unless the script saves to shared storage, set checkpoint_dir to the folder that it saves
    # to.
    "checkpoint_at_risk",
    # A host lacks the run's code, and the orchestrator's copy is gone.
    # Fix: Run the train playbook again.
    "code_missing",
    # The supervisor was started in what looks like a CI job, and would end with that job.
    # Fix: Set wait: true, or name a lasting host in the group orchestrator.
    "controller_short_lived",
    # torchrun finds no CUDA on a host.
    # Fix: Check the driver and PyTorch's build. For the CPU, give nproc_per_node a number and
    # require_cuda: false.
    "cuda_missing",
    # A pod, a process or another run is using a host's GPUs.
    # Fix: End that work or choose other hosts. To share them, add gpus_busy to ignore_preflight.
    "gpus_busy",
    # No placeholder pod holds a host's GPUs, so Kubernetes may give them away during the run.
    # Fix: Mend what the message names, and run the train playbook again. `kubectl describe pods` in
    # the placeholder's namespace shows why one waits.
    "gpus_not_held",
    # A spare, or a host that was in doubt, failed its examination before a relaunch.
    # Fix: Mend it, or add a spare.
    "host_unfit",
    # logind ends a user's processes at logout, which would end the ranks or the supervisor.
    # Fix: Add the user to KillExcludeUsers in logind.conf.
    "logind_kills",
    # logind deletes a user's shared memory at logout, on which data loaders and NCCL rely.
    # Fix: Run `loginctl enable-linger`, or set RemoveIPC to no in logind.conf.
    "logind_removes_ipc",
    # The run has made no progress for far longer than before, though a rank visibly works.
    # Fix: If the line that it names is an endless loop, restart the run with a stall_timeout.
    "long_pause",
    # A host does not answer the orchestrator, or is no longer in the inventory.
    # Fix: Check that it is up and in the inventory, and that the orchestrator can log in by key and
    # run Python (and sudo) unprompted.
    "node_lost",
    # The controller lacks the package that reads a code folder's .gitignore.
    # Fix: Run `pip install pathspec`.
    "pathspec_missing",
    # The placeholder pods have no Job to bring them back after a reboot or an eviction.
    # Fix: Let the account list, create, patch and delete Jobs, as examples/rbac.yml does.
    "placeholder_not_kept",
    # A placeholder pod holds its GPUs but cannot start, so it will not free them by itself.
    # Fix: Give placeholder an image with sh and sleep that the node can pull.
    "placeholder_not_started",
    # An attempt began well before the step that the run had reached or saved.
    # Fix: Check that the script saves to checkpoint_dir and resumes from it. If the message names a
    # save that was kept, stop the run, put its files into checkpoint_dir, and restart.
    "progress_lost",
    # No rank has made progress or visibly worked for 45 s. The message says which is to blame.
    # Fix: Look at the line that it names. The status playbook shows the stacks.
    "rank_hung",
    # The run was started with other hosts, options or code than are declared now.
    # Fix: Run it as now declared with restart: true (-e gpufleet_restart=NAME), or rename it and
    # its output.
    "run_differs",
    # Another orchestrator or account has a run of this name on the hosts.
    # Fix: Manage it from there, or give this run another name. If that orchestrator is dead, its
    # claim ends within 10 minutes.
    "run_doubled",
    # The run was not launched, as its done_file exists already.
    # Fix: To train further, remove that file; to train anew, choose another output folder and
    # done_file.
    "run_finished",
    # The supervisor gave up, after too many restarts or too long a wait for a host.
    # Fix: Mend the cause, then run it again with restart: true (-e gpufleet_restart=NAME).
    "run_gave_up",
    # The run ended because its log reported NaN.
    # Fix: Mend the cause, then run it again with restart: true (-e gpufleet_restart=NAME).
    "run_nan",
    # A host was out of reach when the run ended, so its ranks may still be running.
    # Fix: Stop the run again when the host answers. If it is off, they are gone.
    "run_ranks_left",
    # The orchestrator has no run of this name.
    # Fix: Check the name, and use the inventory and account that started it.
    "run_unknown",
    # The run has no supervisor, so it will not resume after a crash.
    # Fix: Run the train playbook again to reattach one.
    "run_unsupervised",
    # The run waits for a host to answer, or for a spare to become fit.
    # Fix: Bring the host back, or add a spare.
    "run_waiting",
    # The supervisor noted something that did not end the run, such as a webhook that failed.
    # Fix: See the run's logs.
    "run_warning",
    # The run was not launched, as one of its hosts failed earlier in the playbook, is outside
    # --limit, or failed its last NCCL check.
    # Fix: Mend that host or take it out of the run, then run again with all of the run's hosts.
    "run_withheld",
    # A spare could not stand in for one of the run's hosts now.
    # Fix: Mend that. If it names a path that the run only writes, list what the run reads in
    # inputs.
    "spare_unfit",
    # A host refuses the orchestrator's login, which has to work without the user's SSH agent.
    # Fix: Give the orchestrator a key without a passphrase, at ansible_ssh_private_key_file or in
    # ~/.ssh.
    "ssh_key_missing",
    # The supervisor ended as it was started, and left the run unwatched.
    # Fix: See supervisor.log, at the path that the finding gives, then run the train playbook
    # again.
    "supervisor_died",
]
