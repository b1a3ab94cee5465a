"""A nest of dicts and lists, taken apart into its tensors and the skeleton around them."""

from __future__ import annotations

import copy
import io
import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple

import torch

from trainkit.checkpoint._records import CheckpointError

_HOLE = "trainkit.tensor"
_PLAIN = (str, int, float, bool, bytes, type(None))
_LONGEST_REASON = 200  # characters


# A state dict, or a part of one: tensors and plain data in dicts, lists and tuples. Its shape is
# PyTorch's or the user's, and need not be a dict at the top.
Tree = Any


class Flat(NamedTuple):
    skeleton: Tree  # has a numbered hole for each tensor, and shares nothing with its source
    tensors: list[torch.Tensor]
    paths: list[str]  # where each tensor was, such as /state/model/weight


def flatten(tree: Tree) -> Flat:
    """The tensors are not copied."""
    tensors: list[torch.Tensor] = []
    paths: list[str] = []

    def visit(node: Tree, path: str) -> Tree:
        if type(node) in _PLAIN:
            return node
        if isinstance(node, torch.Tensor):
            tensors.append(node.detach())
            paths.append(path)
            return _HOLE, len(tensors) - 1
        if isinstance(node, (dict, list, tuple)):
            return _mapped(node, lambda key, child: visit(child, f"{path}/{key}"))
        is_numpy_scalar = type(node).__module__ == "numpy" and getattr(node, "shape", None) == ()
        if is_numpy_scalar:
            return node.item()
        return copy.deepcopy(node)

    return Flat(visit(tree, ""), tensors, paths)


def filled(skeleton: Tree, tensors: Sequence[torch.Tensor] | Mapping[int, torch.Tensor]) -> Tree:
    """The reverse of `flatten`."""
    if type(skeleton) is tuple and len(skeleton) == 2 and skeleton[0] == _HOLE:
        return tensors[skeleton[1]]
    if isinstance(skeleton, (dict, list, tuple)):
        return _mapped(skeleton, lambda _, child: filled(child, tensors))
    return skeleton


def packed(tree: Tree) -> memoryview:
    buffer = io.BytesIO()
    torch.save(tree, buffer)
    return buffer.getbuffer()


def unpacked(content: bytes | bytearray) -> Tree:
    return loaded(io.BytesIO(content))


def loaded(file: IO[bytes]) -> Tree:
    """Nothing but tensors and plain data comes out."""
    return torch.load(file, map_location="cpu", weights_only=True)


def require_loadable(skeleton: Tree) -> bytes:
    """Better to fail at the first save than at the first restore."""
    try:
        content = bytes(packed(skeleton))
        unpacked(content)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        problem = "A state_dict holds more than tensors and plain data"
        raise CheckpointError(f"{problem}: {_reason(error)}") from None
    return content


def _reason(error: Exception) -> str:
    """Of PyTorch's long advice, only the line that names the refused class."""
    reason = str(error)
    for line in str(error).splitlines():
        if "GLOBAL" in line:
            reason = line
            break
    return reason.strip()[:_LONGEST_REASON]


def _mapped(node: Tree, change: Callable[[object, Tree], Tree]) -> Tree:
    """A like container of `change(key, child)`, of a type that `loaded` accepts."""
    if not isinstance(node, dict):
        children = [change(key, child) for key, child in enumerate(node)]
        if isinstance(node, list):
            return children
        if type(node) is torch.Size:
            return torch.Size(children)
        return tuple(children)
    kind = type(node)
    if kind not in (OrderedDict, Counter):
        kind = dict
    result: Tree = kind({key: change(key, child) for key, child in node.items()})
    if kind is OrderedDict and hasattr(node, "_metadata"):  # the versions of a model's layers
        result._metadata = node._metadata
    return result
