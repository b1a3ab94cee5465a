"""Writes the files of a version so that none is seen half written, and tidies its folders."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_COPY_BLOCK = 1 << 20


@contextmanager
def arriving(place: Path) -> Iterator[IO[bytes]]:
    """Opens a file for writing. It gets its name only when it is whole."""
    partial = partial_name(place)
    try:
        with open(partial, "wb") as file:
            yield file
        partial.replace(place)
    finally:
        partial.unlink(missing_ok=True)


def partial_name(place: Path) -> Path:
    return place.with_name(f".{secrets.token_hex(8)}.partial")


def copy_file(source: Path, place: Path) -> None:
    with open(source, "rb") as original, arriving(place) as file:
        shutil.copyfileobj(original, file, _COPY_BLOCK)
    shutil.copystat(source, place)


def remove_empty_folders(root: Path) -> None:
    for folder, _subfolders, files in os.walk(root, topdown=False):
        if not files and folder != str(root) and not os.listdir(folder):
            os.rmdir(folder)
