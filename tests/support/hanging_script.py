"""A DDP training script that prints nothing, and in which one rank hangs or pauses when told to.

    torchrun ... hanging_script.py --kind gil_regex --rank 1 --at-step 20

A kind of HANGS never ends. One of PAUSES is healthy work for `--seconds`, while the others wait.
With `--orders FOLDER`, rank N instead does what the file FOLDER/N names, once, when it appears.
A relaunch trains through, unless `--every-attempt` is given.
"""

import argparse
import ctypes
import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

CLONE_NEWNS = 0x20000
MS_PRIVATE_RECURSIVE = 0x40000 | 0x4000
libc = ctypes.CDLL(None, use_errno=True)


def mount_dead():
    """A FUSE mount that nobody answers, in a mount namespace of this thread's own. Needs root."""
    folder = os.path.join(tempfile.gettempdir(), "dead-mount")
    os.makedirs(folder, exist_ok=True)
    assert libc.unshare(CLONE_NEWNS) == 0, os.strerror(ctypes.get_errno())
    assert libc.mount(None, b"/", None, MS_PRIVATE_RECURSIVE, None) == 0
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    assert libc.mount(b"dead", folder.encode(), b"fuse", 0, options.encode()) == 0
    return folder


def sleep():
    while True:
        time.sleep(1)


def spin():
    while True:
        pass


def deadlock():
    lock = threading.Lock()
    with lock:
        lock.acquire()


def gil_sleep():
    ctypes.PyDLL(None).sleep(10**6)
    sys.exit("A signal cut the sleep short.")


def gil_regex():
    re.match(r"(a+)+$", "a" * 80 + "b")


def dead_mount():
    Path(mount_dead(), "shard-7.bin").read_bytes()


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def other_collective():
    dist.barrier(group=side_group)


def recv():
    dist.recv(torch.ones(3), src=(dist.get_rank() + 1) % dist.get_world_size())


class StuckSamples(Dataset):
    def __init__(self, hang):
        self.hang = hang

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 2:
            self.hang()
        return index


def loader():
    list(DataLoader(StuckSamples(sleep), num_workers=2))


def loader_gil():
    list(DataLoader(StuckSamples(gil_sleep), num_workers=2))


def loader_dead_mount():
    list(DataLoader(StuckSamples(dead_mount), num_workers=2))


def backward():
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(lambda _gradient: sleep())
    weight.sum().backward()


def evaluate(until):
    matrix = torch.ones(256, 256)
    while time.monotonic() < until:
        (matrix @ matrix).sum().item()


def save(until):
    """To a slow disk, so it takes little CPU."""
    with tempfile.TemporaryFile() as file:
        while time.monotonic() < until:
            file.seek(0)
            torch.save(torch.ones(1 << 18), file)
            time.sleep(0.25)


def compile_in_subprocess(until):
    work = f"import time\nwhile time.monotonic() < {until}: sum(range(10**5))"
    subprocess.run([sys.executable, "-c", work], check=True)


HANGS = {
    hang.__name__: hang
    for hang in (
        *(sleep, spin, deadlock, backward, gil_sleep, gil_regex, dead_mount, stopped),
        *(loader, loader_gil, loader_dead_mount, other_collective, recv),
    )
}
PAUSES = {"evaluate": evaluate, "save": save, "compile": compile_in_subprocess}


def kind_at(step, options):
    if options.orders:
        order = Path(options.orders, str(dist.get_rank()))
        if not order.exists():
            return None
        kind = order.read_text().strip()
        if kind:  # else it is still being written
            order.unlink()
        return kind
    is_armed = options.every_attempt or os.environ.get("GPUFLEET_ATTEMPT", "1") == "1"
    is_due = step == options.at_step or (options.every and step and step % options.every == 0)
    if is_armed and is_due and dist.get_rank() == options.rank:
        return options.kind
    return None


def train(options):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for step in itertools.islice(itertools.count(), options.steps):
        kind = kind_at(step, options)
        if kind in HANGS:
            HANGS[kind]()
        elif kind:
            PAUSES[kind](time.monotonic() + options.seconds)
        optimizer.zero_grad()
        model(torch.ones(4, 8)).square().mean().backward()
        optimizer.step()
        time.sleep(options.step_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kind", choices=[*HANGS, *PAUSES])
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--at-step", type=int, default=20)
    parser.add_argument("--every", type=int, help="steps between pauses")
    parser.add_argument("--every-attempt", action="store_true")
    parser.add_argument("--orders")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--step-seconds", type=float, default=0.05)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    side_group = dist.new_group()
    train(arguments)
    dist.destroy_process_group()
