"""Train a small byte-level language model with Lightning.

    torchrun --nnodes=2 --node_rank=0 --master_addr=HOST train.py --output out

Checkpoints and CSV logs go to --output. Training resumes from last.ckpt if it is there.
"""

import argparse
import hashlib
import os
from pathlib import Path
from pydoc_data.topics import topics

import torch
from lightning import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SEED = 42
BATCH_SIZE = 64
CONTEXT = 8  # bytes that the model sees to predict the next one
EMBEDDING = 16
WIDTH = 128
VOCABULARY = 256


class NextByte(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(VOCABULARY, EMBEDDING),
            nn.Flatten(),
            nn.Linear(CONTEXT * EMBEDDING, WIDTH),
            nn.GELU(),
            nn.Linear(WIDTH, VOCABULARY),
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, targets = batch
        loss = nn.functional.cross_entropy(self.layers(inputs), targets)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-3)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small language model with Lightning.")
    parser.add_argument("--output", type=Path, default="out", help="folder to save to")
    parser.add_argument("--steps", type=int, default=1000, help="optimizer steps in all")
    parser.add_argument("--save-every", type=int, default=200, help="steps between saves")
    return parser.parse_args()


def load_windows() -> TensorDataset:
    text = torch.tensor(list("\n".join(topics.values()).encode()))
    windows = text.unfold(0, CONTEXT + 1, 1)
    # Shuffled once, as Lightning does not bring back the order of a shuffling loader at a resume.
    windows = windows[torch.randperm(len(windows))]
    return TensorDataset(windows[:, :-1], windows[:, -1])


def hash_weights(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def main() -> None:
    args = parse_arguments()
    seed_everything(SEED)
    model = NextByte()
    windows = load_windows()
    world_size, rank = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    sampler = DistributedSampler(windows, world_size, rank, shuffle=False)
    loader = DataLoader(windows, batch_size=BATCH_SIZE, sampler=sampler)

    checkpoints = ModelCheckpoint(args.output, every_n_train_steps=args.save_every, save_last=True)
    trainer = Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        # Without find_unused_parameters, DDP regroups the gradients after a process's first step.
        # With three ranks or more, the first step after a resume would then round differently.
        strategy="ddp_find_unused_parameters_true",
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        max_steps=args.steps,
        # Lightning does not save its place within an epoch, so each save ends an epoch.
        limit_train_batches=args.save_every,
        callbacks=[checkpoints],
        logger=CSVLogger(args.output),
        log_every_n_steps=10,
    )
    last = args.output / "last.ckpt"
    trainer.fit(model, loader, ckpt_path=last if last.exists() else None)

    if trainer.is_global_zero:
        print(f"final weights {hash_weights(model)}", flush=True)


if __name__ == "__main__":
    main()
