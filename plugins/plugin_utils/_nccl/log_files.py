"""Judges logs that users already have, in constant memory."""

from __future__ import annotations

import glob
import gzip
import os
import zlib
from collections.abc import Iterator
from typing import TextIO

from ...module_utils._common.findings import Finding, FleetError, errors
from ...module_utils._common.log_lines import clean_lines
from .conclusions import Conclusion
from .options import NcclOptions
from .reading import Reading
from .results import Verdict
from .verdict import Measurement, too_slow, wrong_path, wrong_values

_LONGEST_LINE = 1 << 14
_WHERE = "in these logs"


def judge_files(options: NcclOptions) -> Conclusion:
    """Takes all the files that the option `logs` names for one job.

    Raises FleetError if a pattern matches no file, or a file cannot be read.
    """
    reading = Reading()
    for pattern in options["logs"] or []:
        for path in _files_matching(pattern):
            try:
                reading.read(_lines_of(path))
            except (OSError, EOFError, zlib.error) as error:
                message = f"{path} cannot be read: {error}."
                raise FleetError("log_unreadable", message, "Correct logs.") from error
    findings = _findings(reading, options)
    measurement = Measurement.of(reading, options["min_busbw_gbs"])
    return Conclusion(_verdict(findings), findings, measurement)


def _findings(reading: Reading, options: NcclOptions) -> list[Finding]:
    findings = reading.nccl.problems()
    findings += wrong_values(reading, _WHERE)
    if options["require"] == "any":
        findings += reading.nccl.untested_fabric()
    if reading.ranks_started and not reading.complete:
        message = f"The probe {_WHERE} did not finish."
        findings.append(Finding("nccl_probe_failed", message, "Read the end of its log."))

    require = options["require"]
    says_nothing = reading.nccl.transport == "unknown" and not reading.busbw_gbs
    if says_nothing and require == "any":
        require = "rdma"  # no evidence is not a pass
    findings += wrong_path(reading, require, _WHERE)
    findings += too_slow(reading, options["min_busbw_gbs"], _WHERE)
    return findings


def _verdict(findings: list[Finding]) -> Verdict:
    codes = {finding.code for finding in errors(findings)}
    if not codes:
        return "pass"
    if codes <= {"nccl_no_evidence", "nccl_nvlink_only"}:
        return "inconclusive"
    return "fail"


def _lines_of(path: str) -> Iterator[str]:
    with _opened(path) as file:
        while line := file.readline(_LONGEST_LINE):
            if "NCCL INFO" in line:  # most of a log, and its readers clean what they need
                yield line.removesuffix("\n")
            else:
                yield from clean_lines(line)


def _opened(path: str) -> TextIO:
    if path.endswith(".gz"):
        return gzip.open(path, "rt", encoding="utf-8", errors="replace")
    return open(path, encoding="utf-8", errors="replace")


def _files_matching(pattern: str) -> list[str]:
    """`pattern` is a file, a folder or a glob."""
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        paths = glob.glob(os.path.join(glob.escape(pattern), "*"))
    else:
        paths = glob.glob(pattern)
    files = sorted(filter(os.path.isfile, paths))
    if not files:
        message = f"No file on the controller matches {pattern}."
        raise FleetError("log_unreadable", message, "Correct logs.")
    return files
