"""What, beside the hardware's faults, may change the bits of a product."""

from __future__ import annotations

import hashlib
import os
import platform
import re
from pathlib import Path

_LIBRARY = re.compile(
    r"/\S*/lib[\w.-]*(?:blas|mkl|dnnl|torch_cpu|torch_cuda)[\w.-]*$", re.MULTILINE
)
_VARIABLE = re.compile("BLAS|^MKL_|DNNL?_|^ATEN_|TF32")
_CPU_FIELD = re.compile(r"^(?:model name|flags|Features|CPU part|cache size)\s*:.*", re.MULTILINE)


def fingerprint(build: str, *, on_cpu: bool) -> str:
    """Of PyTorch's build, of the libraries that this process has loaded, and of their settings.

    A library is known by its name and size, as the name alone has only the major version.
    """
    parts = {build}
    for path in _LIBRARY.findall(Path("/proc/self/maps").read_text(errors="replace")):
        parts.add(f"{os.path.basename(path)} {os.path.getsize(path)}")
    for name in filter(_VARIABLE.search, os.environ):
        parts.add(f"{name}={os.environ[name]}")
    if on_cpu:
        parts.update(_CPU_FIELD.findall(Path("/proc/cpuinfo").read_text()))
    return short_hash(sorted(parts))


def cpu_model() -> str:
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def short_hash(values: list[str] | list[int]) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
