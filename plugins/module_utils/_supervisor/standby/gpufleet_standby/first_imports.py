"""Reads from a script's source which libraries it imports before it does anything else.

To run these statements early, in their order, is the same as the script running them. Nothing of
the script could have set a variable, a path or a seed for them. The user's own modules are read
in the same way, and never run.
"""

from __future__ import annotations

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder

from .snapshot import Snapshot, library_folders, package_folders

# A list, as the user's own code may be installed beside them. Any other package counts as that.
LIBRARIES = frozenset(
    """
    accelerate boto3 click cv2 datasets diffusers einops evaluate fsspec h5py huggingface_hub hydra
    lightning lightning_fabric matplotlib numpy omegaconf packaging pandas peft PIL psutil pyarrow
    pydantic pytorch_lightning regex requests rich safetensors scipy sentencepiece sklearn
    sympy tensorboard tiktoken timm tokenizers torch torchaudio torchdata torchmetrics torchvision
    tqdm transformers trl typing_extensions wandb webdataset yaml
    """.split()  # noqa: SIM905
)


class _OwnCode(Exception):
    """From here on, the user's code may have an effect."""


def first_imports(argv: list[str], files: Snapshot) -> list[str]:
    """`argv` is a script's path, or -m and a module. The sources that are read go into `files`."""
    reader = _Reader(files)
    statements = []
    with suppress(_OwnCode, SyntaxError, ImportError, OSError, ValueError):
        for statement in reader.of_program(argv):
            statements.append(statement)
    return statements


def imports_ahead_of_pytorch(statements: list[str]) -> list[str]:
    """What PyTorch will import after these first imports, and is safe to import before that.

    The first optimizer imports PyTorch's compiler, which reads hundreds of variables that the
    script may set. A third of that time is SymPy's, which has nothing to do with training.
    """
    packages = {statement.split()[1].partition(".")[0] for statement in statements}
    if "torch" in packages and _is_library("sympy"):
        return ["import sympy"]
    return []


def is_installed(spec: ModuleSpec) -> bool:
    """Whether it is in the standard library or among the installed packages."""
    return not spec.has_location or _is_within(spec, library_folders())


def _is_within(spec: ModuleSpec, folders: list[str]) -> bool:
    return str(spec.origin).startswith(tuple(folder + os.sep for folder in folders))


def _is_library(name: str) -> bool:
    package = name.partition(".")[0]
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None or not is_installed(spec):
        return False
    return package in LIBRARIES or not _is_within(spec, package_folders())


class _Reader:
    """Each method yields import statements, and raises _OwnCode where they end."""

    def __init__(self, files: Snapshot) -> None:
        self._files = files
        self._read: dict[str, ModuleSpec] = {}

    def of_program(self, argv: list[str]) -> Iterator[str]:
        if argv[0] != "-m":
            self._files.add(argv[0])
            with open(argv[0], "rb") as script:
                yield from self._of_source(script.read(), package="")
            return
        yield from self._of_own_module(argv[1])
        if self._read[argv[1]].submodule_search_locations is not None:
            yield from self._of_own_module(f"{argv[1]}.__main__")

    def _of_source(self, source: bytes | str, package: str) -> Iterator[str]:
        for statement in ast.parse(source).body:
            if isinstance(statement, ast.Import):
                yield from self._of_import(statement)
            elif isinstance(statement, ast.ImportFrom):
                yield from self._of_from_import(statement, package)
            elif not _is_constant(statement):
                raise _OwnCode

    def _of_import(self, statement: ast.Import) -> Iterator[str]:
        for alias in statement.names:
            if _is_library(alias.name):
                yield f"import {alias.name}"
            else:
                yield from self._of_own_module(alias.name)

    def _of_from_import(self, statement: ast.ImportFrom, package: str) -> Iterator[str]:
        relative_name = "." * statement.level + (statement.module or "")
        name = importlib.util.resolve_name(relative_name, package)
        wanted = [alias.name for alias in statement.names]
        if _is_library(name):
            yield f"from {name} import {', '.join(wanted)}"
            return
        yield from self._of_own_module(name)
        if self._read[name].submodule_search_locations is not None:
            for each in wanted:  # it ends here if that is no submodule
                yield from self._of_own_module(f"{name}.{each}")

    def _of_own_module(self, name: str) -> Iterator[str]:
        parent = name.rpartition(".")[0]
        if parent:
            yield from self._of_own_module(parent)
        if name in self._read:
            return
        spec = self._find(name, parent)
        self._read[name] = spec
        if spec.origin is None:  # a folder without __init__.py
            for folder in spec.submodule_search_locations or []:
                self._files.add(os.path.join(folder, "__init__.py"))
            return
        self._files.add(spec.origin)
        source = getattr(spec.loader, "get_source", lambda _name: None)(name)
        if source is None:
            raise _OwnCode
        yield from self._of_source(source, spec.parent or "")

    def _find(self, name: str, parent: str) -> ModuleSpec:
        """importlib's find_spec would run the parent."""
        spec = None
        if not parent:
            spec = importlib.util.find_spec(name)
        elif folders := self._read[parent].submodule_search_locations:
            with suppress(KeyError):  # a folder without __init__.py needs its parent imported
                spec = PathFinder.find_spec(name, list(folders))
        if spec is None or name in sys.modules:
            raise _OwnCode
        return spec


def _is_constant(statement: ast.stmt) -> bool:
    """A docstring, or a line such as `__version__ = "1.0"`."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if not isinstance(statement, ast.Assign):
        return False
    if not all(isinstance(target, ast.Name) for target in statement.targets):
        return False
    try:
        ast.literal_eval(statement.value)
    except (ValueError, TypeError):
        return False
    return True
