"""A small job whose every step depends on all that a checkpoint covers. Each rank is a node with a disk of its own."""

import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import traceback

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
    def __init__(self, folder, *, sharded=False, width=16, **options):
        rank = dist.get_rank() if dist.is_initialized() else 0
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(8, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1))
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(rank)
        self.forward = self.model
        if sharded:
            fully_shard(self.model)
        elif dist.is_initialized():
            self.forward = nn.parallel.DistributedDataParallel(self.model, find_unused_parameters=True)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [4, 12], 0.5)
        self.loader = Loader(Noisy(), 4, workers=0)
        state = {name: getattr(self, name) for name in ("model", "optimizer", "scheduler", "loader")}
        self.checkpoints = Checkpointer(state, folder, **{"every": 5, "max_overhead": 0, "stop_signal": None} | options)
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
        tensors = [each.to_local() if hasattr(each, "to_local") else each for each in self.model.state_dict().values()]
        return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in tensors)).hexdigest()


class Cluster:
    def __init__(self, root, memory, ranks):
        self._root, self._memory, self._ranks = root, memory, ranks

    def run(self, work):
        """Each rank's result of `work(folder)`, or the exception that it raised."""
        context = multiprocessing.get_context("fork")
        pipes = [context.Pipe() for _ in range(self._ranks)]
        ranks = [context.Process(target=self._rank, args=(rank, pipes[rank][1], work)) for rank in range(self._ranks)]
        for process in ranks:
            process.start()
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)  # after the fork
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

    def _rank(self, rank, pipe, work):
        port = pipe.recv()
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), LOCAL_WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")
        os.environ["GPUFLEET_MEMORY"] = str(self._memory / str(rank))
        dist.init_process_group("gloo", store=dist.TCPStore("127.0.0.1", port), rank=rank, world_size=self._ranks)
        try:
            pipe.send(work(self.disk(rank)))
        except BaseException as error:
            traceback.print_exc()
            pipe.send(error)
        pipe.recv()  # a peer may still need this rank's connections
