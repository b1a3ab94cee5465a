"""All that the observer knows of PyTorch. It never imports it, and does without what is missing."""

from __future__ import annotations

import ctypes
import json
import os
import pickle
import sys
import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .arrivals import Collective

if TYPE_CHECKING:  # a rank has only this package
    from ...hangs.protocol import Frame

TorchObject = Any  # one of PyTorch's modules or optimizers, whose types we cannot import
StepHook = Callable[[TorchObject, object, object], None]  # the optimizer, and its step's arguments

LOADER_NAME = "pt_data_worker"  # of a DataLoader's worker process, as in ps

_LOADER_SIGNALS = "torch.utils.data._utils.signal_handling"
_AHEAD_OF_EVERY_DEVICE = -7919  # two loaders of one priority would make PyTorch's sort fail
_THREAD_LOCAL_MODE = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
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


def recorder_entries() -> list[TorchObject]:
    """For the observer's thread, and only in a pause: see `recorded_collectives`."""
    distributed = sys.modules.get("torch._C._distributed_c10d")
    if uses_cuda():
        _ignore_others_captures()
    entries: list[TorchObject] = []
    for name in _RECORDERS:
        dump = getattr(distributed, name, None)
        if dump is not None and ("nccl" not in name or _caches_events()):
            entries += json.loads(dump(True)).get("entries") or []
    return entries


def _ignore_others_captures() -> None:
    """By default, a query of CUDA from this thread spoils a graph that another is capturing.

    NCCL's watchdog takes the same mode. Unlike the runtime, the driver makes no context for it.
    """
    with suppress(OSError):  # the GPU is not NVIDIA's
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_THREAD_LOCAL_MODE)))


def members_by_group() -> dict[str, list[int]]:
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


def recorded_collectives() -> list[Collective]:
    """What the recorder of the rank's device holds. Only the thread that trains may call this.

    NCCL's recorder asks CUDA about the collectives under way, which would spoil a CUDA graph.
    """
    distributed = sys.modules.get("torch._C._distributed_c10d")
    cuda = sys.modules["torch.cuda"]
    # These pickle what the _RECORDERS give as JSON, in half the time.
    name = "_dump_fr_trace"
    if cuda.is_initialized():  # gloo's would show only where the CPU is, which runs ahead
        name = "_dump_nccl_trace"
        if not _caches_events() or cuda.is_current_stream_capturing():
            return []
    if not hasattr(distributed, name):
        return []
    return _read_recorder(distributed, name)


def _caches_events() -> bool:
    """Without the cache, NCCL's watchdog can free an event that the recorder is asking about."""
    event_cache = os.environ.get("TORCH_NCCL_CUDA_EVENT_CACHE", "1")
    return event_cache.lower() not in ("0", "n", "no", "f", "false")


def _read_recorder(distributed: TorchObject, name: str) -> list[Collective]:
    dump = getattr(distributed, name)
    trace = pickle.loads(dump(includeCollectives=True, includeStackTraces=False, onlyActive=False))
    members = {}  # some versions give one name to the groups that are split off together
    for group, config in trace.get("pg_config", {}).items():
        members[group] = zlib.crc32(config["ranks"].encode())

    recorded = []
    for entry in trace.get("entries", []):
        backend = entry["profiling_name"].partition(":")[0]
        group = entry["process_group"][0]
        duration_ms = entry.get("duration_ms")
        collective = Collective(
            group=f"{backend}/{group}/{members.get(group, 0)}",
            sequence=entry["collective_seq_id"],
            name=entry["profiling_name"],
            sizes=entry["input_sizes"],
            is_p2p=entry["is_p2p"],
            created=entry["time_created_ns"],
            on_gpu=backend != "gloo",
            completed=entry["time_discovered_completed_ns"],
            duration=None if duration_ms is None else int(duration_ms * 1e6),
        )
        recorded.append(collective)
    return recorded
