"""`make demo`, inside the lab.

It runs site.yml and then a stock Trainer, and kills a rank of each on the way.
"""

import re
import subprocess
import sys
import time

from tests.lab.paths import CHECKOUT

VICTIM = "node2"
KILL_AFTER_STEP = 75

_LOG_FILES = ".local/state/gpufleet/ranks/cifar10/*.log"
_RANK_LOGS = f"cat $(ls -tr {_LOG_FILES})"
_OWN_CODE = ["site.yml", "--tags", "train", "--extra-vars", "@inventories/lab/own_code.yml"]
_FIRST_SAVE = "/mnt/nvme/checkpoints/gpt/checkpoint-100/trainer_state.json"
_AWAIT_SAVE = f"until [ -e {_FIRST_SAVE} ]; do sleep .2; done; sleep .3"
_AWAIT_STEP = f"until grep -qs '^step {KILL_AFTER_STEP} ' {_LOG_FILES}; do sleep .2; done"
_KILL_RANK = (
    "kill -9 $(grep -lsz ^LOCAL_RANK=0 "
    "$(grep -lsz ^GPUFLEET_RUN={run} /proc/[0-9]*/environ) | cut -d/ -f3)"
)

_LOOK_AROUND = """
The lab is still up. Look around:

  bin/lab exec -- kubectl get nodes -L gpu.model,gpu.mem,gpu.mig,gpu.pool
  bin/lab exec -- kubectl get queues,clustertrainingruntimes
  bin/lab exec -- ansible gpu_nodes -m nccl_check
  bin/lab exec -- ansible-playbook gpufleet.ops.status
  bin/lab exec -- ansible localhost -m supervised_run_info -a 'name=gpt log_lines=10'
  bin/lab exec -- ansible-playbook site.yml     # changes nothing now
  bin/lab ssh node1 ls /mnt/nvme/checkpoints/cifar10

Stop it, and delete its state, with: bin/lab down"""


def main() -> int:
    read_logs = _on("node1", _RANK_LOGS + " </dev/null")
    trained_before = subprocess.run(read_logs, capture_output=True).stdout
    site = subprocess.Popen(["ansible-playbook", "site.yml"], cwd=CHECKOUT)
    if not trained_before:
        _kill_a_rank(site, "cifar10", _AWAIT_STEP, f"after step {KILL_AFTER_STEP}")
    if site.wait():
        return site.returncode
    log = subprocess.run(_on("node1", _RANK_LOGS), capture_output=True, text=True).stdout
    print("Rank 0's log:\n")
    milestones = [line for line in log.splitlines() if re.match("training|step|resumed|test", line)]
    print("\n".join(f"  {line}" for line in milestones))
    if trained_before:
        print("\nThis lab had trained already. To see it all again: bin/lab down && make demo")
    elif problem := shortfall(log):
        print(f"demo: {problem}", file=sys.stderr)
        return 1
    if status := _train_own_code(is_first_time=not trained_before):
        return status
    print(_LOOK_AROUND)
    return 0


def _train_own_code(*, is_first_time: bool) -> int:
    trainer = "a Hugging Face Trainer that imports nothing of ours, and saves on rank 0's disk"
    print(f"\n>>> demo: now {trainer}\n", flush=True)
    site = subprocess.Popen(["ansible-playbook", *_OWN_CODE], cwd=CHECKOUT)
    if is_first_time:
        _kill_a_rank(site, "gpt", _AWAIT_SAVE, "after the first save")
    if site.wait():
        return site.returncode
    return subprocess.run(["ansible-playbook", "gpufleet.ops.status"], cwd=CHECKOUT).returncode


def shortfall(log: str) -> str | None:
    """What rank 0's log lacks to show a run that learned across a resume."""
    parts = re.split(r"(?m)^resumed from step \d+$", log)
    before = _losses(parts[0])
    after = _losses(parts[-1])
    if len(parts) < 2 or not before or not after:
        return "the run did not train on both sides of a resume"
    if not (after[0] < before[0] and after[-1] < before[-1]):
        return f"the loss did not fall across the resume: {before}, then {after}"
    return None


def _losses(log: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"(?m)^step \d+ loss (\S+)$", log)]


def _kill_a_rank(site: subprocess.Popen[bytes], run: str, await_moment: str, moment: str) -> None:
    watcher = subprocess.Popen(_on("node1", await_moment), stdin=subprocess.DEVNULL)
    while watcher.poll() is None and site.poll() is None:
        time.sleep(0.1)
    if watcher.returncode is None:
        watcher.terminate()
        return
    kill = subprocess.run(_on(VICTIM, _KILL_RANK.format(run=run)), stdin=subprocess.DEVNULL)
    if kill.returncode == 0:
        print(f"\n>>> demo: killed the rank on {VICTIM} {moment}\n", flush=True)


def _on(node: str, script: str) -> list[str]:
    return [str(CHECKOUT / "bin/lab"), "ssh", node, script]


if __name__ == "__main__":
    sys.exit(main())
