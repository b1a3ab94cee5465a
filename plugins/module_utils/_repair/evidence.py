"""Reads what a vendor asks for of this host. No one source can hold up or spoil the rest."""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

from .._common.blocking import Background
from .._common.findings import FleetError
from .._common.text import last_line, size
from .._gpu.facts import gather
from .._gpu.hardware import HardwareOptions
from .._gpu.health.kernel_log import kernel_records
from .._gpu.smi import Smi, candidates
from .._gpu.sysfs import read

MOST_CHARACTERS = 1_000_000  # of each file

_KMSG = Path("/dev/kmsg")
_JOURNAL_LINES = 20_000
_GRACE_SECONDS = 5  # in which a command's own timeout gives the better reason
# The kernel's command line may hold a token, and audit records hold users' commands.
_PRIVATE_LINE = re.compile(r"^.*(?:[Cc]ommand line|\baudit[:(]).*$", re.MULTILINE)
_OF_A_PORT = ("state", "phys_state", "rate", "link_layer", "counters/*", "hw_counters/*")
_OF_AN_ADAPTER = ("board_id", "fw_ver", "hca_type", "node_guid")
_OF_THE_MACHINE = (
    "sys_vendor",
    "product_name",
    "product_serial",
    "board_serial",
    "chassis_serial",
    "bios_version",
)


class HostEvidence(TypedDict):
    files: dict[str, str]  # by name
    unread: dict[str, str]  # by the name of a file that is missing or not whole, why


class _Reading(NamedTuple):
    text: str
    problem: str | None = None


def read_evidence(options: HardwareOptions) -> HostEvidence:
    """It takes little more than options["timeout"], even where a read hangs in the kernel."""
    readers = {}
    for name, source in _sources(options).items():
        readers[name] = Background(partial(_read, source))
        readers[name].start()

    evidence = HostEvidence(files={}, unread={})
    deadline = time.monotonic() + options["timeout"] + _GRACE_SECONDS
    for name, reader in readers.items():
        reader.wait(max(deadline - time.monotonic(), 0))
        reading = reader.latest or _Reading("", f"No answer in {options['timeout']:g} s.")
        if reading.text.strip():
            evidence["files"][name] = shortened(without_private_lines(reading.text))
        elif not reading.problem:
            evidence["unread"][name] = "It is empty."
        if reading.problem:
            evidence["unread"][name] = reading.problem
    return evidence


def without_private_lines(text: str) -> str:
    return _PRIVATE_LINE.sub("[a line that may be private is left out]", text)


def shortened(text: str) -> str:
    """Keeps both ends, as the first error is often the cause of the flood that follows."""
    if len(text) <= MOST_CHARACTERS:
        return text
    half = MOST_CHARACTERS // 2
    return f"{text[:half]}\n[{size(len(text) - 2 * half)} left out]\n{text[-half:]}"


def _sources(options: HardwareOptions) -> dict[str, Callable[[], _Reading]]:
    sysfs = Path(options["sysfs_root"])
    return {
        "kernel.log": _kernel_buffer,
        "journal-this-boot.log": partial(_journal, 0, options["timeout"]),
        "journal-previous-boot.log": partial(_journal, -1, options["timeout"]),
        "nvidia-smi-q.txt": partial(_nvidia_smi, options, "-q"),
        "nvidia-smi-q.xml": partial(_nvidia_smi, options, "-q", "-x"),
        "nvlink-status.txt": partial(_nvidia_smi, options, "nvlink", "--status"),
        "nvlink-errors.txt": partial(_nvidia_smi, options, "nvlink", "--errorcounters"),
        "rdma-ports.txt": partial(_rdma_ports, sysfs),
        "machine.txt": partial(_machine, sysfs),
        "facts.json": partial(_facts, options),
    }


def _read(source: Callable[[], _Reading]) -> _Reading:
    try:
        return source()
    except FleetError as error:
        return _Reading("", error.finding.message)
    except OSError as error:
        return _Reading("", f"{error}.")


def _kernel_buffer() -> _Reading:
    return _Reading("\n".join(kernel_records(_KMSG)))


def _journal(boot: int, timeout: float) -> _Reading:
    journalctl = shutil.which("journalctl")
    if journalctl is None:
        return _Reading("", "The host has no journalctl.")
    what = ("--dmesg", f"--boot={boot}", f"--lines={_JOURNAL_LINES}")
    how = ("--output=short-iso", "--utc", "--no-pager", "--quiet")
    try:
        return _output_of(Smi((journalctl,), timeout), *what, *how)  # Smi can run any program
    except FleetError:
        return _Reading("", f"journalctl gave no answer in {timeout:g} s.")


def _nvidia_smi(options: HardwareOptions, *arguments: str) -> _Reading:
    """From the first that works, or else from the last: the driver container's, if there is one."""
    for smi in candidates(options["nvidia_smi"], options["timeout"]):
        reading = _output_of(smi, *arguments)
        if not reading.problem:
            break
    return reading


def _output_of(program: Smi, *arguments: str) -> _Reading:
    answer = program.ask(*arguments)
    if answer.exit_code:
        return _Reading(answer.text, f"Exit code {answer.exit_code}: {last_line(answer.text)}")
    return _Reading(answer.text)


def _rdma_ports(sysfs: Path) -> _Reading:
    adapters = sysfs / "class/infiniband"
    patterns = [f"*/{name}" for name in _OF_AN_ADAPTER]
    patterns += [f"*/ports/*/{name}" for name in _OF_A_PORT]
    paths: list[Path] = []
    for pattern in patterns:
        paths += adapters.glob(pattern)
    lines = []
    for path in sorted(paths):
        lines.append(f"{path.relative_to(adapters)}: {read(path) or 'unreadable'}\n")
    return _Reading("".join(lines))


def _machine(sysfs: Path) -> _Reading:
    system = os.uname()
    lines = [f"kernel: {system.release} {system.version} {system.machine}\n"]
    missing = []
    for name in _OF_THE_MACHINE:
        value = read(sysfs / "class/dmi/id" / name)
        if value is None:
            missing.append(name)
        else:
            lines.append(f"{name}: {value}\n")
    problem = None
    if missing:
        problem = f"It lacks {', '.join(missing)}. Only root can read serial numbers."
    return _Reading("".join(lines), problem)


def _facts(options: HardwareOptions) -> _Reading:
    hardware = gather(options)
    problem = None
    if not hardware.facts["gpus"]:
        problem = f"It lacks the GPUs. {hardware.findings[0].message}"
    return _Reading(json.dumps(hardware.facts, indent=2), problem)
