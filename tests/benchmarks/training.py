"""How fast a run comes back, whether it comes back right, and what a checkpoint costs it."""

import json
import random
import subprocess
import time
from collections.abc import Iterator
from statistics import median

from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.benchmarks.ordeal import FAULTS, HOSTS, Ordeal, OwnCode, processes_with
from tests.lab.paths import CHECKOUT
from tests.lab.processes import wait_until

_KILLS = 5
# What the manual advises. Otherwise the first optimizer imports it, after the relaunch.
_COMPILER = "import torch._dynamo"
_FRAMEWORKS = """
import lightning
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer
"""
# A standby rank that has done its imports waits on its socket.
_AWAIT_STANDBY = """
for _ in $(seq 120); do
    for file in $(grep -lsz ^GPUFLEET_STANDBY= /proc/[0-9]*/environ); do
        grep -qs unix_stream ${file%environ}wchan && exit
    done
    sleep 1
done
echo "no standby rank is waiting" >&2
exit 1
"""
# It resumes, as the supervisor pauses after attempts that get no further.
# gloo's keys must be new after a restart under one agent.
_STEPPER = """
import os, time, torch, torch.distributed as dist
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
store = dist.PrefixStore(str((store.add("starts", 1) - 1) // 2), store)
dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters())
if os.path.exists("optimizer.pt"):
    optimizer.load_state_dict(torch.load("optimizer.pt"))
def step():
    optimizer.zero_grad()
    model(torch.ones(8)).sum().backward()
    optimizer.step()
step()
with open("/mnt/nvme/first-steps", "a") as log:
    print(time.time(), file=log)
while True:
    step()
    torch.save(optimizer.state_dict(), "draft.pt")
    os.replace("draft.pt", "optimizer.pt")
    time.sleep(0.1)
"""


def measure_relaunch() -> Iterator[Ratio]:
    yield from _relaunch("PyTorch", _COMPILER + _STEPPER, _KILLS)


def measure_relaunch_with_late_import() -> Iterator[Ratio]:
    yield from _relaunch("PyTorch, compiler imported late", _STEPPER, _KILLS)


def measure_relaunch_of_frameworks() -> Iterator[Ratio]:
    yield from _relaunch("Transformers and Lightning", _FRAMEWORKS + _STEPPER, 3)


def _relaunch(imports: str, script: str, kills: int) -> Iterator[Ratio]:
    """Our kills come once the standby ranks wait, as in any run that has trained for a minute."""
    with fresh_lab("--nodes", "2", "--ssh-only") as lab:
        for host in HOSTS:
            lab("ssh", host, "cat > stepper.py", stdin=script)
        run = Ordeal(lab, lab.folder / "state", "relaunch")
        run.start(command=["stepper.py"], spares=[], stall_timeout=0)
        deaths, ours = _kill_repeatedly(lab, "GPUFLEET_RUN=relaunch", kills, _AWAIT_STANDBY)
        starts = [attempt["started"] for attempt in run.journal()["attempts"][1:]]
        run.stop()
        peer = (
            "torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=node1:29400 "
            "--rdzv-id=peer --max-restarts=99"
        )
        launch = f"PEER=1 OMP_NUM_THREADS=1 setsid {peer} stepper.py > peer.log 2>&1 < /dev/null &"
        lab("ssh", "node2", "rm /mnt/nvme/first-steps")
        for host in HOSTS:
            lab("ssh", host, launch)
        _, theirs = _kill_repeatedly(lab, "PEER=1", kills, "sleep 1")
    relaunches = [start - death for death, start in zip(deaths, starts, strict=True)]
    yield Ratio(
        f"seconds from a rank's death to the relaunch, {imports}",
        max(relaunches),
        f"the slowest of {kills}",
        at_most=2,
    )
    figures = f"ours {_spread(ours)}; torchrun {_spread(theirs)}"
    yield Ratio(
        f"kill to next step, times as long as torchrun, {imports}",
        median(ours) / median(theirs),
        figures,
        at_most=0.4,
    )


def measure_survival() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        lab("exec", "--", "ansible-playbook", "site.yml", "--tags", "stage")
        run = Ordeal(lab, lab.folder / "state", "hit")
        calm = Ordeal(lab, lab.folder / "state", "calm")
        yield _survival("trainkit", run, calm)


def measure_survival_of_own_code() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        run = OwnCode(lab, lab.folder / "state", "hit", "plain", "--save-every=100")
        calm = OwnCode(lab, lab.folder / "state", "calm", "plain", "--save-every=100")
        yield _survival("the plain script", run, calm)


def _survival(trainer: str, run: Ordeal, calm: Ordeal) -> Ratio:
    chance = random.Random(6)
    run.start()
    run.await_training()
    for _ in range(50):
        time.sleep(chance.random())
        run.suffer(chance.choice(FAULTS), chance.randrange(2))
    steps, weights = run.finish()
    calm.start(steps, wait=True)
    figures = f"{steps} steps in {run.attempt()['number']} attempts"
    return Ratio(
        f"bit-identical weights after 50 faults, {trainer}",
        weights == calm.weights(),
        figures,
        at_least=1,
    )


def measure_checkpoint() -> Iterator[Ratio]:
    command = [
        "env",
        "PYTHONPATH=trainkit/src",
        "bin/lab",
        "python",
        "tests/benchmarks/checkpoint_stall.py",
    ]
    # The allocator hands async_save small tensors' memory back warm, and it then costs no more
    # than a bare copy.
    for width, tensors in (("4096", "64 MiB"), ("2048", "16 MiB")):
        done = subprocess.run([*command, width], stdout=subprocess.PIPE, check=True, cwd=CHECKOUT)
        seconds = json.loads(done.stdout)
        figures = "; ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
        title = f"1 GiB in tensors of {tensors}, times async_save's stall"
        yield Ratio(title, seconds["ours"] / seconds["async_save"], figures, at_most=0.5)


def _kill_repeatedly(
    lab: Lab, mark: str, kills: int, before: str
) -> tuple[list[float], list[float]]:
    """When the rank on node2 was killed, and the seconds from each kill to the next step.

    `before` is run on each host ahead of each kill.
    """
    log = lab.folder / "state/nodes/node2/nvme/first-steps"

    def first_step(number: int) -> float:
        wait_until(lambda: log.exists() and log.read_text().count("\n") > number, "no step")
        return float(log.read_text().split()[number])

    deaths = []
    for number in range(kills):
        first_step(number)
        for host in HOSTS:
            lab("ssh", host, before)
        kill = f"p={processes_with(mark, 'LOCAL_RANK=0')}; date +%s.%N; kill -9 $p"
        deaths.append(float(lab("ssh", "node2", kill)))
    return deaths, [first_step(number + 1) - death for number, death in enumerate(deaths)]


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
