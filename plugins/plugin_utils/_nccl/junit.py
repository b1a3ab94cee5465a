"""A check's results for CI: JUnit XML, with a test case for each host."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from ...module_utils._common.findings import from_dicts
from .results import HostResult


def junit_xml(results: dict[str, HostResult], timestamp: str) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="nccl_check", timestamp=timestamp)
    for host, result in results.items():
        suite.append(_test_case(host, result))
    suite.set("tests", str(len(results)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", str(len(suite.findall("*/error"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _test_case(host: str, result: HostResult) -> Element:
    case = Element("testcase", classname="nccl_check", name=_printable(host))
    tag = _tag_unless_passed(result)
    if tag:
        lines = [_printable(str(finding)) for finding in from_dicts(result["findings"])]
        reason = SubElement(case, tag, message=lines[0])
        reason.text = "\n".join(lines)
    output = SubElement(case, "system-out")
    output.text = f"transport {result['transport']}, bus GB/s {result['busbw_gbs']}"
    return case


def _tag_unless_passed(result: HostResult) -> str | None:
    if result["verdict"] == "fail":
        return "failure"
    if result.get("failed"):
        return "error"
    if result["verdict"] != "pass":
        return "skipped"
    return None


def _printable(text: str) -> str:
    """XML cannot hold the control characters that logs do."""
    return "".join(filter(str.isprintable, text))
