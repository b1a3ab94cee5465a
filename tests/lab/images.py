"""Container images, made from the machine's own programs so that no registry is needed."""

import hashlib
import io
import json
import platform
import re
import shutil
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from tests.lab.paths import IMAGES, OPT, SYSTEM_PATH
from tests.lab.processes import run

SANDBOX = "localhost/lab/sandbox:1"
PYTORCH = "localhost/lab/pytorch:1"
# Python and PyTorch are mounted, not copied to every node.
PYTORCH_MOUNTS = [{"host_path": str(OPT), "mount_path": str(OPT)}]

_SHELL_TOOLS = """
    bash basename cat chmod cp cut date dirname echo env false find getent grep head hostname id ln
    ls mkdir mktemp mv printenv rm sed seq sh sha256sum sleep sort tail tee test timeout touch tr
    true uname wc
"""
# The parts link against these pieces of the C library and bring the rest themselves.
_C_LIBRARY = (
    "dl.so.2",
    "m.so.6",
    "nss_dns.so.2",
    "pthread.so.0",
    "resolv.so.2",
    "rt.so.1",
    "util.so.1",
)
_SETTINGS = {
    "etc/passwd": b"root:x:0:0:root:/root:/bin/sh\n",
    "etc/group": b"root:x:0:\n",
    "etc/nsswitch.conf": b"hosts: files dns\n",
}


def build() -> None:
    IMAGES.mkdir()
    _write_image("sandbox.tar", SANDBOX, _tar(_programs(["sleep"])), ["sleep", "infinity"])

    files = _programs(_SHELL_TOOLS.split())
    libraries = next(Path("/", name).parent for name in files if name.endswith("/libc.so.6"))
    c_library = [libraries / f"lib{name}" for name in _C_LIBRARY]
    files |= _contents(filter(Path.exists, c_library))
    links = {
        f"usr/local/bin/{name}": f"{OPT}/bin/{name}"
        for name in ("aws", "python", "python3", "torchrun")
    }
    layer = _tar(files | _SETTINGS, links | {"bin": "usr/bin"}, ["root", "tmp"])
    _write_image("pytorch.tar", PYTORCH, layer, ["sh"])


def _programs(names: Iterable[str]) -> dict[str, bytes]:
    """The programs that the machine has of those named, and their shared libraries."""
    found = {}
    for name in names:
        if path := shutil.which(name, path=SYSTEM_PATH):
            found[name] = path
    libraries = set(re.findall(r"(/\S+) \(0x", run("ldd", *found.values())))
    programs = {f"usr/bin/{name}": Path(path).read_bytes() for name, path in found.items()}
    return programs | _contents(map(Path, sorted(libraries)))


def _contents(paths: Iterable[Path]) -> dict[str, bytes]:
    return {str(path.relative_to("/")): path.read_bytes() for path in paths}


def _write_image(file_name: str, tag: str, layer: bytes, command: list[str]) -> None:
    """Write the archive that `docker save` would."""
    machine = platform.machine()
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine),
        "os": "linux",
        "config": {"Cmd": command, "Env": [f"PATH={SYSTEM_PATH}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    documents = {
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    (IMAGES / file_name).write_bytes(_tar(documents | {"layer.tar": layer}))


def _tar(
    files: Mapping[str, bytes], links: Mapping[str, str] | None = None, scratch: Iterable[str] = ()
) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.mode = 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.SYMTYPE
            entry.linkname = target
            archive.addfile(entry)
        for name in scratch:
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.DIRTYPE
            entry.mode = 0o1777
            archive.addfile(entry)
    return buffer.getvalue()
