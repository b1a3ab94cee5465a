"""A small job whose every step depends on all that a checkpoint covers.

Each rank is a node with a disk of its own.
"""

import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import socket
import traceback
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from trainkit.checkpoint import Checkpointer
from trainkit.data import Loader


class Noisy:
    def __len__(self):
        return 60

    def __getitem__(self, index):
        return torch.full((8,), index / 60) + torch.rand(8) * random.random() * np.random.rand()


class Job:
    def __init__(self, folder, *, sharded=False, width=16, also=None, **options):
        rank = dist.get_rank() if dist.is_initialized() else 0
        torch.manual_seed(0)
        self.model = nn.Sequential(
            nn.Linear(8, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1)
        )
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(rank)
        self.forward = self.model
        if sharded:
            fully_shard(self.model)
        elif dist.is_initialized():
            self.forward = nn.parallel.DistributedDataParallel(
                self.model, find_unused_parameters=True
            )
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [4, 12], 0.5)
        self.loader = Loader(Noisy(), 4, workers=0)
        state = {
            name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "loader")
        }
        state.update(also or {})
        options = {"every": 5, "max_overhead": 0, "stop_signal": None} | options
        self.checkpoints = Checkpointer(state, folder, **options)
        self.step = 0

    def restore(self, step=None):
        self.step = self.checkpoints.restore(step)
        return self

    def train(self, until):
        for batch in itertools.islice(self.loader.forever(), until - self.step):
            self.step += 1
            self.optimizer.zero_grad()
            (self.forward(batch) * random.random() - np.random.rand()).square().mean().backward()
            self.optimizer.step()
            self.scheduler.step()
            self.checkpoints.step(self.step)
            self.checkpoints.wait()
        return self

    def weights(self):
        digest = hashlib.sha256()
        for tensor in self.model.state_dict().values():
            if hasattr(tensor, "to_local"):
                tensor = tensor.to_local()
            digest.update(tensor.detach().numpy().tobytes())
        return digest.hexdigest()


class Cluster:
    def __init__(self, root, memory, ranks):
        self._root = root
        self._memory = memory
        self._ranks = ranks

    def run(self, work, nodes=None):
        """Each rank's result of `work(folder)`, or the exception that it raised.

        `nodes` has the node of each rank.
        """
        nodes = nodes or list(range(self._ranks))
        context = multiprocessing.get_context("fork")
        pipes = [context.Pipe() for _ in nodes]
        ranks = []
        for rank, (_, pipe) in enumerate(pipes):
            ranks.append(context.Process(target=self._rank, args=(rank, nodes, pipe, work)))
        for process in ranks:
            process.start()
        # Only after the fork.
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        try:
            for pipe, _ in pipes:
                pipe.send(store.port)
            return [pipe.recv() if pipe.poll(60) else TimeoutError() for pipe, _ in pipes]
        finally:
            for process in ranks:
                process.kill()
                process.join()

    def disk(self, rank):
        return self._root / f"node{rank}"

    def replace_node(self, rank):
        shutil.rmtree(self.disk(rank))
        shutil.rmtree(self._memory / str(rank), ignore_errors=True)

    def _rank(self, rank, nodes, pipe, work):
        port = pipe.recv()
        node = nodes[rank]
        socket.gethostname = lambda: f"node{node}"
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
        os.environ["LOCAL_WORLD_SIZE"] = str(nodes.count(node))
        os.environ["GPUFLEET_MEMORY"] = str(self._memory / str(node))
        store = dist.TCPStore("127.0.0.1", port)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=len(nodes))
        try:
            pipe.send(work(self.disk(node)))
        except BaseException as error:
            traceback.print_exc()
            pipe.send(error)
        pipe.recv()  # a peer may still need this rank's connections


def shorten_timeout(seconds):
    """Of the default group, once the ranks are past their imports."""
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=seconds))


def files_in(folder):
    """Each checkpoint file's content, by its path."""
    return {path: path.read_bytes() for path in folder.glob("step-*/*")}


def steps_in(folder):
    return sorted({path.parent.name[5:].lstrip("0") for path in folder.glob("*/*.json")})


class Holder:
    def __init__(self, value):
        self.value = value

    def state_dict(self):
        return self.value

    def load_state_dict(self, value):
        self.value = value
