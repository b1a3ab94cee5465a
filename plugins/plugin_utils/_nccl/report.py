"""A check's results: for Ansible, for people, and for CI."""

from __future__ import annotations

from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, tostring

from ...module_utils._common.findings import Finding, Json, as_dicts, errors, failure
from ...module_utils._common.text import count, table
from .conclusions import Conclusion
from .verdict import Judged

_PASSES_SHOWN = 16  # beyond so many, only the slowest are listed


def host_result(conclusion: Conclusion) -> Json:
    measured = {
        name: value for name, value in asdict(conclusion.measurement).items() if name != "findings"
    }
    result = {"changed": False, "verdict": conclusion.verdict, **measured, "log": conclusion.log}
    if errors(conclusion.findings):
        return {**result, **failure(conclusion.findings)}
    if conclusion.verdict == "skipped":
        result.update(skipped=True, msg=conclusion.findings[0].message)
    return {**result, "findings": as_dicts(conclusion.findings)}


def apply_coverage(conclusions: dict[str, Conclusion], least_percent: float) -> float:
    """The share of hosts that were not skipped. Below `least_percent`, no pass stands."""
    probed = [each for each in conclusions.values() if each.verdict != "skipped"]
    coverage = 100 * len(probed) / max(len(conclusions), 1)
    if coverage < least_percent:
        message = f"Only {len(probed)} of {count(len(conclusions), 'host')} could be checked; {least_percent:g}% must be."
        for conclusion in probed or conclusions.values():
            if conclusion.verdict != "fail":
                conclusion.verdict = "inconclusive" if probed else "skipped"
                conclusion.findings.append(
                    Finding("nccl_coverage", message, "Check again when more are idle.")
                )
    return coverage


def overall(conclusions: dict[str, Conclusion]) -> str:
    verdicts = {each.verdict for each in conclusions.values()}
    return next(
        (verdict for verdict in ("fail", "inconclusive", "pass") if verdict in verdicts),
        "inconclusive",
    )


def trial_record(judged: Judged) -> Json:
    faults = [] if judged.passed else judged.faults(judged.trial.hosts[0])
    return {
        "round": judged.round,
        "hosts": list(judged.trial.hosts),
        "hca": judged.trial.hca,
        "passed": judged.passed,
        "busbw_gbs": judged.busbw_gbs,
        "codes": [finding.code for finding in faults],
        "logs": judged.logs,
    }


def verdict_table(results: dict[str, Json]) -> list[str]:
    passed = sorted(
        (host for host in results if results[host]["verdict"] == "pass"),
        key=lambda host: results[host]["busbw_gbs"] or 0,
    )
    hidden = set(passed[_PASSES_SHOWN:])
    rows = [("HOST", "VERDICT", "TRANSPORT", "BUS GB/S", "WHY")]
    for host, result in results.items():
        if host not in hidden:
            bandwidth = "-" if result["busbw_gbs"] is None else f"{result['busbw_gbs']:.3g}"
            transport = "-" if result["transport"] == "unknown" else result["transport"]
            why = result["findings"][0]["message"] if result["verdict"] != "pass" else ""
            rows.append((host, result["verdict"], transport, bandwidth, why))
    return [*table(rows), *([f"{count(len(hidden), 'faster host')} passed too."] if hidden else [])]


def junit(results: dict[str, Json], timestamp: str) -> str:
    suite = Element("testsuite", name="nccl_check", timestamp=timestamp, tests=str(len(results)))
    for host, result in results.items():
        case = SubElement(suite, "testcase", classname="nccl_check", name=_legal(host))
        said = [_legal(str(Finding(**finding))) for finding in result["findings"]]
        if result["verdict"] != "pass" or result.get("failed"):
            tag = (
                "failure"
                if result["verdict"] == "fail"
                else "error"
                if result.get("failed")
                else "skipped"
            )
            SubElement(case, tag, message=said[0]).text = "\n".join(said)
        SubElement(
            case, "system-out"
        ).text = f"transport {result['transport']}, bus GB/s {result['busbw_gbs']}"
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"*/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _legal(text: str) -> str:
    """XML cannot hold the control characters that logs do."""
    return "".join(filter(str.isprintable, text))
