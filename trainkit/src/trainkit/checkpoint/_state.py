"""Reads and sets everything that the next step depends on."""

from __future__ import annotations

import random
import sys
from collections.abc import Collection, Mapping
from typing import Protocol, TypedDict

import torch

from trainkit.checkpoint._records import CheckpointError
from trainkit.checkpoint._tree import Flat, Tree, filled, flatten


class Stateful(Protocol):
    def state_dict(self) -> Tree: ...

    def load_state_dict(self, state: Tree, /) -> object: ...


class _UsualGenerators(TypedDict):
    python: tuple[int, torch.Tensor, float | None]  # random.getstate(), its words as a tensor
    torch: torch.Tensor


class RandomState(_UsualGenerators, total=False):
    """A generator that the process did not use is absent."""

    numpy: tuple[str, torch.Tensor, int, int, float]  # get_state(), its keys as a tensor
    cuda: torch.Tensor


class SavedState(TypedDict):
    """One rank's part of a checkpoint, as torch.load reads it from the disk tier."""

    step: int
    state: dict[str, Tree]  # by the names that the Checkpointer was given
    rng: RandomState
    shards: dict[str, str]  # how each sharded tensor was cut, by its path


def capture(parts: Mapping[str, Stateful], step: int) -> Flat:
    """A flattened SavedState, whose tensors are the live ones.

    Of a sharded tensor this rank keeps its shard, and notes how it was cut.
    """
    live = SavedState(step=step, state=_state_dicts(parts), rng=_random_state(), shards={})
    flat = flatten(live)
    skeleton: SavedState = flat.skeleton
    for index, tensor in enumerate(flat.tensors):
        if _is_sharded(tensor):
            skeleton["shards"][flat.paths[index]] = _cut_of(tensor)
            flat.tensors[index] = tensor.to_local()
    return flat


def apply(parts: Mapping[str, Stateful], saved: SavedState) -> None:
    if missing := [name for name in parts if name not in saved["state"]]:
        raise CheckpointError(f"The checkpoint of step {saved['step']} has no {', '.join(missing)}")
    if saved["shards"]:
        saved = _sharded_again(saved, parts)
    for name, part in parts.items():
        part.load_state_dict(saved["state"][name])
    _set_random_state(saved["rng"])


def with_infinity(flat: Flat) -> set[str]:
    """The paths of the tensors that hold it. Masks and the like do from the start."""
    paths = set()
    for path, tensor in zip(flat.paths, flat.tensors):
        if _extremes(tensor).isinf().any():
            paths.add(path)
    return paths


def first_non_finite(flat: Flat, may_be_infinite: Collection[str]) -> str | None:
    for path, tensor in zip(flat.paths, flat.tensors):
        extremes = _extremes(tensor)
        if extremes.isnan().any() or (path not in may_be_infinite and extremes.isinf().any()):
            return path
    return None


def _extremes(tensor: torch.Tensor) -> torch.Tensor:
    """NaN if the tensor has one. Unlike isfinite, this needs no second tensor of that size."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if not tensor.is_floating_point() or not tensor.numel():
        return torch.zeros(1)
    if tensor.element_size() == 1:  # aminmax takes no 8-bit floats
        tensor = tensor.float()
    return torch.stack(torch.aminmax(tensor))


def _state_dicts(parts: Mapping[str, Stateful]) -> dict[str, Tree]:
    return {name: part.state_dict() for name, part in parts.items()}


def _is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def _cut_of(tensor: torch.Tensor) -> str:
    mesh = tensor.device_mesh
    return f"{tuple(tensor.shape)} {tensor.placements} {tuple(mesh.shape)} {mesh.mesh_dim_names}"


def _sharded_again(saved: SavedState, parts: Mapping[str, Stateful]) -> SavedState:
    """Each shard takes the layout of any live tensor that is cut as it was.

    A fresh optimizer has no state of its own yet, but its moments are cut as some parameter is.
    """
    live = {}
    for tensor in flatten(_state_dicts(parts)).tensors:
        if _is_sharded(tensor):
            live[_cut_of(tensor)] = tensor
    flat = flatten(saved)
    for index, path in enumerate(flat.paths):
        cut = saved["shards"].get(path)
        if not cut:
            continue
        like = live.get(cut)
        if like is None:
            raise CheckpointError(f"{path} was sharded as {cut}, and no tensor is now")
        shard = flat.tensors[index].to(like.device)
        flat.tensors[index] = type(like).from_local(
            shard, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
        )
    sharded: SavedState = filled(flat.skeleton, flat.tensors)
    return sharded


def _random_state() -> RandomState:
    version, words, spare = random.getstate()
    state = RandomState(python=(version, torch.tensor(words), spare), torch=torch.get_rng_state())
    if numpy := sys.modules.get("numpy"):
        name, keys, *rest = numpy.random.get_state()
        state["numpy"] = (name, torch.from_numpy(keys.astype("int64")), *rest)
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def _set_random_state(state: RandomState) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    torch.set_rng_state(state["torch"])
    numpy = sys.modules.get("numpy")
    if numpy and "numpy" in state:
        name, keys, *rest = state["numpy"]
        numpy.random.set_state((name, keys.numpy().astype("uint32"), *rest))
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
