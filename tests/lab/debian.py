"""Installs the Debian packages that the machine lacks, leaving their services off."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.lab.errors import LabError, say
from tests.lab.paths import SYSTEM_PATH
from tests.lab.processes import run

CNI_PLUGINS = "/usr/lib/cni"

# Judged by program, since Docker's own packages provide containerd and runc too, and conflict with
# Debian's.
PROGRAM_OF_PACKAGE = {
    "chromium": "chromium",  # for the tests of the report
    "containerd": "containerd",
    "containernetworking-plugins": f"{CNI_PLUGINS}/bridge",
    "iproute2": "tc",
    "jq": "jq",  # a benchmark's peer
    "openssh-client": "ssh",
    "openssh-server": "sshd",
    "perftest": "ib_write_bw",  # it brings ibverbs-providers
    "prometheus": "promtool",  # for the tests of the metrics
    "qemu-system-x86": "qemu-system-x86_64",
    "runc": "runc",
    "sudo": "sudo",
}
_WITHOUT_ROOT = ("iproute2", "openssh-client", "openssh-server")
UNITS_OF_PACKAGE = {
    "containerd": ["containerd.service"],
    "openssh-server": ["ssh.service", "ssh.socket"],
    "prometheus": ["prometheus.service"],
}

POLICY = Path("/usr/sbin/policy-rc.d")
DENY_ALL = "#!/bin/sh\n# Present only while `bin/lab setup` installs packages.\nexit 101\n"


def missing_packages() -> list[str]:
    wanted = PROGRAM_OF_PACKAGE if os.geteuid() == 0 else _WITHOUT_ROOT
    missing = []
    for package in wanted:
        if not shutil.which(PROGRAM_OF_PACKAGE[package], path=SYSTEM_PATH):
            missing.append(package)
    return missing


def install() -> None:
    packages = missing_packages()
    if not packages:
        return
    names = " ".join(packages)
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        problem = f"these Debian packages are missing: {names}"
        raise LabError(f"{problem}; install them, or run the set-up as root with apt")
    say(f"installing Debian packages, with their services off: {names}")
    _apt_get("update")
    with _services_held_back():
        _apt_get("install", "--yes", "--no-install-recommends", "--no-remove", *packages)
    if shutil.which("systemctl"):
        for package in packages:
            for unit in UNITS_OF_PACKAGE.get(package, []):
                command = ["systemctl", "disable", "--no-reload", unit]
                subprocess.run(command, capture_output=True, check=False)


def dependency_of(metapackage: str) -> str | None:
    """The package that it stands for today; None if this machine's apt has no such one."""
    if not shutil.which("apt-get"):
        return None
    _apt_get("update")
    command = ["apt-cache", "show", "--no-all-versions", metapackage]
    record = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    found = re.search(r"^Depends: ([^\s,]+)", record, re.MULTILINE)
    return found[1] if found else None


def unpack(packages: list[str], folder: Path) -> None:
    """Puts their files into a new folder. None of their scripts runs."""
    folder.mkdir()
    _apt_get("download", *packages, cwd=folder)
    for archive in sorted(folder.glob("*.deb")):
        run("dpkg-deb", "--extract", archive, folder)


def _apt_get(*arguments: str, cwd: Path | None = None) -> None:
    environment = os.environ | {
        "DEBIAN_FRONTEND": "noninteractive",
        "NEEDRESTART_SUSPEND": "1",
        "PATH": SYSTEM_PATH,
    }
    result = subprocess.run(
        ["apt-get", *arguments],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        raise LabError(f"apt-get {arguments[0]} failed:\n{result.stderr.strip()}")


@contextmanager
def _services_held_back() -> Iterator[None]:
    """Debian's packages ask policy-rc.d before they start a service.

    A policy of the machine's own is left alone.
    """
    if POLICY.exists() and POLICY.read_bytes() != DENY_ALL.encode():
        yield
        return
    try:
        POLICY.write_text(DENY_ALL)
        POLICY.chmod(0o755)
        yield
    finally:
        POLICY.unlink(missing_ok=True)
