"""Looks through many lines at once for the few that may tell of a fault, or of a turn in training.

It only saves time: a line that it picks is parsed before anything is concluded from it.

Lines and signs are compared by their outlines: in lower case, with a 9 for each hexadecimal digit.
So the lines that differ only in a hash or an address are searched as one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import compress

from ...module_utils._common.log_lines import as_shown, decoded, encoded, may_have_syslog_colours
from ...module_utils._training_log.crash_log import LONGEST_LINE
from ...module_utils._training_log.faults import FAULT_HINTS
from ...module_utils._training_log.nans import NAN_HINTS
from ...module_utils._training_log.signs import CAUSES
from ...module_utils._training_log.steps import LANDMARK_HINTS

EVERY_SIGNS = (FAULT_HINTS, NAN_HINTS, LANDMARK_HINTS, *(signs for _cause, signs in CAUSES))

_HEX_TO_NINES = bytes.maketrans(b"012345678abcdef", b"9" * 15)
_NOT_AN_ESCAPE = re.compile(r"(?<!\\)\w")
_LEADING_LITERAL = re.compile(r"(?:[\w /:<',-](?![?*{]))*")


def _outline(lowered: str) -> bytearray:
    return bytearray(encoded(lowered)).translate(_HEX_TO_NINES)


def _searches() -> Iterator[tuple[list[bytes], re.Pattern[str]]]:
    """Each phrase and pattern for outlines, with the words without which it cannot match."""
    for signs in EVERY_SIGNS:
        for phrase in signs.phrases:
            outline = _outline(phrase).decode()
            yield _words(outline), re.compile(re.escape(outline))
        for pattern in signs.patterns:
            outline = _NOT_AN_ESCAPE.sub(lambda found: _outline(found[0]).decode(), pattern.pattern)
            literal = _LEADING_LITERAL.match(outline)
            yield _words(literal[0] if literal else ""), re.compile(outline)


def _words(literal: str) -> list[bytes]:
    """The longest is first, as it is the likeliest to be missing."""
    return sorted(literal.encode().split(), key=len, reverse=True)


_SEARCHES = list(_searches())


def suspects(shapes: list[bytes]) -> set[bytes]:
    """Takes the shapes of lines from a Block, which have one newline at most, at their end."""
    found = set()
    if max(map(len, shapes), default=0) > LONGEST_LINE:  # some patterns are quadratic in a line
        found = {shape for shape in shapes if len(shape) > LONGEST_LINE}
        shapes = [shape for shape in shapes if shape not in found]
    joined = b"".join(shapes)
    if joined.count(b"\n") < len(shapes):  # the last line of a log
        joined = b"".join(shape.rstrip(b"\n") + b"\n" for shape in shapes)
    if b"#" in joined:
        found.update(filter(may_have_syslog_colours, shapes))

    outlines = BytesIO(_outline(as_shown(decoded(joined)).lower())).readlines()
    if with_signs := _outlines_with_signs(list(set(outlines))):
        found.update(compress(shapes, map(with_signs.__contains__, outlines)))
    return found


def _outlines_with_signs(outlines: list[bytes]) -> set[bytes]:
    joined = b"".join(outlines)
    vocabulary = b" ".join(set(joined.split()))
    text = decoded(joined)
    found: set[bytes] = set()
    for words, pattern in _SEARCHES:
        if all(map(vocabulary.__contains__, words)):
            found.update(outlines[number] for number in _numbers_of_lines_with(pattern, text))
    return found


def _numbers_of_lines_with(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    start = 0
    number = 0
    while match := pattern.search(text, start):
        number += text.count("\n", start, match.start())
        yield number
        start = text.index("\n", match.start()) + 1
        number += 1
