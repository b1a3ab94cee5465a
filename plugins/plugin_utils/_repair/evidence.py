"""Packs what is known of a host's fault into one archive for the vendor."""

from __future__ import annotations

import io
import json
import re
import secrets
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._common import state
from ...module_utils._common.findings import Finding, FleetError, as_dicts
from ...module_utils._common.module import request
from ...module_utils._common.text import some
from ...module_utils._repair.evidence import HostEvidence, read_evidence
from .._common.fleet import Answer, Fleet, ask
from .._history.reading import histories
from .node_module import NODE_MODULE, hardware_options

_REPORTING_SECONDS = 60  # beyond the timeout of the commands on the host
_PRIVATE = 0o600
_WHOLE_HOST = "everything on the host"


@dataclass
class Evidence:
    path: str | None  # on the controller; None if it could not be written, which is an error
    findings: list[Finding]


def collect_evidence(
    fleet: Fleet, hosts: list[str], findings: Mapping[str, list[Finding]], folder: Path
) -> dict[str, Evidence]:
    """Writes a new archive for each host, also for one that does not answer."""
    options = {host: hardware_options(fleet, host) for host in hosts}
    requests = {host: request(read_evidence, options=options[host]) for host in hosts}
    slowest_call = max((each["timeout"] for each in options.values()), default=0)
    answers = ask(fleet, NODE_MODULE, requests, timeout=round(slowest_call) + _REPORTING_SECONDS)
    contents = {host: _from_host(answers[host]) for host in hosts}
    _add_histories(fleet, contents)

    collected = {}
    for host, content in contents.items():
        content["files"]["findings.json"] = _as_json(as_dicts(findings.get(host, [])))
        try:
            path = _write_archive(host, content, folder)
        except OSError as error:
            message = f"The evidence of {host} cannot be written on the controller: {error}."
            fix = f"Check the free space and the permissions of {folder}."
            collected[host] = Evidence(None, [Finding("os_error", message, fix, host=host)])
        else:
            collected[host] = Evidence(str(path), _gaps(host, content, path))
    return collected


def _from_host(answer: Answer[HostEvidence]) -> HostEvidence:
    if answer.reply is None:
        return HostEvidence(files={}, unread={_WHOLE_HOST: answer.findings[0].message})
    return answer.reply


def _add_histories(fleet: Fleet, contents: dict[str, HostEvidence]) -> None:
    try:
        history_of = histories(fleet, list(contents))
    except FleetError as error:
        for content in contents.values():
            content["unread"]["history.json"] = error.finding.message
        return
    for host, content in contents.items():
        content["files"]["history.json"] = _as_json(history_of[host]["events"])


def _write_archive(host: str, content: HostEvidence, folder: Path) -> Path:
    now = time.time()
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    name = f"{_as_file_name(host)}-{stamp}-{secrets.token_hex(2)}"
    files = {"README.txt": _readme(host, stamp, content), **content["files"]}

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for file_name, text in files.items():
            data = text.encode(errors="replace")
            member = tarfile.TarInfo(f"{name}/{_as_file_name(file_name)}")
            member.size = len(data)
            member.mtime = int(now)
            member.mode = _PRIVATE
            archive.addfile(member, io.BytesIO(data))

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{name}.tar.gz"
    state.write_atomically(path, packed.getvalue(), _PRIVATE)
    return path


def _readme(host: str, stamp: str, content: HostEvidence) -> str:
    lines = [f"The state of {host} at {stamp}, before its repair.", ""]
    if content["unread"]:
        lines.append("Missing, or not whole:")
        lines += [f"  {name}: {why}" for name, why in content["unread"].items()]
        lines.append("")
    lines.append("NVIDIA may also ask for what nvidia-bug-report.sh writes, run as root.")
    return "\n".join(lines) + "\n"


def _gaps(host: str, content: HostEvidence, path: Path) -> list[Finding]:
    """Few hosts have every source, so only the lack of a main one is worth a warning."""
    whole = content["files"].keys() - content["unread"].keys()
    lacking = []
    if whole.isdisjoint(["kernel.log", "journal-this-boot.log"]):
        lacking.append("the kernel log")
    if whole.isdisjoint(["nvidia-smi-q.txt", "nvidia-smi-q.xml"]):
        lacking.append("`nvidia-smi -q`")
    if not lacking:
        return []
    message = f"The evidence of {host} lacks {some(lacking)}."
    fix = f"README.txt in {path} says why."
    return [Finding("evidence_incomplete", message, fix, "warning", host)]


def _as_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)


def _as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
