"""Judges logs that users already have, in constant memory."""

from __future__ import annotations

import glob
import gzip
import os
import zlib
from collections.abc import Iterator

from ...module_utils._common.findings import Finding, FleetError, Json, errors
from ...module_utils._common.log_lines import clean_lines
from .conclusions import Conclusion
from .outcome import Reading
from .verdict import Measurement, too_slow, wrong_path, wrong_values

_LONGEST_LINE = 1 << 14


def judge_files(options: Json) -> Conclusion:
    """All the files are taken for one job."""
    reading, where = Reading(), "in these logs"
    for path in _files(options["logs"]):
        try:
            _read_file(path, reading)
        except (OSError, EOFError, zlib.error) as error:
            raise FleetError(
                "log_unreadable", f"{path} cannot be read: {error}.", "Correct logs."
            ) from error
    findings = [*reading.nccl.problems(), *wrong_values(reading, where)]
    findings += reading.nccl.untested_fabric()
    if reading.started and not reading.complete:
        findings.append(
            Finding(
                "nccl_probe_failed",
                f"The probe {where} did not finish.",
                "Read the end of its log.",
            )
        )
    says_nothing = reading.nccl.transport == "unknown" and not reading.busbw_gbs
    findings += wrong_path(
        reading,
        "rdma" if says_nothing and options["require"] == "any" else options["require"],
        where,
    )
    findings += too_slow(reading, options["min_busbw_gbs"], where)
    codes = {finding.code for finding in errors(findings)}
    verdict = "fail" if codes - {"nccl_no_evidence"} else "inconclusive" if codes else "pass"
    measured = Measurement(
        reading.nccl.transport,
        reading.busbw_gbs,
        options["min_busbw_gbs"],
        reading.peaks,
        reading.nccl.version,
    )
    return Conclusion(verdict, findings, measured)


def _read_file(path: str, reading: Reading) -> None:
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8", errors="replace") as file:
        while line := file.readline(_LONGEST_LINE):
            if "NCCL INFO" in line:  # most of a log, and its readers clean what they need
                reading.read(line)
                continue
            for cleaned in clean_lines(line):
                reading.read(cleaned)


def _files(patterns: list[str]) -> Iterator[str]:
    for pattern in patterns:
        expanded = os.path.join(glob.escape(pattern), "*") if os.path.isdir(pattern) else pattern
        found = (
            [pattern]
            if os.path.isfile(pattern)
            else sorted(filter(os.path.isfile, glob.glob(expanded)))
        )
        if not found:
            raise FleetError(
                "log_unreadable", f"No file on the controller matches {pattern}.", "Correct logs."
            )
        yield from found
