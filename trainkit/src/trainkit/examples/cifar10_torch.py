"""Trains a small CNN on CIFAR-10 with DDP, and resumes from its last checkpoint.

torchrun --nproc_per_node=gpu -m trainkit.examples.cifar10_torch --data FOLDER --output FOLDER
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import torch
import torch._dynamo  # the optimizer needs it; up here, a standby rank imports it ahead of time
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

from trainkit import cifar10
from trainkit.checkpoint import Checkpointer
from trainkit.data import Loader


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder cifar-10-batches-py")
    parser.add_argument(
        "--output", type=Path, required=True, help="for the checkpoints, model.pt and DONE"
    )
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--learning-rate", type=float, default=0.002)
    parser.add_argument("--checkpoint-every", type=int, default=100)
    parser.add_argument("--s3", help="s3://bucket/prefix, for checkpoints that outlive the nodes")
    parser.add_argument("--s3-every", type=int, default=500)
    parser.add_argument("--resume-from", type=int, metavar="STEP", help="by default the newest")
    parser.add_argument("--log-every", type=int, default=20)
    return parser.parse_args()


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, stride=2, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        nn.GroupNorm(4, 32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(32 * 4 * 4, 10),
    )


def join_ranks() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def load_tensors(folder: Path, *, train: bool) -> tuple[torch.Tensor, torch.Tensor]:
    images, labels = cifar10.load(folder, train=train)
    return torch.from_numpy(images), torch.from_numpy(labels)


def scaled(images: torch.Tensor, device: torch.device) -> torch.Tensor:
    return images.to(device, non_blocking=True).float() / 127.5 - 1


def say(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def main() -> None:
    arguments = parse_arguments()
    device = join_ranks()
    dataset = TensorDataset(*load_tensors(arguments.data, train=True))
    loader = Loader(dataset, arguments.batch_size)
    torch.manual_seed(0)
    model = small_cnn().to(device)
    torch.manual_seed(1 + dist.get_rank())  # each rank its own dropout
    optimizer = torch.optim.Adam(model.parameters(), lr=arguments.learning_rate)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.999)
    checkpoints = Checkpointer(
        {"model": model, "optimizer": optimizer, "scheduler": scheduler, "loader": loader},
        arguments.output,
        every=arguments.checkpoint_every,
        s3=arguments.s3,
        s3_every=arguments.s3_every,
    )
    resumed = checkpoints.restore(arguments.resume_from)
    if resumed:
        say(f"resumed from step {resumed}")
    else:
        say(f"training on {dist.get_world_size()} ranks ({device.type})")

    # Without find_unused_parameters, DDP regroups the gradients after its first step. On more
    # than two ranks, a resumed run would then round its sums differently.
    keep_grouping = dist.get_world_size() > 2
    parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=keep_grouping)
    losses = []
    for step, (images, labels) in zip(range(resumed + 1, arguments.steps + 1), loader.forever()):
        loss = nn.functional.cross_entropy(parallel(scaled(images, device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        if not loss.isfinite():
            raise SystemExit(f"NaN detected at step {step}")
        checkpoints.step(step)
        losses.append(loss.item())
        if step % arguments.log_every == 0:
            say(f"step {step} loss {sum(losses) / len(losses):.4f}")
            losses.clear()
    checkpoints.close()

    if dist.get_rank() == 0:
        finish(model.eval(), arguments, device)


def finish(model: nn.Module, arguments: argparse.Namespace, device: torch.device) -> None:
    images, labels = load_tensors(arguments.data, train=False)
    guesses = []
    with torch.no_grad():
        for batch in images.split(500):
            guesses.append(model(scaled(batch, device)).argmax(1).cpu())
    accuracy = (torch.cat(guesses) == labels).float().mean()
    say(f"test accuracy {accuracy:.3f}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), arguments.output / "model.pt")
    os.sync()  # DONE must not reach the disk before the model does
    (arguments.output / "DONE").touch()


if __name__ == "__main__":
    main()
    # Only after the DDP model is gone. If that is the last to hold a gloo group, it may deadlock.
    dist.destroy_process_group()
