"""What a single line says of training: a step, a loss.

Every function here takes a clean line in lower case, and remembers nothing.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from string import ascii_lowercase


class Scope(Enum):
    """What a counter counts from."""

    RUN = "the start of the run"
    EPOCH = "the start of the epoch"
    LIKELY_RUN = "the start of the run, until the log shows otherwise"
    LIKELY_EPOCH = "the start of the epoch, until the log shows otherwise"


@dataclass
class Epoch:
    number: int
    total: int | None = None
    counts_from_zero: bool = False  # False where the format does not tell


@dataclass
class Counter:
    """A number that a line gives for how far training is."""

    value: int
    scope: Scope
    total: int | None = None
    epoch: Epoch | None = None


# No fraction, time, share or list: "step: 1100.13" is DeepSpeed's timer.
_COUNT = (
    r"(?P<value>\d{1,3}(?:,\d{3})+(?!\d)|\d{1,15})(?:\.0\b)?"
    r"(?!\w|\.\d|:\d\d|%| ?(?:ms|sec|seconds)\b)"
)
_OF_TOTAL = r"(?: *(?:/|of) *(?P<total>\d[\d,]{0,18}))?"
_IS = r"['\"]?(?:\(train\))? *[=:#]? *(?:\[ *(?=\d+ *[/\]]))?"
_NUMBERED = _IS + _COUNT + _OF_TOTAL

_GLOBAL_STEP = re.compile(r"\b(?:global[_ ]?steps?|num_updates|current_steps)" + _NUMBERED)
_STEP = re.compile(r"\b(?:(?:train|training|cur|current)_)?step" + _NUMBERED)
_ITERATION = re.compile(r"\b(?:(?:train|cur|current)_)?iter(?:ation|_num)?" + _NUMBERED)
# Words that mean too much else to count without a loss or a total beside them.
_WEAK_WORD = re.compile(r"(?<![\w/])(?:steps|iters|it|itr|updates?)" + _NUMBERED)
_BATCH = re.compile(r"(?<![\w/])batch(?:_idx)?" + _NUMBERED)
_TORCHTUNE = re.compile(r"^\d+\|(?P<value>\d{1,15})\|loss")
_FRACTION = r"(?P<value>\d{1,15}) */ *(?P<total>\d{1,15})"
_BRACKETED = re.compile(rf"[\[(] *{_FRACTION}(?: *\( *[\d.]+%\))?[\])]")
_AFTER_EPOCH = re.compile(rf"epoch \d+(?:/\d+)?[:,]? +{_FRACTION}")

_EPOCH = re.compile(
    r"\b(?:epoch(?:\(train\))?|ep|train(?=: \[?\d+[/ ]))['\"]? *[=:#]? *\[? *"
    r"(?P<number>\d{1,9})(?![\d%]|\.\d)(?: */ *(?P<total>\d{1,9}))?"
)
# torchvision's MetricLogger and its many copies, timm, Swin, Composer, and Lightning's bars.
_COUNTS_FROM_ZERO = re.compile(r"epoch: \[\d+\]|train: \[?\d|\[epoch=|v_num")

_MAY_EVALUATE = re.compile(r"val|test|sanity|predict|inference")
_EVALUATION = re.compile(
    r"(?<![a-z])(?:eval(?:uat\w+)?|val|valid(?:at\w+)?|test(?:ing)?|sanity|predict\w*|inference)"
    r"(?![a-z]|\.py|[_/ ]?(?:loss|acc\w*|ppl)\W{1,3}\d)"
)
# What loggers put first: a run named "test" or a file eval/linear.py makes no line an evaluation.
_LOGGER_HEAD = re.compile(r".*(?:\.py:\d+\]|\binfo\b[\]:| -]+)")
_SETTING_BEFORE = re.compile(
    r"(?:\b(?:max|min|maximum|total|warm-?up|save|log|logging|decay|accumulation|every|per|best"
    r"|start|end|stop|until|micro|lr|time|num|optimization)[ .-]|--|\ds/|\dms/)$"
)
_SETTINGS = re.compile(
    r"namespace\(|dict\(|config\(|arguments\(|\bwill \w+|\bnext \w+ (?:at|in)\b"
    r"|slurmstepd|srun: |\d\((?:factor|bytes)\)"  # Slurm's job steps, and nccl-tests' sizes
    r"|^\s{2,}['\"]?\w+['\"]? ?[:=] ?\d+,?\s*$"
)
_STAGE_TITLE = re.compile(r"\]?(?::|\.| -) +[a-z]+ [^\d=]*$|\]?: +[a-z]+ing\b[^=:]*$")
_HOUSEKEEPING = re.compile(r"checkpoint|ckpt|snapshot|\bsav|\bupload|\bwarn|\bdelet|\bremov")

_LOSS = re.compile(
    r"loss(?:/train(?:/total)?|_step| train)?['\"]? *[=:]? *['\"]?(?:tensor\()?"
    r"(?P<value>-?(?:\d+\.?\d*(?:e[+-]?\d+)?|nan|inf))(?![\w%])"
)
_WHOLE_LOSSES = ("", "train", "training", "total", "lm")
_OTHER_LOSSES = ("val", "valid", "validation", "eval", "test", "dev", "best")


def counter_in(line: str, *, has_loss: bool) -> Counter | None:
    """The best of the line's counters, unless it is a setting or belongs to an evaluation."""
    found = _named_counter(line, has_loss) or _unnamed_counter(line, has_loss)
    if found is None:
        return None
    match, scope = found
    if is_evaluation(line[: match.start()]):
        return None
    if not has_loss and (_SETTINGS.search(line) or _STAGE_TITLE.match(line, match.end())):
        return None

    counter = Counter(number_of(match["value"]), scope)
    total = match.groupdict().get("total")
    if total and scope is not Scope.RUN:
        counter.total = number_of(total)
        counter.epoch = epoch_in(line)
    return counter


def epoch_in(line: str) -> Epoch | None:
    found = _EPOCH.search(line)
    if found is None:
        return None
    total = int(found["total"]) if found["total"] else None
    return Epoch(int(found["number"]), total, bool(_COUNTS_FROM_ZERO.search(line)))


def is_evaluation(words_before: str) -> bool:
    if not _MAY_EVALUATE.search(words_before):
        return False
    head = _LOGGER_HEAD.match(words_before)
    return bool(_EVALUATION.search(words_before, head.end() if head else 0))


def is_housekeeping(line: str) -> bool:
    """A save or a warning can name a step that is long past."""
    return bool(_HOUSEKEEPING.search(line))


def loss_in(line: str) -> float | None:
    """The training loss, which may be NaN. The whole loss is preferred to its terms."""
    if "loss" not in line:
        return None
    term = None
    for found in _LOSS.finditer(line):
        before = line[: found.start()]
        name = _last_word(before)
        if name in _OTHER_LOSSES or is_evaluation(before):
            continue
        if name in _WHOLE_LOSSES:
            return float(found["value"])
        if term is None:
            term = float(found["value"])
    return term


def _named_counter(line: str, has_loss: bool) -> tuple[re.Match[str], Scope] | None:
    may_be_global = "global" in line or "num_updates" in line or "current_steps" in line
    if may_be_global and (found := _first_counter(_GLOBAL_STEP, line)):
        return found, Scope.RUN
    if "step" in line and (found := _first_counter(_STEP, line)):
        return found, Scope.LIKELY_RUN
    if "iter" in line and (found := _first_counter(_ITERATION, line)):
        return found, Scope.LIKELY_RUN
    if "batch" in line and (found := _batch_counter(line, has_loss)):
        return found, Scope.LIKELY_EPOCH
    if has_loss and (found := _first_counter(_WEAK_WORD, line)):
        return found, Scope.LIKELY_RUN
    return None


def _batch_counter(line: str, has_loss: bool) -> re.Match[str] | None:
    """A number after "batch" is as often its size."""
    found = _first_counter(_BATCH, line)
    if found is None:
        return None
    if found["total"] and (has_loss or "epoch" in line or "[batch=" in line):
        return found
    if has_loss and found.start() < line.find("loss"):
        return found
    return None


def _unnamed_counter(line: str, has_loss: bool) -> tuple[re.Match[str], Scope] | None:
    """[ 3280/125000] is also how compilers and copies count, so the line must be about training."""
    if not has_loss and not ("eta: " in line and ("train" in line or "epoch" in line)):
        return None
    if found := _TORCHTUNE.match(line):
        return found, Scope.RUN
    if found := _AFTER_EPOCH.search(line):
        return found, Scope.EPOCH
    epoch = _EPOCH.search(line)
    for found in _BRACKETED.finditer(line):
        is_the_epoch = epoch is not None and epoch.start("number") == found.start("value")
        if not is_the_epoch:
            return found, Scope.EPOCH
    return None


def _first_counter(pattern: re.Pattern[str], line: str) -> re.Match[str] | None:
    for found in pattern.finditer(line):
        start = found.start()
        if start == 0 or not _SETTING_BEFORE.search(line, max(start - 16, 0), start):
            return found
    return None


def _last_word(text: str) -> str:
    """The "val" of val_loss, val/loss and "val loss"."""
    if text.endswith(("_", "/", " ", "-")):
        text = text[:-1]
    return text[len(text.rstrip(ascii_lowercase)) :]


def number_of(digits: str) -> int:
    return int(digits.replace(",", ""))
