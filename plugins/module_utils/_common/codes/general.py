"""Any task."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # An option or an inventory variable is unknown, of the wrong type, or makes no sense.
    # Fix: Correct the option that the message names.
    "bad_option",
    # A host lacks a file or a version of a dataset that the run needs.
    # Fix: Stage it on that host, or correct `inputs`.
    "data_missing",
    # The nodes of one job have different versions of a dataset.
    # Fix: Run the stage playbook on all of them.
    "datasets_differ",
    # A Node offers fewer GPUs than it has, or none of its RDMA devices.
    # Fix: See the log of their device plugin's pod on that Node.
    "devices_not_advertised",
    # A repair's archive lacks the kernel log, or the output of `nvidia-smi -q`.
    # Fix: Its README.txt says why. The kernel log may need root.
    "evidence_incomplete",
    # A run, a transfer or a check is still at work on the host, so the task left it.
    # Fix: Stop the run, or run again when the transfer or the check has ended.
    "host_in_use",
    # The folder for a new inventory holds other files, and `init` overwrites none.
    # Fix: Give `init_dest` a new folder. `diff -r` then shows how the two differ.
    "inventory_exists",
    # The teardown kept an object that someone else has edited or still uses.
    # Fix: Remove it by hand, or run again when its user is gone.
    "left_in_place",
    # The GPU Operator's MIG strategy does not offer the slices that were asked for.
    # Fix: Set `mig_profile`, so that the resource follows the strategy, or change the strategy.
    "mig_strategy",
    # A task failed on a host before our code could say why.
    # Fix: Check that the host has Python 3.9 or later; `-vvv` shows more.
    "module_failed",
    # The inventory has no host in the group `gpu_nodes`, or `init` finds no Node with a GPU.
    # Fix: Put the GPU hosts in it, and name the inventory with `-i`. For `init`, check the context
    # and NVIDIA's device plugin.
    "no_gpu_nodes",
    # The driver sees no working GPU on the host.
    # Fix: Compare `lspci -d 10de:` with the NVRM lines in `dmesg`; the driver may be too old.
    "no_gpus",
    # The Node offers Kubernetes no GPU.
    # Fix: Check the NVIDIA device plugin's pod on it.
    "no_gpus_advertised",
    # The cluster has no Node of the host's name.
    # Fix: Set `k8s_node_name` for this host, or join it to the cluster.
    "node_not_found",
    # Kubernetes says that the Node is not Ready.
    # Fix: See `kubectl describe node` and the kubelet's log.
    "node_not_ready",
    # A Node is not Ready, has a taint of its own or offers no GPU, so `init` left it out.
    # Fix: Mend or tolerate that, then move the host to its pool in `hosts.yml`.
    "node_set_aside",
    # A check could not be made, so it neither passed nor failed.
    # Fix: Give the access that the message names: root on a host, or a right in the cluster.
    "not_checked",
    # An object of that name exists, differs, and was not made by this collection.
    # Fix: Choose another name, or set `adopt: true`; `--check --diff` shows what that changes.
    "not_ours",
    # A host was skipped by a check, failed it with a good peer, or passed too weak a one.
    # Fix: Mend what the message names, and check it again.
    "not_proved",
    # A file or folder could not be read or written.
    # Fix: Check the path, its free space and its permissions; the task may need `become`.
    "os_error",
    # The peer of a check is a spare or did not pass, or there is no known-good peer.
    # Fix: Free a healthy host of the same pool, and check again.
    "peer_in_doubt",
    # The Volcano queue takes no new jobs.
    # Fix: Open it with `state: open`, or use another.
    "queue_closed",
    # There is no Volcano queue of that name.
    # Fix: Declare it in `gpufleet_queues`, or correct the name.
    "queue_missing",
    # A host would not reboot, or is the controller or the orchestrator.
    # Fix: Run as root or with `--become`, or reboot it by hand.
    "reboot_refused",
    # A host that was told to reboot did not go down, or did not come back.
    # Fix: Look at its console, and cycle its power.
    "reboot_timeout",
    # A later release of the collection wrote a stored file.
    # Fix: Upgrade the collection.
    "state_too_new",
    # A stored file is cut short, or has a key that is missing or of the wrong type.
    # Fix: Restore it from a backup, or move it away. A run is rebuilt from its hosts when you start
    # or stop it.
    "state_unreadable",
    # A task that runs once for all hosts crashed or timed out in the worker of another host.
    # Fix: See the error of the host that the message names.
    "task_broke_off",
    # An input is past a stated limit, which the message gives.
    # Fix: Split it. Pack many small files into shards, and keep data out of a run's `code`.
    "too_large",
    # Ansible cannot reach the host.
    # Fix: Check that it is up and that SSH to it works.
    "unreachable",
    # The scheduler finds no room for a pod on the Nodes where it may run.
    # Fix: Add the tolerations that their taints need, or free what the message names. With a queue,
    # Volcano must be running.
    "unschedulable",
    # Nothing reads a variable that looks like one of ours.
    # Fix: Correct its spelling. If it is your own, give it another prefix.
    "variable_unknown",
]
