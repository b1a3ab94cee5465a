"""Any task."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Add run_once, or put the task in a file and loop over include_tasks. / Correct code, or
    # the .gitignore. / Correct it. / Correct that line. / Correct the command or code. / Correct
    # the resource or the pool. / Correct the run's spares. / Create it, or give its id. / For each
    # resource, keep guarantee <= deserved <= capability. / Give 0 or more. / Give 0 to …. / Give 1
    # or more of each. / Give 1 or more. / Give a folder that holds only the run's output. / Give a
    # list of words. / Give a number or a share, as 2 or 10%. / Give a …number of … or more. / Give
    # all hosts the same options, or use a task for each group. / Give an s3:// URL. / Give both, or
    # neither. / Give each file's content as a string. / Give it one. / Give its full path; {{
    # inventory_dir }} helps. / Give name. / Give octal digits in quotes, as "0644", that let the
    # owner read. / Give one from 0% to 100%. / Give one from 1 to 65535. / Give s3://BUCKET/PREFIX,
    # an http(s) address, an absolute path on the nodes, or set from_controller. / Give secret,
    # access_key and secret_key. / Give the absolute path of a folder below /. / Give the folder
    # that holds the script. / Give the folder that the script saves to. / Give them as {label:
    # value}. / Give true or false. / Give … or more. / Keep one entry. / Leave it. / Name hosts as
    # it does. / Name hosts as the inventory does, e.g. groups['gpu_nodes']. / Name one of …. / Name
    # racks with distinct Latin letters and digits. / Name the claim in output. / See `ansible-doc
    # gpufleet.ops.supervised_run`. / See `ansible-doc gpufleet.ops.…`. / Set ansible_connection to
    # ssh for this host. / Set checksum to sha256:HEX. / Set gpu_rack for every GPU node. / Set
    # isolate: true. / Set src or preset. / Use a plain file name, without folders. / Use a-z, 0-9
    # and '-', with a letter first. / Use launcher: ssh, or leave {hosts} out to run it on each node
    # alone. / Use num_nodes and nproc_per_node. / Use sudo, or an SSH user that needs no become. /
    # Use the inventory that started the run. / Use the linear strategy in this play. / Use the
    # sha256 digest that a run without checksum reports. / Use up to 63 letters, digits, '.', '_'
    # and '-'. / Write it as 8, 500m or 512Gi. / Write it as ALGORITHM:HEX, with one of …. / Write
    # it as YAML, in group_vars; an INI inventory holds only simple values well. / Write it as
    # {option: value}. / Write it as {…: ...}.
    "bad_option",
    # TODO
    # Fix: Stage it, or correct inputs. / Stage that version on this host.
    "data_missing",
    # TODO
    # Fix: Correct the node selector, or run the label playbook. / Run the stage playbook on all of
    # them.
    "datasets_differ",
    # TODO
    # Fix: Run again when that has ended. / Run again. / Stop it, or tear down all of its hosts
    # together. / Stop the run.
    "host_in_use",
    # TODO
    # Fix: Its first text is in …. / Run again when that is gone.
    "left_in_place",
    # TODO
    # Fix: Select on nvidia.com/mig.strategy. / Set mig_profile, and the resource follows the nodes'
    # strategy. / Set the GPU Operator's mig.strategy to mixed, or choose one profile.
    "mig_strategy",
    # TODO
    # Fix: Check that it has Python 3.9 or later; -vvv shows more.
    "module_failed",
    # TODO
    # Fix: Put the GPU hosts in it, and name the inventory with -i.
    "no_gpu_nodes",
    # TODO
    # Fix: Compare `lspci -d 10de:` with the NVRM lines in `dmesg`; the driver may be too old for
    # the cards. / See gpu_health_info.
    "no_gpus",
    # TODO
    # Fix: Check the NVIDIA device plugin's pod on it.
    "no_gpus_advertised",
    # TODO
    # Fix: None, if it was removed on purpose. / Set k8s_node_name for this host, or join it to the
    # cluster.
    "node_not_found",
    # TODO
    # Fix: See `kubectl describe node …` and the kubelet's log. / See `kubectl describe node` and
    # the kubelet's log.
    "node_not_ready",
    # TODO
    # Fix: None needed. / Run as root, with become. / Run the audit playbook on it. / Set
    # volcano_namespace and volcano_config_map.
    "not_checked",
    # TODO
    # Fix: Choose another name, or set adopt: true to take it over; --check --diff shows what that
    # would change. / Give the job another name.
    "not_ours",
    # TODO
    # Fix: Check the node's disk and permissions. / Check the path and its permissions. / Check the
    # path and its permissions; the task may need become. / Check the path, its free space and its
    # permissions; the task may need become.
    "os_error",
    # TODO
    # Fix: Open it with state: open, or use another. / Open it, or name another.
    "queue_closed",
    # TODO
    # Fix: Create it, or leave queue out. / Declare it in gpufleet_queues, or correct the name.
    "queue_missing",
    # TODO
    # Fix: Upgrade the collection.
    "state_too_new",
    # TODO
    # Fix: Restore it from a backup, or move it away. / Start the run as it was declared, or stop
    # it: the hosts know enough for both.
    "state_unreadable",
    # TODO
    # Fix: Pack it into shards, or stage its folders as several datasets. / Put data and
    # environments in .gitignore, and stage data as a dataset. / Put them in the image. / Split it.
    # / Use --limit, or an inventory for each cluster.
    "too_large",
    # TODO
    # Fix: Check that it is up and that SSH to it works.
    "unreachable",
    # TODO
    # Fix: Did you mean …_…? / If it is your own, give it another prefix.
    "variable_unknown",
]
