#!/usr/bin/python
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: supervised_run
short_description: Run a torchrun job across hosts, and resume it after crashes
version_added: 0.1.0
description:
  - Starts a supervisor that outlives the playbook, on the first host of the group C(orchestrator)
    or else on the controller. It reaches the hosts with the inventory's SSH settings, and
    relaunches the job when a rank fails, a host falls silent or the job stalls. A spare takes the
    rank of a host that is dead or faulty.
  - The inventory variable C(gpufleet_training) holds defaults for these options.
  - The script runs unmodified, and resumes by itself. O(checkpoint_dir) gives every host its newest
    whole save.
  - A run whose journal is lost is adopted from its hosts, or stopped there.
  - Starting a run that is running changes nothing, and one that has ended is not run again without
    O(restart).
  - Nothing is launched while one of O(hosts) has failed earlier in the playbook, is outside
    C(--limit), or failed its last M(gpufleet.ops.nccl_check) or M(gpufleet.ops.gpu_burn_check) from
    this controller.
  - It acts once for all the task's hosts, so a loop needs C(run_once), and the free strategy is
    refused.
author: The gpufleet.ops maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.ops.attributes
  - gpufleet.ops.kubernetes
options:
  name:
    description: The run's name, of up to 63 letters, digits, C(.), C(_) and C(-).
    type: str
    required: true
  state:
    description:
      - V(stopped) sends O(stop_signal) to the ranks, and allows them O(stop_timeout) seconds to
        save.
    type: str
    choices: [started, stopped]
    default: started
  hosts:
    description: The hosts, in the order of their node ranks. Needed to start a run.
    type: list
    elements: str
  spares:
    description: Hosts that may replace a dead or faulty one. By default the group C(gpu_spares).
    type: list
    elements: str
  inputs:
    description:
      - The paths that a spare must have, besides the run's staged datasets in their versions.
      - By default those named in O(command) and O(env) that all of O(hosts) have and that do not
        sound like output.
    type: list
    elements: str
  command:
    description:
      - What follows torchrun's own flags; a script, or C(-m) and a module, then its arguments.
        Needed to start a run.
    type: list
    elements: str
  nproc_per_node:
    description: The ranks on each host; a number, or V(gpu) for one on each GPU.
    type: str
    default: gpu
  env:
    description:
      - The ranks' environment. It is kept in a private file on the orchestrator until the run ends.
    type: dict
    default: {}
  chdir:
    description:
      - The ranks' working folder. By default the shipped O(code), or else the SSH user's home.
      - With O(code), a relative path lies within that.
    type: str
  code:
    description:
      - A folder on the controller that is shipped to every host and spare, less what C(.gitignore)
        names.
      - A relative path starts from the current folder, the inventory's or the playbook's.
      - An edit takes effect with the next O(restart). It may hold 50 MB in 20,000 files.
    type: str
  checkpoint_dir:
    description:
      - The folder on the hosts that the script saves to. A relative path lies within O(chdir).
      - Each save there is copied to a second host, and every host gets the newest whole one before
        a launch.
    type: str
  observe:
    description:
      - Count optimizer steps and collectives inside each rank, whatever it prints.
      - Where that finds no PyTorch optimizer, and with V(false), steps are read from the log.
    type: bool
    default: true
  torchrun:
    description: The name or path of torchrun on the hosts.
    type: str
    default: torchrun
  wrapper:
    description:
      - A command that runs torchrun in a container, which must share the host's network.
      - A word with C({env}) in it is repeated for the name of each variable that the ranks need.
      - C({chdir}) stands for the ranks' working folder.
    type: list
    elements: str
    default: []
  standby:
    description:
      - Keep the next attempt's torchrun and ranks waiting on each host, for a quicker relaunch.
        They have imported the libraries with which the script begins, and hold no GPU.
      - Your own code never runs early. The ranks wait only while the host has memory to spare.
      - It needs torchrun to be the plain script, without O(wrapper).
    type: bool
    default: true
  require_cuda:
    description:
      - Whether to refuse a launch if torchrun finds no CUDA. Unset, that is a warning; V(false)
        skips the test.
      - With O(nproc_per_node=gpu) it is always required.
    type: bool
  trainkit:
    description: Put this collection's C(trainkit) on the ranks' E(PYTHONPATH).
    type: bool
    default: true
  master_port:
    description:
      - The rendezvous port on the first host. By default a free one, chosen for each attempt.
    type: int
  done_file:
    description:
      - A file on any of the hosts that marks the run as finished. With it, an exit with 0 is not
        enough.
    type: str
  max_restarts:
    description: How often the run is relaunched before the supervisor gives up.
    type: int
    default: 40
  max_stuck_attempts:
    description:
      - Give up after so many attempts in a row that passed no earlier attempt's last step. V(0)
        turns this off.
      - Attempts do not count while the log names no step, or if its counter starts over.
    type: int
    default: 5
  stall_timeout:
    description:
      - Seconds without progress after which an attempt is ended. V(0) turns this off.
      - Progress is a step or a collective in any rank, or a new step in any log; if there are no
        steps, any output.
      - With O(progress_pattern) or O(heartbeat_file), only a step in the log or a touch of that
        file is progress.
      - Unset, an attempt is ended once no rank has made progress or visibly worked for 300 seconds,
        or for three times the longest pause that the run has survived. That doubles each time
        that the run stalls again at the same place.
      - Where the observer counts nothing or cannot inspect the ranks, a run that has shown steps is
        ended after 1800 seconds with neither progress nor output.
      - Whatever this is, a hang is reported as C(rank_hung) within about a minute.
    type: int
  startup_timeout:
    description:
      - Seconds from a launch in which no progress is expected, until the second step or first
        heartbeat.
    type: int
    default: 1800
  heartbeat_file:
    description: A file on the hosts that the ranks touch as they make progress.
    type: str
  progress_pattern:
    description:
      - A regular expression for a log line that shows progress. Its first group, if it has one, is
        the step.
      - By default the steps and progress bars of the common frameworks are read.
    type: str
  nan_pattern:
    description:
      - A regular expression for a log line that reports NaN, in place of C(NaN detected) and its
        kin.
    type: str
  node_wait:
    description: Seconds to wait for a host to return or a spare to become fit, before giving up.
    type: int
    default: 1800
  node_timeout:
    description:
      - Seconds of silence after which a host counts as lost, and that a killed rank may take to
        die.
    type: int
    default: 60
  stop_timeout:
    description: Seconds between the request to stop and SIGKILL.
    type: int
    default: 120
  stop_signal:
    description: What asks the ranks to save and end.
    type: str
    choices: [SIGTERM, SIGINT, SIGUSR1, SIGUSR2]
    default: SIGTERM
  webhook:
    description:
      - A URL that gets a JSON POST when the run restarts, waits, ends or has a finding. It is never
        logged.
    type: str
  metrics_dir:
    description:
      - A folder on the orchestrator, as an absolute path, in which the supervisor keeps
        C(gpufleet-run-NAME.prom) current for the textfile collector of node_exporter.
      - A folder that cannot be written gives a warning, and does not harm the run.
    type: str
  systemd:
    description: Enable a unit on the orchestrator that starts the supervisor again after a reboot.
    type: bool
    default: false
  placeholder:
    description: The pod that holds each host's GPUs in Kubernetes while the run lasts.
    type: dict
    default: {}
    suboptions:
      enabled:
        description:
          - V(false) writes nothing to Kubernetes, and does not look for pods that use the GPUs.
            Cordons still count, but a drain cannot be told from one.
        type: bool
        default: true
      namespace:
        description: Its namespace, which must allow hostPath volumes.
        type: str
        default: default
      image:
        description: Any image with C(sh) and C(sleep).
        type: str
        default: busybox:1.37
      image_pull_secrets:
        description: The names of the Secrets that allow pulling it.
        type: list
        elements: str
        default: []
      priority_class:
        description:
          - Its C(priorityClassName). A pod of higher priority can take the GPUs from under the run.
        type: str
      runtime_class:
        description: Its C(runtimeClassName).
        type: str
  ignore_preflight:
    description: Codes of preflight findings to pass over, such as V(gpus_busy).
    type: list
    elements: str
    default: []
  restart:
    description: Stop the run if it is running, and launch it as now declared. It does so each time.
    type: bool
    default: false
  restart_if_changed:
    description:
      - Run again a run that has ended, or replace a running one whose hosts, command, environment
        or code changed.
      - In an entry of C(gpufleet_runs), C(restart) means this, so that a playbook can be run again
        safely.
    type: bool
    default: false
  ignore_cordons:
    description:
      - Use a host or a spare although someone has cordoned its Node, as you may do to keep it for
        this run. It can be changed while the run trains.
      - A Node that is in quarantine, out for maintenance or being drained stays closed.
    type: bool
    default: false
  ignore_nccl_check:
    description: Launch although a host failed its last NCCL check, or is in quarantine for that.
    type: bool
    default: false
  ignore_burn_check:
    description: Launch although a host failed its last burn check, or is in quarantine for that.
    type: bool
    default: false
  wait:
    description: Return only when the run has ended, and fail if it ended with NaN or gave up.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Run a script of your own, and keep its saves safe
  gpufleet.ops.supervised_run:
    name: gpt
    hosts: "{{ groups['gpu_nodes'] }}"
    code: examples/training/huggingface
    command: [train.py, --output=/mnt/nvme/checkpoints/gpt]
    checkpoint_dir: /mnt/nvme/checkpoints/gpt
  run_once: true

- name: Train with trainkit on all the GPU nodes
  gpufleet.ops.supervised_run:
    name: cifar10
    hosts: "{{ groups['gpu_nodes'] }}"
    command:
      - -m
      - trainkit.examples.cifar10_torch
      - --data=/home/ubuntu/cifar-10-batches-py
      - --output=/mnt/nvme/checkpoints/cifar10
    done_file: /mnt/nvme/checkpoints/cifar10/DONE
  run_once: true

- name: Stop it
  gpufleet.ops.supervised_run:
    name: cifar10
    state: stopped
  run_once: true
"""

RETURN = r"""
name:
  description: The run's name.
  returned: success
  type: str
status:
  description:
    - V(running), V(done), V(nan), V(gave_up) or V(stopped). V(absent) if it was never launched.
    - When the run exists, the result also has C(reason), C(exit_code), C(supervised), C(last_step),
      C(loss), C(steps_per_second), C(restarts), C(ranks), C(checkpoint), C(hosts), C(faulty_hosts),
      C(gpus), C(elapsed), C(downtime), C(goodput), C(supervisor_log) and C(supervisor_command).
      M(gpufleet.ops.supervised_run_info) explains each.
  returned: success
  type: str
attempts:
  description: Each launch, as M(gpufleet.ops.supervised_run_info) returns it.
  returned: success
  type: list
  elements: dict
findings:
  description: What is wrong, as M(gpufleet.ops.supervised_run_info) returns it.
  returned: always
  type: list
  elements: dict
"""
