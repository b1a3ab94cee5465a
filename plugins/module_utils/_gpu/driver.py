"""Asks the NVIDIA driver for its GPUs, and says what is wrong if it cannot answer."""

from __future__ import annotations

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from .._common.findings import Finding, FleetError
from .._common.text import last_line, some
from .hardware import DriverFacts, Gpu
from .smi import Answer, Smi
from .smi_errors import NO_GPUS_FIX, error_of, known_error
from .smi_output import describe, is_whole
from .smi_text import text_tree
from .smi_xml import xml_tree


@dataclass
class Driver:
    facts: DriverFacts
    smi: Smi | None  # the one that answered
    findings: list[Finding]


def read_driver(programs: list[Smi]) -> Driver:
    """What the first program that works says. It has at least one GPU, and only warnings.

    If none works, raises the last one's FleetError: the driver container's, where there is one.
    """
    for smi in programs[:-1]:
        try:
            return _read(smi)
        except FleetError as error:
            if error.finding.code == "smi_timeout":  # the next would hang on the same driver
                raise
    return _read(programs[-1])


def _read(smi: Smi) -> Driver:
    findings = []
    answer = smi.ask("-q", "-x")
    try:
        tree = xml_tree(answer.text)
    except FleetError as unreadable:
        tree = _plain_tree_instead(smi, answer, unreadable)
        message = f"{unreadable.finding.message} Its plain output was read instead."
        findings.append(Finding("smi_unreadable", message, "Upgrade the driver.", "warning"))

    listing = ""
    if tree.find("gpu/mig_devices/mig_device") is not None:
        listing = smi.ask("-L").text
    facts = describe(tree, listing)
    if not facts["gpus"]:
        raise FleetError("no_gpus", "The NVIDIA driver sees no GPU.", NO_GPUS_FIX)

    if answer.exit_code:
        findings.append(_complaint(answer))
    for gpu in facts["gpus"]:
        missing = _missing_fields(gpu)
        if missing:
            findings.append(_fields_missing(gpu, missing))
    return Driver(facts, smi, findings)


def _plain_tree_instead(smi: Smi, xml_answer: Answer, unreadable: FleetError) -> Element:
    """Some working drivers print malformed XML. For one that does not work, raises why."""
    if xml_answer.exit_code or known_error(xml_answer.text):
        raise error_of(xml_answer) from None

    tree = text_tree(smi.ask("-q").text)
    if not is_whole(tree):
        raise unreadable
    return tree


def _complaint(answer: Answer) -> Finding:
    beside_xml = [line for line in answer.text.splitlines() if not line.lstrip().startswith("<")]
    said = last_line("\n".join(beside_xml)) or "no message"
    message = f"nvidia-smi answered, but exited with {answer.exit_code}: {said}"
    return Finding("smi_complaint", message, "Run nvidia-smi on the host to see more.", "warning")


def _missing_fields(gpu: Gpu) -> list[str]:
    missing: list[str] = []
    for name in ("name", "uuid", "memory_mib", "mig_enabled"):
        if gpu[name] is None:
            missing.append(name)
    if any(device["profile"] is None for device in gpu["mig_devices"]):
        missing.append("MIG profile")
    return missing


def _fields_missing(gpu: Gpu, missing: list[str]) -> Finding:
    message = (
        f"The driver reports no {some(missing)} for GPU {gpu['index']}, "
        "so its labels cannot be trusted."
    )
    fix = (
        "See what `nvidia-smi -q` says of it, as root; a GPU that shows errors there needs a reset."
    )
    return Finding("gpu_fields_missing", message, fix, "warning")
