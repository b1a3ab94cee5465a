"""How soon an unmodified script's save is safe, and what it costs to watch its ranks."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.benchmarks.ordeal import HOSTS, OwnCode
from tests.lab.paths import CHECKOUT, PARTS
from tests.lab.processes import wait_until

_ROUNDS = 5
_OBSERVER = CHECKOUT / "plugins/module_utils/_supervisor/observer"
_STEP_SECONDS = 0.05
_OBSERVER_ROUNDS = 3
_STEPS = 1024  # enough for a few samples of the flight recorder

# Rank 0 saves whenever /tmp/save names a size, and notes when it had finished.
# It then trains on, or with `pause` takes no further step.
_SAVER = """
import os, random, sys, time, torch
folder, weight = sys.argv[1], torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
os.makedirs(folder, exist_ok=True)
while True:
    time.sleep(0.05)
    optimizer.step()
    if os.environ["RANK"] == "0" and os.path.exists("/tmp/save"):
        mebibytes, label, then = open("/tmp/save").read().split()
        os.unlink("/tmp/save")
        block = random.randbytes(1 << 20)
        with open(f"{folder}/model.pt", "wb") as file:
            for number in range(int(mebibytes)):
                file.write(f"{label} {number:9}".encode() + block[11:])
        with open("/mnt/nvme/saved", "a") as log:
            print(time.time(), file=log)
        if then == "pause":
            time.sleep(600)
"""
# Steps that do nothing, so that all of the difference is the observer's.
# Its thread's time counts too, and so do its samples of a full flight recorder.
_STEPPER = """
import sys, time, torch, torch.distributed as dist
steps = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
for _ in range(2000):
    dist.all_reduce(torch.ones(1))
optimizer.step()
began = time.process_time()
for _ in range(steps):
    dist.all_reduce(torch.ones(1))
    optimizer.step()
    time.sleep(0.05)
print((time.process_time() - began) / steps)
"""
_SEND = """
import socket, sys
with socket.create_connection(("node2", 20999)) as peer, open(sys.argv[1], "rb") as file:
    peer.sendfile(file)
    peer.shutdown(socket.SHUT_WR)
    peer.recv(1)
"""
_RECEIVE = """
import os, socket
with socket.create_server(("", 20999)) as server:
    while True:
        with server.accept()[0] as peer, open("/mnt/nvme/raw", "wb") as file:
            buffer = memoryview(bytearray(4 << 20))
            while length := peer.recv_into(buffer):
                file.write(buffer[:length])
            file.flush()
            os.fsync(file.fileno())
"""


def measure_safe_copy() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "2", "--ssh-only") as lab:
        run = _start_saver(lab, spares=[])
        key = (lab.folder / "state/ssh/id_ed25519").read_text()
        lab("ssh", "node1", "umask 77; cat > key; cat > send.py <<'E'\n" + _SEND + "E", stdin=key)
        lab(
            "ssh",
            "node2",
            "cat > receive.py; setsid python3 receive.py > /dev/null 2>&1 < /dev/null &",
            stdin=_RECEIVE,
        )
        model = "/mnt/nvme/checkpoints/saver/model.pt"
        login = "-i key -o StrictHostKeyChecking=no"
        copy = "/mnt/nvme/copy"
        scp = f"scp -q {login} {model} node2:{copy} && ssh {login} node2 sync {copy}"
        ours = []
        by_scp = []
        by_tcp = []
        for number in range(_ROUNDS):
            saved_at = _save(lab, number, f"1024 {number} train")
            while _newest_safe(run) < saved_at - 1:
                time.sleep(0.02)
            ours.append(time.time() - saved_at)
            by_scp.append(_seconds_on_node1(lab, scp))
            by_tcp.append(_seconds_on_node1(lab, f"python3 send.py {model}"))
            lab("ssh", "node2", "rm /mnt/nvme/copy /mnt/nvme/raw; sync /mnt/nvme")
    figures = f"ours {_spread(ours)}; scp {_spread(by_scp)}; plain TCP {_spread(by_tcp)}"
    yield Ratio(
        "1 GiB safe on a second host, times scp",
        median(ours) / median(by_scp),
        figures,
        at_most=1.5,
    )


def measure_power_off() -> Iterator[Ratio]:
    """The worst case: no step follows the save, and no earlier save shows what a whole one is."""
    with fresh_lab("--nodes", "3", "--ssh-only") as lab:
        run = _start_saver(lab, spares=["node3"])
        saved_at = _save(lab, 0, "8 X pause")
        written = lab("ssh", "node1", "sha256sum /mnt/nvme/checkpoints/saver/model.pt")
        while _newest_safe(run) < saved_at - 1 and time.time() < saved_at + 4.5:
            time.sleep(0.02)
        figures = f"safe after {time.time() - saved_at:.1f} s"
        time.sleep(max(saved_at + 4.5 - time.time(), 0))  # the command itself takes a moment
        lab("fault", "node1", "off")
        run.until(lambda: "node3" in run.attempt()["logs"], "no spare stands in")
        restored = lab("ssh", "node3", "sha256sum /mnt/nvme/checkpoints/saver/model.pt || true")
    yield Ratio(
        "a save 5 s before its host's power-off is on the spare",
        restored == written,
        figures,
        at_least=1,
    )


def measure_observer() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        rank = {**os.environ, "RANK": "0", "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}
        observed = {**rank, "PYTHONPATH": str(_OBSERVER), "GPUFLEET_COUNTERS": f"{folder}/rank-"}
        costs = []
        for _ in range(_OBSERVER_ROUNDS):
            with ThreadPoolExecutor() as pool:  # side by side, as both mostly sleep
                watched, alone = pool.map(_cpu_seconds_a_step, [observed, rank])
            costs.append(watched - alone)
        with open(f"{folder}/rank-0", "rb") as counters:
            steps = int.from_bytes(counters.read(8), "little")
        assert os.path.exists(f"{folder}/rank-0.arrivals"), "the recorder was not sampled"
    assert steps == (_STEPS + 1) * _OBSERVER_ROUNDS, "the ranks were not observed"
    spread = f"{min(costs) * 1e6:.0f} to {max(costs) * 1e6:.0f}"
    figures = f"{median(costs) * 1e6:.0f} µs a step ({spread})"
    yield Ratio(
        "observer, percent of a 50 ms step",
        100 * max(median(costs), 0) / _STEP_SECONDS,
        figures,
        at_most=1,
    )


def _start_saver(lab: Lab, spares: list[str]) -> OwnCode:
    code = lab.folder / "code"
    code.mkdir()
    (code / "saver.py").write_text(_SAVER)
    run = OwnCode(lab, lab.folder / "state", "saver", "plain")
    command = ["saver.py", "/mnt/nvme/checkpoints/saver"]
    run.start(code=str(code), command=command, hosts=HOSTS, spares=spares, stall_timeout=0)
    run.until(lambda: (run.attempt()["last_step"] or 0) > 100, "the saver makes no step")
    return run


def _save(lab: Lab, number: int, order: str) -> float:
    """When the script had finished it."""
    log = lab.folder / "state/nodes/node1/nvme/saved"
    lab("ssh", "node1", f"echo {order} > /tmp/order; mv /tmp/order /tmp/save")
    wait_until(
        lambda: log.exists() and log.read_text().count("\n") > number, "the script does not save"
    )
    return float(log.read_text().split()[number])


def _newest_safe(run: OwnCode) -> float:
    saves = run.journal()["checkpoints"]["saves"]
    return float(max((save["saved_at"] for save in saves if save["safe"]), default=0))


def _seconds_on_node1(lab: Lab, command: str) -> float:
    began, ended = lab("ssh", "node1", f"date +%s.%N && {command} && date +%s.%N").split()
    return float(ended) - float(began)


def _cpu_seconds_a_step(variables: dict[str, str]) -> float:
    command = [str(PARTS / "bin/python3"), "-c", _STEPPER, str(_STEPS)]
    return float(subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def _spread(seconds: list[float]) -> str:
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
