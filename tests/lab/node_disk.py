"""A node's disk: the files that it is installed with, in a layer over the machine's root."""

import json
import os
import stat
import uuid
from pathlib import Path

from tests.lab import hardware, kubelet, nvidia_smi, rootless, ssh
from tests.lab.paths import OPT, RUN, write
from tests.lab.pki import Authority
from tests.lab.rootless import HIDDEN_PROGRAMS
from tests.lab.shape import Node, Shape

# Folders that start empty instead of showing the machine's own content.
_EMPTY = (
    "etc/cni",
    "etc/containerd",
    "etc/kubernetes",
    "etc/ssh",
    "home",
    "mnt",
    "opt",
    "usr/local",
    "var/log",
)
_EMPTY_WITH_MODE = {"root": 0o700, "tmp": 0o1777, "var/tmp": 0o1777}

BMC_FOLDER = "run/bmc"  # on a node; tests/lab/bmc.py watches it
_POWER_COMMANDS = ("halt", "poweroff", "reboot", "shutdown", "telinit")
_POWER_SCRIPT = f"""\
#!/bin/sh
case "${{0##*/}} $*" in
*" -c"* | *" -k"* | *" --help"*) ;;
"reboot "* | "shutdown -r"*) echo > /{BMC_FOLDER}/reboot; exit ;;
esac
echo "A node of the lab knows only 'reboot' and 'shutdown -r'. See 'bin/lab fault'." >&2
exit 1
"""


def folder(node: Node) -> Path:
    return RUN / "nodes" / node.name


def reboot_request(node: Node) -> Path:
    return folder(node) / "bmc/reboot"


def install(node: Node, shape: Shape, authority: Authority | None) -> None:
    root = folder(node) / "upper"
    for name, mode in (dict.fromkeys(_EMPTY, 0o755) | _EMPTY_WITH_MODE).items():
        (root / name).mkdir(parents=True)
        (root / name).chmod(mode)
        if not shape.rootless:
            os.setxattr(root / name, "trusted.overlay.opaque", b"y")
    if shape.rootless:
        rootless.install_settings(root)
    folder(node).chmod(0o700)

    write(root / "etc/hostname", f"{node.name}\n")
    write(root / "etc/hosts", shape.hosts_file())
    write(root / "etc/machine-id", f"{uuid.uuid4().hex}\n")
    write(root / "etc/resolv.conf", "")
    (root / "home/ubuntu").mkdir()
    _install_programs(root, node, shape)
    _install_power_commands(root, shape)
    reboot_request(node).parent.mkdir()

    write(root / nvidia_smi.DESCRIPTION.lstrip("/"), json.dumps(hardware.gpus_of(node), indent=2))
    for path, value in hardware.sysfs_classes().items():
        write(folder(node) / "class" / path, f"{value}\n")
    write(folder(node) / "sys/module/nvidia_peermem/refcnt", "0\n")
    (folder(node) / "sys/bus/pci/devices").mkdir(parents=True)

    ssh.install_server(root, node)
    if authority:
        kubelet.install(root, node, authority)


def _install_programs(root: Path, node: Node, shape: Shape) -> None:
    programs = root / "usr/local/bin"
    programs.mkdir()
    for name in ("python3", "torchrun"):
        (programs / name).symlink_to(OPT / "bin" / name)
    driver = folder(node) / "driver" if node.has_driver_container else root
    place = "usr/local/bin" if shape.rootless and driver == root else "usr/bin"
    script = f"#!{OPT}/bin/python3 -IS\n{Path(nvidia_smi.__file__).read_text()}"
    write(driver / place / "nvidia-smi", script, 0o755)
    if shape.rootless:
        return
    for name in HIDDEN_PROGRAMS:
        if Path("/", name).exists() and not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            # This device is overlayfs's mark for a deleted file.
            os.mknod(root / name, stat.S_IFCHR, os.makedev(0, 0))


def _install_power_commands(root: Path, shape: Shape) -> None:
    """They cover the machine's own. Without root they can only come before those on the PATH."""
    folders = [root / "usr/local/bin"]
    if not shape.rootless:
        for system_folder in ("/sbin", "/usr/sbin"):
            folders.append(root / Path(system_folder).resolve().relative_to("/"))
    for programs in folders:
        for name in _POWER_COMMANDS:
            write(programs / name, _POWER_SCRIPT, 0o755)
