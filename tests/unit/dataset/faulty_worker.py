"""The real worker with a fault. `folder_fleet.py` has a node start this in place of the bundle."""

import errno
import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from gpufleet_bundle._common.findings import FleetError
from gpufleet_bundle._dataset import archive_origin, disk, shares, spool, worker
from gpufleet_bundle._dataset.folder_origin import Folder
from gpufleet_bundle._dataset.incoming import Incoming
from gpufleet_bundle._dataset.peer_server import _Handler
from gpufleet_bundle._dataset.split_file import SplitFile
from gpufleet_bundle._dataset.spool import Spool
from gpufleet_bundle._dataset.transfer import Transfer


def main(fault, after_files):
    # These would wait for the whole machine's disk.
    disk.flush = lambda _folder: None
    os.fsync = lambda _descriptor: None

    # Tiny files are shared out, and small ones split, as large ones would be.
    shares._SMALLEST_SHARE = 1
    shares._SMALLEST_RANGE = 10_000
    shares.HUGE = archive_origin.HUGE = 50_000
    spool._KEEPALIVE = 0.01

    if fault in ("worker_dies", "down_in_the_middle"):
        strike_after(after_files, die)
    elif fault == "disk_full":
        strike_after(after_files, fill_disk)
    elif fault == "wrong_bytes":
        _Handler._send_file = send_wrong_bytes
        _Handler._send_part = send_wrong_part
        worker.relay = relay_wrong_bytes
    elif fault == "wrong_spool":
        Spool._send_file = send_wrong_spooled_file
    elif fault == "origin_changes":
        Folder.fetch_ranges = changing_the_file(Folder.fetch_ranges)
    elif fault == "no_room_to_spool":
        Spool.adding = refuse_room
    elif fault == "few_inodes":
        os.statvfs = with_few_inodes
    elif fault == "dies_while_spooling":
        Spool._note_written = lambda *_arguments: die()
    elif fault == "dest_appears":
        Transfer.run = after_a_copy_by_hand(Transfer.run)
    os.umask(0o022)
    worker.Worker(json.load(sys.stdin)).run()
    os._exit(0)


def strike_after(files, strike):
    """Each range of a split file counts as a file."""
    countdown = iter(range(files))

    def or_strike(method):
        def call(*arguments):
            if next(countdown, None) is None:
                strike()
            return method(*arguments)

        return call

    Incoming.place_for = or_strike(Incoming.place_for)
    SplitFile._record = or_strike(SplitFile._record)


def changing_the_file(fetch_ranges):
    """After its first range, another of the same size takes the file's place."""
    first = threading.Semaphore()

    def fetch_and_change(folder, path, *rest):
        fetch_ranges(folder, path, *rest)
        if first.acquire(blocking=False):
            file = folder._folder / path
            other = Path(f"{folder._folder}.other")
            other.write_bytes(b"!" * file.stat().st_size)
            other.replace(file)

    return fetch_and_change


def after_a_copy_by_hand(run):
    def copy_and_run(transfer, *rest):
        shutil.copytree(transfer._spec["src"], transfer._spec["dest"])
        return run(transfer, *rest)

    return copy_and_run


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def with_few_inodes(folder):
    """A large disk with 30 inodes for the store."""
    while not folder.name.endswith(".gpufleet"):
        folder = folder.parent
    used = sum(len(folders) + len(files) for _, folders, files in os.walk(folder))
    blocks = 1 << 20
    return os.statvfs_result((4096, 4096, blocks, blocks, blocks, 30, 0, 30 - used, 0, 255))


def refuse_room(*_arguments):
    raise FleetError("no_space", "There is none.", "Free some.")


def send_wrong_spooled_file(sender, number, peer):
    size = sender._sizes[number]
    peer.sendall(b"%d\n%d\n" % (size, size) + b"?" * size)


def send_wrong_bytes(handler, _path, entry):
    handler.wfile.write(f"{entry.sha256}\n".encode() + b"?" * entry.size)
    return entry.size


def send_wrong_part(handler, _file, part, proof):
    handler._answer(200, json.dumps(proof).encode() + b"\n" + b"?" * part.size)


def relay_wrong_bytes(_spec, _meter, request, peer):
    peer.write(b"?" * (request["end"] - request["start"]))
