"""Reads the Python version of CIFAR-10 (Alex Krizhevsky, 2009) from a local folder."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

import numpy as np

# All that a pickled array needs, in the spellings of NumPy 1 and 2.
_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("_codecs", "encode"),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise ValueError(
                f"A CIFAR-10 batch holds only arrays, and this one refers to {module}.{name}"
            )
        return super().find_class(module, name)


def load(folder: str | Path, *, train: bool) -> tuple[np.ndarray, np.ndarray]:
    """Images as uint8 of shape (N, 3, 32, 32), and their labels."""
    names = ["test_batch"]
    if train:
        names = [f"data_batch_{number}" for number in range(1, 6)]
    images = []
    labels = []
    for name in names:
        with open(Path(folder) / name, "rb") as file:
            batch = _ArraysOnly(file, encoding="bytes").load()
        images.append(batch[b"data"])
        labels.append(batch[b"labels"])
    return np.concatenate(images).reshape(-1, 3, 32, 32), np.concatenate(labels).astype(np.int64)
