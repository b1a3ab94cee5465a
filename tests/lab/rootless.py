"""A node for a user who is not root.

It is a folder with the machine's programs bound in, as no overlay may cover /.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from tests.lab import linux
from tests.lab.paths import write

HIDDEN_PROGRAMS = ("usr/bin/nvidia-smi", "usr/bin/rclone", "usr/bin/systemctl")
# As root, sshd wants other users to switch to, and this namespace has none.
# So the node's `root` is user 1.
AS_LOGIN_USER = ("--user", "--map-user=1", "--map-group=1")

_SETTINGS = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "nsswitch.conf",
    "os-release",
    "protocols",
    "services",
    "ssl",
)


def install_settings(root: Path) -> None:
    for source in (Path("/etc", name) for name in _SETTINGS):
        with suppress(OSError):  # absent, or in part for root alone
            if source.is_dir():
                shutil.copytree(source, root / "etc" / source.name, symlinks=True)
            else:
                shutil.copy(source, root / "etc")
    write(root / "etc/passwd", "root:x:1:1::/root:/bin/bash\n")
    write(root / "etc/group", "root:x:1:\n")


def mount_root(files: Path, root: Path) -> None:
    linux.bind(files, root)
    shared = [*Path("/").glob("lib*"), Path("/bin"), Path("/sbin"), *Path("/usr").iterdir()]
    for source in (each for each in shared if each.name != "local" and each.exists()):
        target = root / source.relative_to("/")
        if not source.is_symlink():
            linux.bind(source, target)
        elif not target.is_symlink():
            target.symlink_to(source.readlink())
    for name in HIDDEN_PROGRAMS:
        if (root / name).exists():
            linux.bind(Path("/dev/null"), root / name)
