"""Where things are, on the machine and inside the lab."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
STORE = CHECKOUT / ".lab"
PARTS = STORE / "parts"
NEWEST_CORE = STORE / "newest"
CIFAR10_ARCHIVE = STORE / "cifar-10-python.tar.gz"
DOWNLOADED_CRDS = STORE / "crds"

# Inside the lab the parts and the state have short, plain paths, whatever the checkout's is.
# Mount options, socket addresses, shebang lines and Ansible's comma-separated settings need that.
OPT = Path("/opt/lab")
RUN = Path("/run/lab")

HOME = RUN / "home"
IMAGES = RUN / "images"
INVENTORY = RUN / "inventory"
KUBECONFIG = RUN / "kubeconfig"
KNOWN_HOSTS = RUN / "ssh/known_hosts"
SSH_KEY = RUN / "ssh/id_ed25519"
TOOLS = RUN / "bin"

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def state_folder() -> Path:
    """The folder that the lab sees as RUN."""
    return Path(os.environ.get("LAB_DIR") or STORE / "run").resolve()


def write(path: Path, text: str, mode: int = 0o644) -> Path:
    """Write a file in one step, making its folders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.touch(mode)
    partial.write_text(text)
    return partial.replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for sole use of a folder, making it if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
