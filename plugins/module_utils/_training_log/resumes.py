"""Whether a clean line in lower case tells of a resume, and from which step."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .counters import number_of

_MAY_RESUME = re.compile(r"resum|restor|load|continu|start|recover|fast-forward|found")
_RESUME = re.compile(
    r"(?<![\w/.-])(?:(?:auto-?)?resum(?:e|es|ed|ing)|restor(?:e|ed|ing)|recover(?:ed|ing) from"
    r"|fast-forward(?:ed|ing)?|continu(?:e|ed|ing)(?: \w+)? (?:from|at|with)"
    r"|(?:re)?load(?:ed|ing)?(?=.*(?:checkpoint|ckpt|snapshot|(?:state|model|weights|from).*step))"
    r"|found(?: \w+){0,2} (?:checkpoint|snapshot)"
    r"|(?P<start>(?:re)?start(?:s|ed|ing)?(?: \w+){0,2} (?:from|at)))(?![\w/=\])-]|\.\w)"
    r"|(?:checkpoint|ckpt|snapshot)\b.*\b(?:loaded|restored)\b"
    r"|\bresumed?_(?:from_checkpoint|step|from)\b"
)
_NO_RESUME = re.compile(r"\b(?:no|not|cannot|can't|unable|failed|skipping)\b|\bto resume\b")
_RESUMED_STEP = re.compile(
    r"(?<![a-z])(?<!max_)(?<!save_)(?:step|iter(?:ation|_num)?)['\"]?[ =:#_(-]*"
    r"(?P<value>\d{1,3}(?:,\d{3})+|\d{1,15})(?!\d)"
)
_RESUMED_COUNT = re.compile(r"(?:@|\bat|\bafter) (?P<value>\d{1,15}) (?:updates|steps|iterations)")
_CHECKPOINT_NAME = re.compile(r"(?:checkpoint-|ckpt[-_]|-ba|model_(?=\d{7}))(?P<value>\d{1,15})\b")


@dataclass
class Resume:
    step: int | None  # None where the line names only a file


def resume_in(line: str) -> Resume | None:
    if not _MAY_RESUME.search(line):
        return None
    verb = _RESUME.search(line)
    if verb is None:
        return None
    named = _RESUMED_STEP.search(line)
    if named and named.end() <= verb.start() and "loss" in line[: verb.start()]:
        return None  # a training step with a remark at its end
    named = named or _RESUMED_COUNT.search(line) or _CHECKPOINT_NAME.search(line)
    if named is None and verb["start"]:
        return None
    if named is None or _NO_RESUME.search(line, 0, max(verb.end(), named.start())):
        return Resume(None)
    step = number_of(named["value"])
    if verb["start"] and step <= 1:  # a fresh start
        return Resume(None)
    return Resume(step)
