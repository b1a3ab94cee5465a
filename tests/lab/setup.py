"""What the lab needs before it can start. Each step is skipped when done, and safe to interrupt."""

from pathlib import Path

from tests.lab import cifar10, conda, crds, debian
from tests.lab.errors import LabError
from tests.lab.paths import CIFAR10_ARCHIVE, STORE, locked


def install() -> None:
    with locked(STORE):
        debian.install()
        conda.install()
        _generate_cifar10()
        crds.download_missing(crds.pinned())


def require() -> None:
    if debian.missing_packages() or not conda.is_installed() or not CIFAR10_ARCHIVE.exists():
        raise LabError("the lab is not set up; run 'make setup'")


def _generate_cifar10() -> None:
    if (
        CIFAR10_ARCHIVE.exists()
        and CIFAR10_ARCHIVE.stat().st_mtime >= Path(cifar10.__file__).stat().st_mtime
    ):
        return
    partial = CIFAR10_ARCHIVE.with_suffix(".partial")
    partial.write_bytes(cifar10.archive())
    partial.replace(CIFAR10_ARCHIVE)
