"""Looks through many lines at once for the few that may tell of a fault, or of a turn in training.

It only saves time: a line that it picks is parsed before anything is concluded from it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...module_utils._common.log_lines import as_shown, decoded, encoded, may_have_syslog_colours
from ...module_utils._training_log.crash_log import LONGEST_LINE
from ...module_utils._training_log.faults import FAULT_HINTS
from ...module_utils._training_log.nans import NAN_HINTS
from ...module_utils._training_log.signs import CAUSES
from ...module_utils._training_log.steps import LANDMARK_HINTS

EVERY_SIGNS = (FAULT_HINTS, NAN_HINTS, LANDMARK_HINTS, *(signs for _cause, signs in CAUSES))

# Without these, hashes, addresses and numbers leave no word behind.
_NOT_TELLING = bytes(set(range(256)) - set(b"ghijklmnopqrstuvwxyz \n"))
_LEADING_LITERAL = re.compile(r"(?:[\w /:<',-](?![?*{]))*")


def _words(text: str) -> list[bytes]:
    return encoded(text).translate(None, _NOT_TELLING).split()


def _searches() -> Iterator[tuple[list[bytes], re.Pattern[str]]]:
    """Each phrase and pattern, with the words without which it cannot match."""
    for signs in EVERY_SIGNS:
        for_shapes = signs.for_shapes()
        for phrase in for_shapes.phrases:
            yield _words(phrase), re.compile(re.escape(phrase))
        for pattern in for_shapes.patterns:
            literal = _LEADING_LITERAL.match(pattern.pattern)
            yield _words(literal[0] if literal else ""), pattern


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
    if may_have_syslog_colours(joined):
        found.update(filter(may_have_syslog_colours, shapes))

    text = as_shown(decoded(joined)).lower()
    vocabulary = b" ".join(set(_words(text)))
    for words, pattern in _SEARCHES:
        if all(map(vocabulary.__contains__, words)):
            found.update(shapes[number] for number in _numbers_of_lines_with(pattern, text))
    return found


def _numbers_of_lines_with(pattern: re.Pattern[str], text: str) -> Iterator[int]:
    start = 0
    number = 0
    while match := pattern.search(text, start):
        number += text.count("\n", start, match.start())
        yield number
        start = text.index("\n", match.start()) + 1
        number += 1
