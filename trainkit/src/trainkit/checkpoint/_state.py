"""Reads and sets everything that the next step depends on."""

from __future__ import annotations

import random
import sys
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import torch

from trainkit.checkpoint._records import CheckpointError
from trainkit.checkpoint._tree import Flat, filled, flatten


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def capture(parts: Mapping[str, Stateful], step: int) -> Flat:
    """The tensors are the live ones. Of a sharded tensor this rank keeps its shard, and notes how it was cut."""
    flat = flatten({"step": step, "state": _state_dicts(parts), "rng": _random_state()})
    shards = {
        path: _cut_of(tensor)
        for path, tensor in zip(flat.paths, flat.tensors)
        if _is_sharded(tensor)
    }
    flat.skeleton["shards"] = shards
    return flat._replace(
        tensors=[tensor.to_local() if _is_sharded(tensor) else tensor for tensor in flat.tensors]
    )


def apply(parts: Mapping[str, Stateful], saved: Any) -> None:
    if missing := [name for name in parts if name not in saved["state"]]:
        raise CheckpointError(f"The checkpoint of step {saved['step']} has no {', '.join(missing)}")
    if saved["shards"]:
        saved = _sharded_again(saved, parts)
    for name, part in parts.items():
        part.load_state_dict(saved["state"][name])
    _set_random_state(saved["rng"])


def with_infinity(flat: Flat) -> set[str]:
    """Masks and the like hold it from the start."""
    return {
        path for path, tensor in zip(flat.paths, flat.tensors) if _extremes(tensor).isinf().any()
    }


def first_non_finite(flat: Flat, may_be_infinite: Collection[str]) -> str | None:
    for path, tensor in zip(flat.paths, flat.tensors):
        extremes = _extremes(tensor)
        if extremes.isnan().any() or (path not in may_be_infinite and extremes.isinf().any()):
            return path
    return None


def _extremes(tensor: Any) -> Any:
    """NaN if the tensor has one. Unlike isfinite, this needs no second tensor of that size."""
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    if not tensor.is_floating_point() or not tensor.numel():
        return torch.zeros(1)
    return torch.stack(torch.aminmax(tensor.float() if tensor.element_size() == 1 else tensor))


def _state_dicts(parts: Mapping[str, Stateful]) -> dict[str, Any]:
    return {name: part.state_dict() for name, part in parts.items()}


def _is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


def _cut_of(tensor: Any) -> str:
    mesh = tensor.device_mesh
    return f"{tuple(tensor.shape)} {tensor.placements} {tuple(mesh.shape)} {mesh.mesh_dim_names}"


def _sharded_again(saved: Any, parts: Mapping[str, Stateful]) -> Any:
    """A fresh optimizer has no state to copy the layout from, but its moments are cut as some parameter is."""
    live = {
        _cut_of(tensor): tensor
        for tensor in flatten(_state_dicts(parts)).tensors
        if _is_sharded(tensor)
    }
    flat = flatten(saved)
    for index, path in enumerate(flat.paths):
        if cut := saved["shards"].get(path):
            if (like := live.get(cut)) is None:
                raise CheckpointError(f"{path} was sharded as {cut}, and no tensor is now")
            flat.tensors[index] = type(like).from_local(
                flat.tensors[index].to(like.device),
                like.device_mesh,
                like.placements,
                shape=like.shape,
                stride=like.stride(),
            )
    return filled(flat.skeleton, flat.tensors)


def _random_state() -> dict[str, Any]:
    version, words, spare = random.getstate()
    state = {"python": (version, torch.tensor(words), spare), "torch": torch.get_rng_state()}
    if numpy := sys.modules.get("numpy"):
        name, keys, *rest = numpy.random.get_state()
        state["numpy"] = (name, torch.from_numpy(keys.astype("int64")), *rest)
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words.tolist()), spare))
    torch.set_rng_state(state["torch"])
    if "numpy" in state and (numpy := sys.modules.get("numpy")):
        name, keys, *rest = state["numpy"]
        numpy.random.set_state((name, keys.numpy().astype("uint32"), *rest))
    if "cuda" in state and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])
