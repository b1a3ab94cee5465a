"""All that the observer knows of PyTorch. It never imports it, and does without what is missing."""

from __future__ import annotations

import json
import sys
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # a rank has only this package
    from ...hangs.protocol import Collective, Frame, Group

TorchObject = Any  # one of PyTorch's modules or optimizers, whose types we cannot import
StepHook = Callable[[TorchObject, object, object], None]  # the optimizer, and its step's arguments

LOADER_NAME = "pt_data_worker"  # of a DataLoader's worker process, as in ps

_LOADER_SIGNALS = "torch.utils.data._utils.signal_handling"
_MOST_SIZES = 4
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


def groups() -> list[Group]:
    """Those of the flight recorders' entries. Any that this rank waits in come first."""
    distributed = sys.modules.get("torch._C._distributed_c10d")
    entries: list[TorchObject] = []
    for name in _RECORDERS:
        dump = getattr(distributed, name, None)
        if dump is not None:
            entries += json.loads(dump(True)).get("entries") or []
    return groups_in(entries, _members_by_group(), time.time_ns())


def groups_in(entries: list[TorchObject], members: dict[str, list[int]], now: int) -> list[Group]:
    by_group: dict[tuple[str, str], list[TorchObject]] = {}
    for entry in entries:
        backend = entry["profiling_name"].partition(":")[0]
        by_group.setdefault((entry["process_group"][0], backend), []).append(entry)

    found: list[Group] = []
    for (name, backend), its_entries in by_group.items():
        pending = [_collective_of(entry, now) for entry in _pending(its_entries)]
        enqueued = max(entry["collective_seq_id"] for entry in its_entries)
        before_pending = [each["number"] - 1 for each in pending if not each["is_p2p"]]
        description = its_entries[0]["process_group"][1]
        group: Group = {
            "name": name,
            "description": "" if description == "undefined" else description,
            "backend": backend,
            "ranks": as_ranges(members.get(name, [])),
            "enqueued": enqueued,
            "completed": min(before_pending, default=enqueued),
            "waits_in": pending[0] if pending else None,
        }
        found.append(group)
    return sorted(found, key=lambda group: group["waits_in"] is None)


def as_ranges(ranks: list[int]) -> list[list[int]]:
    """The start, stop and step of each. A group of a device mesh takes one, however large it is."""
    ranges: list[list[int]] = []
    for rank in sorted(ranks):
        if ranges:
            start, stop, step = ranges[-1]
            last = stop - 1
            if last == start or rank - last == step:
                ranges[-1] = [start, rank + 1, rank - last]
                continue
        ranges.append([rank, rank + 1, 1])
    return ranges


def _pending(entries: list[TorchObject]) -> list[TorchObject]:
    """NCCL's entries for one batch have the same numbers, and only the last learns of its end."""
    pending: dict[tuple[int, int], TorchObject] = {}
    for entry in entries:
        numbers = (entry["collective_seq_id"], entry["p2p_seq_id"])
        if entry["retired"] or entry["state"] == "completed":
            pending.pop(numbers, None)
        else:
            pending.setdefault(numbers, entry)
    return list(pending.values())


def _collective_of(entry: TorchObject, now: int) -> Collective:
    return {
        "name": entry["profiling_name"].partition(":")[2],
        "number": entry["p2p_seq_id"] if entry["is_p2p"] else entry["collective_seq_id"],
        "is_p2p": entry["is_p2p"],
        "sizes": entry["input_sizes"][:_MOST_SIZES],
        "age": round((now - entry["time_created_ns"]) / 1e9, 1),
    }


def _members_by_group() -> dict[str, list[int]]:
    """The recorder's own list is empty for gloo."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    ranks = getattr(world, "pg_group_ranks", {})
    names = dict(getattr(world, "pg_names", {}))
    return {name: list(ranks.get(group, ())) for group, name in names.items()}


def uses_cuda() -> bool:
    return bool(getattr(sys.modules.get("torch.cuda"), "_initialized", False))


def has_loaders() -> bool:
    """Whether the script's import of PyTorch has come far enough for `hook_loaders`."""
    return hasattr(sys.modules.get(_LOADER_SIGNALS), "_set_worker_signal_handlers")


def hook_loaders(on_start: Callable[[], None]) -> None:
    """Calls `on_start` in each DataLoader worker, be it forked or spawned, and nowhere else."""
    signals: TorchObject = sys.modules[_LOADER_SIGNALS]
    set_handlers = signals._set_worker_signal_handlers

    def start_worker(*arguments: object) -> None:
        set_handlers(*arguments)
        on_start()

    signals._set_worker_signal_handlers = start_worker


def frames_of_loader(frames: list[Frame]) -> list[Frame]:
    """From the worker's loop on. A forked worker's stack begins with that of its rank."""
    for index, frame in enumerate(frames):
        if frame["function"] == "_worker_loop":
            return frames[index:]
    return frames


def is_idle_loader(frames: list[Frame]) -> bool:
    """Whether the worker's loop waits for the next indices. For `frames_of_loader`."""
    return [frame["function"] for frame in frames[:2]] == ["_worker_loop", "get"]
