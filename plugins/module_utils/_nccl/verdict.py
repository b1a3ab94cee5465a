"""Judges one host's part in a probe: did it finish, were the values right, by which path, and how fast."""

from __future__ import annotations

import re

from .._common.findings import Finding, Json, as_dicts, errors, failure
from .._common.text import last_line
from .debug_log import TRANSPORTS
from .outcome import Outcome, Reading

_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: ?)?([\w.]*(?:Error|Exception): .+|.*No module named .+)$", re.MULTILINE)


def judge(host: str, outcome: Outcome, peers: int, options: Json) -> Json:
    if outcome.fault:
        return host_result("fail", [outcome.fault.on(host)])
    reading = Reading.of(outcome.log)
    transport = "socket" if options["backend"] == "gloo" and peers else reading.nccl.transport
    findings = [*reading.nccl.problems(), *_completion(host, outcome, reading, options)]
    verdict = "pass"
    if not errors(findings) and not peers and options["require"] != "any":
        verdict = "inconclusive"
        message = f"{host} had no peer, so nothing is known of its path to other nodes."
        findings.append(Finding("nccl_no_peer", message, "Check at least two hosts together.", "warning"))
    elif not errors(findings):
        findings += [*_path(host, reading, transport, options), *_bandwidth(host, reading, options)]
    findings = [finding.on(host) for finding in findings]
    measured = {"transport": transport, "busbw_gbs": reading.busbw_gbs, "nccl_version": reading.nccl.version}
    return {**host_result("fail" if errors(findings) else verdict, findings), **measured}


def host_result(verdict: str, findings: list[Finding]) -> Json:
    result = {"changed": False, "verdict": verdict, "transport": "unknown", "busbw_gbs": None}
    if verdict == "fail":
        return {**result, **failure(findings)}
    if verdict == "skipped":
        result.update(skipped=True, msg=findings[0].message)
    return {**result, "findings": as_dicts(findings)}


def _completion(host: str, outcome: Outcome, reading: Reading, options: Json) -> list[Finding]:
    if reading.wrong:
        message = f"{reading.wrong:,} values that {host} received were wrong."
        return [Finding("nccl_wrong_values", message, "Do not train here: test the GPUs' memory and the adapters.")]
    if outcome.exit_code is None:
        stage = "a collective hung" if reading.joined else "its ranks never met their peers"
        message = f"The probe on {host} did not finish within {options['timeout']} s: {stage}."
        return [Finding("nccl_timeout", message, "Check the network between the hosts, and read the probe's log.")]
    if outcome.exit_code or not reading.complete:
        raised = _EXCEPTION.search(outcome.log)
        said = raised[1][:300] if raised else last_line(outcome.log) or "it printed nothing"
        message = f"The probe on {host} exited with {outcome.exit_code} before it was through: {said}"
        return [Finding("nccl_probe_failed", message, "Read the probe's log; it needs PyTorch, and CUDA for NCCL.")]
    return []


def _path(host: str, reading: Reading, transport: str, options: Json) -> list[Finding]:
    require = options["require"]
    if require == "any" or (transport in TRANSPORTS and TRANSPORTS.index(transport) >= TRANSPORTS.index(require)):
        return []
    if options["backend"] == "gloo":
        message = f"gloo uses TCP, so it cannot show that {host} has {require}."
        return [Finding("nccl_socket", message, "Use backend: nccl, or set require: any.")]
    if transport in TRANSPORTS:
        return [reading.nccl.slow_path("error")]
    message = f"NCCL logged no channel from {host} to another node, so {require} is not proved."
    return [Finding("nccl_no_evidence", message, "Check that nothing in the image redirects NCCL's debug output.")]


def _bandwidth(host: str, reading: Reading, options: Json) -> list[Finding]:
    floor, seen = options["min_busbw_gbs"], reading.busbw_gbs or 0
    if not floor or seen >= floor:
        return []
    message = f"The all-reduce on {host} reached {seen:.3g} GB/s of bus bandwidth; at least {floor:g} is expected."
    return [Finding("nccl_slow", message, "Check the rates of the fabric ports, the PCIe links and ACS.")]
