"""Watches a standby rank's imports for what must not happen before the launch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from .first_imports import is_installed
from .protocol import LATE_VARIABLES
from .snapshot import Snapshot, library_folders

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
# A context takes GPU memory from the ranks that are training, however briefly. The count is behind
# torch.cuda.is_available(), and PyTorch would keep it, even a 0, for the next attempt.
_CUDA_CALLS = ("_cuda_init", "_cuda_getDeviceCount")
_OBSERVER = "/_supervisor/observer/"
_OBSERVERS_VARIABLE = "GPUFLEET_COUNTERS"  # without it, the observer waits to be started


class Guard:
    """Calls `back_off` if an import reaches for the user's code, a late variable or a GPU.

    An exception would not do, as the library might catch it and carry on differently.
    """

    def __init__(self, files: Snapshot, back_off: Callable[[], NoReturn]) -> None:
        self._files = files
        self._back_off = back_off
        self._sought: set[str] = set()  # modules, found or not
        self._own_names: dict[str, set[str]] = {}  # by folder on sys.path
        self._cuda_calls: dict[str, Callable[[], object]] = {}  # PyTorch's, while ours are there

    @contextmanager
    def watching(self) -> Iterator[None]:
        environ = type(os.environ)
        read_variable = environ.__getitem__

        def read_unless_late(mapping: os._Environ[str], name: str) -> str:
            if name in LATE_VARIABLES and name != _OBSERVERS_VARIABLE:
                self._back_off()
            return read_variable(mapping, name)

        self._forbid_cuda()
        sys.meta_path.insert(0, self)
        environ.__getitem__ = read_unless_late  # type: ignore[method-assign]
        yield
        environ.__getitem__ = read_variable  # type: ignore[method-assign]
        sys.meta_path.remove(self)
        if self._cuda_calls:
            vars(sys.modules["torch._C"]).update(self._cuda_calls)
            self._cuda_calls = {}
        self._require_no_gpu()

    def note_own_folders(self) -> None:
        """Call it once sys.path is whole."""
        for folder in set(sys.path).difference(library_folders()):
            self._own_names[folder] = _module_names_in(folder)
            if not os.path.isdir(folder):  # an archive
                self._files.add(folder)

    def is_shadowed(self) -> bool:
        """Whether a file has come or gone among the user's that an import would have found."""
        for folder, names in self._own_names.items():
            if (names ^ _module_names_in(folder)) & self._sought:
                return True
        return False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Asks the other finders, so as to see each module before it runs."""
        self._forbid_cuda()
        self._require_no_gpu()
        self._sought.add(name)
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec:
                self._check(spec)
                return spec
        return None

    def _check(self, spec: ModuleSpec) -> None:
        if not spec.origin or not spec.has_location or _OBSERVER in spec.origin:
            return
        if not is_installed(spec):
            self._back_off()
        self._files.add(spec.origin)

    def _forbid_cuda(self) -> None:
        core = sys.modules.get("torch._C")
        for name in _CUDA_CALLS:
            if core and name in vars(core) and name not in self._cuda_calls:
                self._cuda_calls[name] = vars(core)[name]
                vars(core)[name] = partial(self._call_unless_watched, vars(core)[name])

    def _call_unless_watched(self, call: Callable[[], object]) -> object:
        if self._cuda_calls:
            self._back_off()
        return call()  # for a library that has kept our function

    def _require_no_gpu(self) -> None:
        """Even without a context, an open device would stand in the way of a GPU's reset."""
        if _has_gpu_open():
            self._back_off()


def _module_names_in(folder: str) -> set[str]:
    try:
        return {name.partition(".")[0] for name in os.listdir(folder)}
    except OSError:
        return set()


def _has_gpu_open() -> bool:
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(_GPU_DEVICES):
                return True
    return False
