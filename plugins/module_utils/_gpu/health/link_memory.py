"""Reads the ports' error counters, and keeps them on the host for the next look."""

from __future__ import annotations

import hashlib
import os
import socket
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from ..._common import state
from ..._common.findings import FleetError
from ..hardware import Port
from ..ports import full_name
from ..sysfs import port_counter, rdma_ports, read
from .link_rises import Maintenance, Memory, Reading, Series, Snapshot, after_look, key_of

STATE_FOLDER = "links"

_FORMAT = 1
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# InfiniBand gives them 8 and 16 bits, in `counters`. Those in `hw_counters` have 64.
_HIGHEST_VALUES = {"link_downed": 255, "symbol_error": 65535}


@dataclass
class Look:
    series: list[Series] = field(default_factory=list)  # of the counters that could be read
    unreadable: list[str] = field(default_factory=list)  # the ports with a counter that could not
    maintenance_since: float | None = None
    trouble: str | None = None  # with the stored files, as a sentence


class Marked(TypedDict):
    is_root: bool


def look(sysfs: Path, ports: list[Port], *, check_mode: bool) -> Look:
    """Compares the counters with this user's last look. It never raises for a stored file."""
    seen = Look()
    if not any(_has_counter(sysfs, port, "link_downed") for port in ports):
        return seen

    path = _own_folder() / f"{_host_key()}-{_digest(str(sysfs))}.json"
    may_write = not check_mode
    with ExitStack() as stack:
        if may_write:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # Counters are read under it too: an older value would look like a reset.
                stack.enter_context(state.locked(path.with_suffix(".lock")))
            except OSError as error:
                seen.trouble = _not_stored(error)
                may_write = False

        memory = Memory(series={}, cleared_at=None)
        maintenance = _latest_maintenance()
        try:
            memory = state.load(path, _FORMAT, Memory) or memory
        except OSError as error:
            seen.trouble = f"The last look could not be read: {error}."
        except FleetError as error:
            seen.trouble = error.finding.message
            may_write = may_write and error.finding.code != "state_too_new"

        readings, seen.unreadable = _read(sysfs, ports)
        memory = after_look(memory, maintenance, readings)
        if may_write:
            try:
                state.save(path, _FORMAT, memory)
            except OSError as error:
                seen.trouble = _not_stored(error)

    for reading in readings:
        seen.series.append(memory["series"][key_of(reading["port"], reading["counter"])])
    if maintenance["began"]:
        seen.maintenance_since = maintenance["began"]["time"]
    return seen


def mark_maintenance(sysfs_root: str, *, is_under_way: bool) -> Marked:
    """Notes that our maintenance of this host begins, or has ended. Either may be repeated."""
    marked = Marked(is_root=os.geteuid() == 0)
    maintenance = _latest_maintenance()
    if is_under_way and maintenance["began"]:
        return marked

    sysfs = Path(sysfs_root)
    readings, _unreadable = _read(sysfs, rdma_ports(sysfs))
    now = Snapshot(time=time.time(), readings=readings)
    if is_under_way:
        maintenance["began"] = now
    else:
        maintenance = Maintenance(ended=now, began=None)
    _own_folder().mkdir(parents=True, exist_ok=True)
    state.save(_maintenance_file(_own_folder()), _FORMAT, maintenance)
    return marked


def state_folders() -> list[Path]:
    """Under sudo the SSH user's too, as a look or maintenance may have run without become."""
    folders = [_own_folder()]
    ssh_user = os.environ.get("SUDO_USER")
    if ssh_user:
        home = Path(os.path.expanduser(f"~{ssh_user}"))
        folders.append(home / ".local/state/gpufleet" / STATE_FOLDER)
    return list(dict.fromkeys(folders))


def _latest_maintenance() -> Maintenance:
    latest = Maintenance(ended=None, began=None)
    for folder in state_folders():
        try:
            stored = state.load(_maintenance_file(folder), _FORMAT, Maintenance)
        except (OSError, FleetError):
            continue  # it then explains nothing, and the next maintenance writes it anew
        if stored and _time_of(stored) > _time_of(latest):
            latest = stored
    return latest


def _time_of(maintenance: Maintenance) -> float:
    snapshot = maintenance["began"] or maintenance["ended"]
    return snapshot["time"] if snapshot else 0


def _read(sysfs: Path, ports: Iterable[Port]) -> tuple[list[Reading], list[str]]:
    """The readings, and the ports that have a counter which gives no number, as `N/A (no PMA)`."""
    boot_id = read(_BOOT_ID) or ""
    readings = []
    unreadable = []
    for port in ports:
        name = full_name(port)
        for counter, highest in _HIGHEST_VALUES.items():
            value = port_counter(sysfs, port["name"], port["port"], counter)
            if value is None:
                if _has_counter(sysfs, port, counter) and name not in unreadable:
                    unreadable.append(name)
                continue
            is_narrow = (_folder_of(sysfs, port) / "counters" / counter).exists()
            reading = Reading(
                port=name,
                counter=counter,
                adapter=f"{sysfs} {port['card']} {port.get('pci_address')}",
                boot_id=boot_id,
                time=time.time(),
                value=value,
                is_saturated=is_narrow and value == highest,
            )
            readings.append(reading)
    return readings, unreadable


def _has_counter(sysfs: Path, port: Port, counter: str) -> bool:
    return any(_folder_of(sysfs, port).glob(f"*counters/{counter}"))


def _folder_of(sysfs: Path, port: Port) -> Path:
    return sysfs / "class/infiniband" / port["name"] / "ports" / str(port["port"])


def _own_folder() -> Path:
    return state.state_home() / STATE_FOLDER


def _maintenance_file(folder: Path) -> Path:
    return folder / f"{_host_key()}-maintenance.json"


def _host_key() -> str:
    """Hosts may share their home folders."""
    return _digest(socket.gethostname())


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _not_stored(error: OSError) -> str:
    return f"This look could not be stored for the next: {error}."
