"""A nest of dicts and lists, taken apart into its tensors and the skeleton around them."""

from __future__ import annotations

import copy
import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from trainkit.checkpoint._records import CheckpointError

_HOLE = "trainkit.tensor"
_PLAIN = (str, int, float, bool, bytes, type(None))


class Flat(NamedTuple):
    skeleton: Any  # shares nothing with the nest that it came from
    tensors: list[Any]
    paths: list[str]


def flatten(tree: Any) -> Flat:
    tensors: list[Any] = []
    paths: list[str] = []

    def visit(node: Any, path: str) -> Any:
        if type(node) in _PLAIN:
            return node
        if isinstance(node, torch.Tensor):
            tensors.append(node.detach())
            paths.append(path)
            return _HOLE, len(tensors) - 1
        if isinstance(node, (dict, list, tuple)):
            return _mapped(node, lambda key, child: visit(child, f"{path}/{key}"))
        is_numpy_scalar = type(node).__module__ == "numpy" and getattr(node, "shape", None) == ()
        return node.item() if is_numpy_scalar else copy.deepcopy(node)

    return Flat(visit(tree, ""), tensors, paths)


def filled(skeleton: Any, tensors: Sequence[Any] | Mapping[int, Any]) -> Any:
    if type(skeleton) is tuple and len(skeleton) == 2 and skeleton[0] == _HOLE:
        return tensors[skeleton[1]]
    if isinstance(skeleton, (dict, list, tuple)):
        return _mapped(skeleton, lambda _, child: filled(child, tensors))
    return skeleton


def packed(tree: Any) -> memoryview:
    buffer = io.BytesIO()
    torch.save(tree, buffer)
    return buffer.getbuffer()


def unpacked(content: Any) -> Any:
    """`content` is bytes or an open file. Nothing but tensors and plain data comes out."""
    file = content if hasattr(content, "read") else io.BytesIO(content)
    return torch.load(file, map_location="cpu", weights_only=True)


def require_loadable(skeleton: Any) -> bytes:
    """Better to fail at the first save than at the first restore."""
    try:
        content = bytes(packed(skeleton))
        unpacked(content)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        reason = next(
            (line for line in str(error).splitlines() if "GLOBAL" in line), str(error)
        ).strip()[:200]
        raise CheckpointError(
            f"A state_dict holds more than tensors and plain data: {reason}"
        ) from None
    return content


def _mapped(node: Any, change: Callable[[Any, Any], Any]) -> Any:
    if not isinstance(node, dict):
        children = [change(key, child) for key, child in enumerate(node)]
        if isinstance(node, list):
            return children
        return torch.Size(children) if type(node) is torch.Size else tuple(children)
    kind = type(node) if type(node) in (OrderedDict, Counter) else dict
    result: Any = kind({key: change(key, child) for key, child in node.items()})
    if kind is OrderedDict and hasattr(node, "_metadata"):  # the versions of a model's layers
        result._metadata = node._metadata
    return result
