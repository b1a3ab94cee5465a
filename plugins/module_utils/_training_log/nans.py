"""Whether a clean line in lower case tells of a loss or a gradient that is no number."""

from __future__ import annotations

import re

from .signs import DIVERGED, Signs

# This ends a running attempt.
_NAN_DETECTED = re.compile(
    r"(?<!\bno )(?<!\b0 )\bnan (?:or inf )?(?:was |is )?detected\b"
    r"(?!\W{0,3}(?:false|0|no)\b)"
)
# This only explains an attempt that has failed, as healthy logs say such things too.
_NAN_MENTIONED = re.compile(
    r"\bnan encountered|(?<!\bno )\b(?:detected|found|encountered) nan\b|returned nan values"
    r"|\bloss (?:is|became|=) ?(?:nan|-?inf)\b|\bunexpected result (?:nan|inf)\b"
    r"|\bnon-finite (?:loss|state)(?!\W{0,3}(?:true|false))"
)
_NAN_ALARM = re.compile(r"nan|inf\b|finite|minimum|invalid loss")
_NAN_RAISED = re.compile(r"(?<![\w'\"/.-])(?:nans?|non-?finite)(?![\w'\"/-])")
_HARMLESS_NAN = re.compile(r"skip|overflow|loss.scal|\bbest\b.*\binf\b")

# Every line that tells of a NaN has one of these in it, unless it is an exception.
NAN_HINTS = Signs(
    *DIVERGED,
    "nan encountered",
    "detected nan",
    "found nan",
    "encountered nan",
    "returned nan values",
    "unexpected result ",
    "non-finite ",
    patterns=(r"nan (?:or inf )?(?:was |is )?detected", r"loss (?:is|became|=) ?(?:nan|-?inf)"),
)


def detects_nan(lowered: str) -> bool:
    if "detected" not in lowered:
        return False
    return bool(_NAN_DETECTED.search(lowered)) and not _HARMLESS_NAN.search(lowered)


def explains_by_nan(lowered: str, is_unexplained_exception: bool) -> bool:
    if not _NAN_ALARM.search(lowered):
        return False
    if any(phrase in lowered for phrase in DIVERGED):
        return True
    if is_unexplained_exception and _NAN_RAISED.search(lowered):
        return True
    return bool(_NAN_MENTIONED.search(lowered)) and not _HARMLESS_NAN.search(lowered)
