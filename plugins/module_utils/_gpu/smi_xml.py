"""Reads `nvidia-smi -q -x` into a tree."""

from __future__ import annotations

import re
from html import escape, unescape
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .._common.findings import FleetError

_DOCUMENT = re.compile(r"<nvidia_smi_log>.*</nvidia_smi_log>", re.DOTALL)
_PROCESS_NAME = re.compile(r"(?<=<process_name>).*?(?=</process_name>)", re.DOTALL)


def xml_tree(output: str) -> Element:
    """Warnings may stand around the document. Raises FleetError if there is no whole one."""
    if not output.strip():
        raise _unreadable("nothing")
    document = _DOCUMENT.search(output)
    if not document:
        raise _unreadable(f"{len(output)} characters that are no whole XML document")
    try:
        return ElementTree.fromstring(_PROCESS_NAME.sub(_escape_name, document[0]))
    except ElementTree.ParseError as error:
        raise _unreadable(f"malformed XML ({error})") from None


def _escape_name(name: re.Match[str]) -> str:
    """Drivers print a process's name as it is, whatever it holds."""
    printable = filter(str.isprintable, unescape(name[0]))
    return escape("".join(printable))


def _unreadable(seen: str) -> FleetError:
    fix = (
        "Run it on the host and look for NVRM lines in `dmesg`; "
        "reboot the host if it still breaks off."
    )
    return FleetError("smi_unreadable", f"`nvidia-smi -q -x` printed {seen}.", fix)
