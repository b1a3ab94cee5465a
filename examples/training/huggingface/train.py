"""Fine-tune a causal language model on a text with the Hugging Face Trainer.

    torchrun --nnodes=2 --node_rank=0 --master_addr=HOST train.py --output out

The Trainer saves checkpoint-STEP folders in --output, and resumes from the last one there.
"""

import argparse
import hashlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Optional

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedModel,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

SEED = 42
BATCH_SIZE = 4
CONTEXT = 32  # tokens in one example


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tune a causal language model on a text.")
    parser.add_argument("--output", type=Path, default="out", help="folder to save to")
    parser.add_argument("--steps", type=int, default=300, help="optimizer steps in all")
    parser.add_argument("--save-every", type=int, default=100, help="steps between saves")
    parser.add_argument(
        "--model",
        default="distilbert/distilgpt2",
        help="a model's name or folder, or 'tiny' for a new GPT-2 that needs no download",
    )
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default Python's help topics")
    return parser.parse_args()


def read_text(path: Optional[Path]) -> str:
    if path is None:
        return "\n".join(topics.values())
    return path.read_text(encoding="utf-8")


def build_tiny_model() -> PreTrainedModel:
    """A GPT-2 whose tokens are bytes."""
    config = GPT2Config(
        vocab_size=256,
        n_positions=CONTEXT,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    return GPT2LMHeadModel(config)


def split_into_examples(tokens: list[int]) -> list[dict[str, list[int]]]:
    examples = []
    for start in range(0, len(tokens) - CONTEXT + 1, CONTEXT):
        block = tokens[start : start + CONTEXT]
        examples.append({"input_ids": block, "labels": block})
    return examples


def hash_weights(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    text = read_text(args.text)

    set_seed(SEED)
    if args.model == "tiny":
        model = build_tiny_model()
        tokens = list(text.encode())
        learning_rate = 3e-3
    else:
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
        tokens = AutoTokenizer.from_pretrained(args.model).encode(text, verbose=False)
        learning_rate = 5e-5

    training_arguments = TrainingArguments(
        output_dir=str(args.output),
        max_steps=args.steps,
        save_steps=args.save_every,
        save_total_limit=2,
        logging_steps=10,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=learning_rate,
        seed=SEED,
        use_cpu=not torch.cuda.is_available(),  # gloo on CPUs, NCCL on GPUs
    )
    trainer = Trainer(model, training_arguments, train_dataset=split_into_examples(tokens))
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output))

    if trainer.is_world_process_zero():
        print(f"final weights {hash_weights(model)}", flush=True)
    trainer.accelerator.wait_for_everyone()


if __name__ == "__main__":
    main()
    # Only after the DDP model is gone. If that is the last to hold a gloo group, it may deadlock.
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
