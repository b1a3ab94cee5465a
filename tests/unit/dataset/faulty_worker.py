"""The real worker with a fault. `folder_fleet.py` has a node start this in place of the bundle."""

import errno
import os
import signal

from gpufleet_bundle._dataset import disk, worker
from gpufleet_bundle._dataset.incoming import Incoming
from gpufleet_bundle._dataset.peer_server import _Handler


def main(fault, after_files):
    # These would wait for the whole machine's disk.
    disk.flush = lambda _folder: None
    os.fsync = lambda _descriptor: None

    if fault in ("worker_dies", "down_in_the_middle"):
        strike_after(after_files, die)
    elif fault == "disk_full":
        strike_after(after_files, fill_disk)
    elif fault == "wrong_bytes":
        _Handler._send_file = send_wrong_bytes
    worker.main()


def strike_after(files, strike):
    place_for = Incoming.place_for
    countdown = iter(range(files))

    def place_or_strike(incoming, path):
        if next(countdown, None) is None:
            strike()
        return place_for(incoming, path)

    Incoming.place_for = place_or_strike


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def send_wrong_bytes(handler, _path, entry):
    handler.wfile.write(f"{entry.sha256}\n".encode() + b"?" * entry.size)
    return entry.size
