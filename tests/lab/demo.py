"""`make demo`, inside the lab: runs site.yml, kills a rank on the way, and checks that training came through."""

import re
import subprocess
import sys
import time

from tests.lab.paths import CHECKOUT

VICTIM = "node2"
KILL_AFTER_STEP = 75

_RANK_LOGS = "cat $(ls -tr .local/state/gpufleet/ranks/cifar10/*.log)"
_AWAIT_STEP = f"until grep -qs '^step {KILL_AFTER_STEP} ' .local/state/gpufleet/ranks/cifar10/*.log; do sleep .2; done"
_KILL_RANK = "kill -9 $(grep -lsz ^LOCAL_RANK=0 $(grep -lsz ^GPUFLEET_RUN=cifar10 /proc/[0-9]*/environ) | cut -d/ -f3)"

_LOOK_AROUND = """
The lab is still up. Look around:

  bin/lab exec -- kubectl get nodes -L gpu.model,gpu.mem,gpu.mig,gpu.pool
  bin/lab exec -- kubectl get queues,clustertrainingruntimes
  bin/lab exec -- ansible gpu_nodes -m nccl_check
  bin/lab exec -- ansible localhost -m supervised_run_info -a name=cifar10
  bin/lab exec -- ansible-playbook site.yml     # changes nothing now
  bin/lab ssh node1 ls /mnt/nvme/checkpoints/cifar10

Stop it, and delete its state, with: bin/lab down"""


def main() -> int:
    trained_before = subprocess.run(_on("node1", _RANK_LOGS + " </dev/null"), capture_output=True).stdout
    site = subprocess.Popen(["ansible-playbook", "site.yml"], cwd=CHECKOUT)
    if not trained_before:
        _kill_a_rank(site)
    if site.wait():
        return site.returncode
    log = subprocess.run(_on("node1", _RANK_LOGS), capture_output=True, text=True).stdout
    print("Rank 0's log:\n")
    print("\n".join(f"  {line}" for line in log.splitlines() if re.match("training|step|resumed|test", line)))
    if trained_before:
        print("\nThis lab had trained already. To see it all again: bin/lab down && make demo")
    elif problem := shortfall(log):
        print(f"demo: {problem}", file=sys.stderr)
        return 1
    print(_LOOK_AROUND)
    return 0


def shortfall(log: str) -> str | None:
    """What rank 0's log lacks to show a run that learned across a resume."""
    parts = re.split(r"(?m)^resumed from step \d+$", log)
    losses = [[float(loss) for loss in re.findall(r"(?m)^step \d+ loss (\S+)$", part)] for part in parts]
    if len(parts) < 2 or not losses[0] or not losses[-1]:
        return "the run did not train on both sides of a resume"
    before, after = losses[0], losses[-1]
    if not (after[0] < before[0] and after[-1] < before[-1]):
        return f"the loss did not fall across the resume: {before}, then {after}"
    return None


def _kill_a_rank(site: subprocess.Popen[bytes]) -> None:
    watcher = subprocess.Popen(_on("node1", _AWAIT_STEP), stdin=subprocess.DEVNULL)
    while watcher.poll() is None and site.poll() is None:
        time.sleep(0.1)
    if watcher.returncode is None:
        watcher.terminate()
    elif subprocess.run(_on(VICTIM, _KILL_RANK), stdin=subprocess.DEVNULL).returncode == 0:
        print(f"\n>>> demo: killed the rank on {VICTIM} after step {KILL_AFTER_STEP}\n", flush=True)


def _on(node: str, script: str) -> list[str]:
    return [str(CHECKOUT / "bin/lab"), "ssh", node, script]


if __name__ == "__main__":
    sys.exit(main())
