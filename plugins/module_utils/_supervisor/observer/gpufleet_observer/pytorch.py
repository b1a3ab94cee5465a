"""All that the observer knows of PyTorch. It never imports it, and does without what is missing."""

from __future__ import annotations

import json
import sys
import traceback
from collections.abc import Callable
from typing import Any

TorchObject = Any  # one of PyTorch's modules or optimizers, whose types we cannot import
StepHook = Callable[[TorchObject, object, object], None]  # the optimizer, and its step's arguments

_AHEAD_OF_EVERY_DEVICE = -7919  # two loaders of one priority would make PyTorch's sort fail
# The flight recorders, for gloo and for NCCL. The names are private, and differ by version.
_RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
# In PyTorch, DeepSpeed, TorchRec and Megatron, these step only to make the optimizer's state.
_MAKERS_OF_STATE = (
    "_init_optim_state",
    "initialize_optimizer_states",
    "init_state",
    "load_state_dict",
)


def has_optimizers() -> bool:
    """Whether the script's import of PyTorch has come far enough for `hook_optimizers`."""
    optimizers = sys.modules.get("torch.optim.optimizer")
    return hasattr(optimizers, "register_optimizer_step_post_hook")


def hook_optimizers(before_step: StepHook, after_step: StepHook) -> None:
    optimizers = sys.modules["torch.optim.optimizer"]
    optimizers.register_optimizer_step_post_hook(after_step)
    optimizers.register_optimizer_step_pre_hook(before_step)


def hook_loading(on_load: Callable[[], None]) -> None:
    """Calls `on_load` for each tensor that torch.load reads, and leaves the loading to PyTorch."""
    register = sys.modules["torch.serialization"].register_package
    register(_AHEAD_OF_EVERY_DEVICE, lambda _storage: None, lambda _storage, _device: on_load())


def has_other_loaders() -> bool:
    """Whether weights may have been read without torch.load."""
    return "safetensors" in sys.modules


def is_compiling(torch: TorchObject) -> bool:
    """Whether torch.compile is tracing the caller. It traces this too, so this stays simple."""
    if hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling"):
        return bool(torch.compiler.is_compiling())
    dynamo = sys.modules.get("torch._dynamo")  # before PyTorch 2.3
    return dynamo is not None and hasattr(dynamo, "is_compiling") and bool(dynamo.is_compiling())


def is_making_state() -> bool:
    """Whether this step is a dummy, as before a distributed checkpoint is loaded."""
    for frame, _line in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name in _MAKERS_OF_STATE:
            return True
    return False


def has_state(optimizer: TorchObject) -> bool:
    """SGD without momentum has none, though some versions keep an empty slot for it."""
    return any(value is not None for value in _first_state(optimizer).values())


def steps_in_state(optimizer: TorchObject) -> int | None:
    """The optimizer's own count, which a checkpoint carries. Adam has one, and SGD has none."""
    step = optimizer.param_groups[0].get("step")  # where Apex and DeepSpeed keep it
    if step is None:
        step = _first_state(optimizer).get("step")
    if step is None:
        return None
    if getattr(step, "is_cuda", False) and sys.modules["torch.cuda"].is_current_stream_capturing():
        return None  # reading it would spoil the CUDA graph
    return int(step)


def _first_state(optimizer: TorchObject) -> dict[str, TorchObject]:
    """That of the first parameter that has one."""
    return next(filter(None, optimizer.state.values()), {})


def collectives() -> int:
    """How many this rank has begun, in all its process groups."""
    distributed = sys.modules.get("torch._C._distributed_c10d")
    total = 0
    for name in _RECORDERS:
        dump = getattr(distributed, name, None)
        if dump is None:
            continue
        groups = json.loads(dump(False)).get("pg_status") or {}
        for group in groups.values():
            total += max(int(group["last_enqueued_collective"]), 0)
    return total
