"""Train a small byte-level language model with plain PyTorch DDP.

    torchrun --nnodes=2 --node_rank=0 --master_addr=HOST train.py --output out

Rank 0 saves model.pt and optimizer.pt in --output. Every rank resumes from them if they are there.
"""

import argparse
import hashlib
import os
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch._dynamo  # the optimizer needs it; up here, a standby rank imports it ahead of time
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

SEED = 1337
BATCH_SIZE = 64
CONTEXT = 8  # bytes that the model sees to predict the next one
EMBEDDING = 16
VOCABULARY = 256


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small language model with plain DDP.")
    parser.add_argument("--output", type=Path, default="out", help="folder to save to")
    parser.add_argument("--steps", type=int, default=2000, help="optimizer steps in all")
    parser.add_argument("--save-every", type=int, default=500, help="steps between saves")
    parser.add_argument("--log-every", type=int, default=20, help="steps between printed lines")
    parser.add_argument("--width", type=int, default=128, help="size of the hidden layers")
    return parser.parse_args()


def join_process_group() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def build_model(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Embedding(VOCABULARY, EMBEDDING),
        nn.Flatten(),
        nn.Linear(CONTEXT * EMBEDDING, width),
        nn.GELU(),
        nn.Linear(width, width),
        nn.GELU(),
        nn.Linear(width, VOCABULARY),
    )


def get_batch(text: torch.Tensor, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The same step and rank always give the same batch, so a resumed run sees the same data."""
    generator = torch.Generator()
    generator.manual_seed(SEED + step * dist.get_world_size() + dist.get_rank())
    starts = torch.randint(len(text) - CONTEXT, (BATCH_SIZE, 1), generator=generator)
    windows = text[starts + torch.arange(CONTEXT + 1)]
    return windows[:, :-1], windows[:, -1]


def save(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    torch.save({"model": model.state_dict(), "step": step}, folder / "model.pt")
    torch.save(optimizer.state_dict(), folder / "optimizer.pt")


def resume(folder: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Load the save, if there is one, and return the number of steps that are done."""
    if not (folder / "model.pt").exists():
        return 0
    checkpoint = torch.load(folder / "model.pt", map_location="cpu")
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(torch.load(folder / "optimizer.pt", map_location="cpu"))
    return checkpoint["step"]


def hash_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def main() -> None:
    args = parse_arguments()
    device = join_process_group()
    is_master = dist.get_rank() == 0
    args.output.mkdir(parents=True, exist_ok=True)
    text = torch.tensor(list("\n".join(topics.values()).encode()), device=device)

    torch.manual_seed(SEED)
    model = build_model(args.width).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    steps_done = resume(args.output, model, optimizer)
    # Without find_unused_parameters, DDP regroups the gradients after a process's first step.
    # With three ranks or more, the first step after a resume would then round differently.
    ddp_model = DistributedDataParallel(model, find_unused_parameters=True)

    for step in range(steps_done + 1, args.steps + 1):
        inputs, targets = get_batch(text, step)
        loss = nn.functional.cross_entropy(ddp_model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        if is_master:
            line = f"iter {step}: loss {loss.item():.3f}"
            with open(args.output / "train.log", "a") as log:
                print(line, file=log)
            if step % args.log_every == 0:
                print(line, flush=True)
            if step % args.save_every == 0 or step == args.steps:
                save(args.output, model, optimizer, step)

    if is_master:
        print(f"final weights {hash_weights(model)}", flush=True)
    dist.barrier()


if __name__ == "__main__":
    main()
    # Only after the DDP model is gone. If that is the last to hold a gloo group, it may deadlock.
    dist.destroy_process_group()
