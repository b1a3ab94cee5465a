"""The page of finding codes, made from the registry."""

import inspect
import re
from dataclasses import dataclass
from types import ModuleType
from typing import get_args

from ansible_collections.gpufleet.ops.plugins.module_utils._common.codes import every

_INTRODUCTION = """\
# Finding codes

Look up the `code` of a finding here. The finding's own message names what was seen, and its own \
fix is the one for that case.
"""
_ENTRY = re.compile(r'((?:^ *#.*\n)*) *"(\w+)",$', re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    code: str
    meaning: str
    fix: str


def domains() -> list[ModuleType]:
    modules = [value for value in vars(every).values() if isinstance(value, ModuleType)]
    return sorted(modules, key=lambda module: get_args(every.Code).index(module.Code))


def entries_of(domain: ModuleType) -> list[Entry]:
    entries = []
    for comment, code in _ENTRY.findall(inspect.getsource(domain)):
        text = " ".join(line.strip().removeprefix("# ") for line in comment.splitlines())
        meaning, _label, fix = text.partition(" Fix: ")
        entries.append(Entry(code, meaning, fix))
    return entries


def page() -> str:
    lines = [_INTRODUCTION]
    for domain in domains():
        title = str(domain.__doc__).rstrip(".")
        lines += [f"## {title}\n", "| Code | Meaning | Fix |", "| --- | --- | --- |"]
        for entry in sorted(entries_of(domain), key=lambda entry: entry.code):
            cells = [f"`{entry.code}`", entry.meaning, entry.fix]
            escaped = [cell.replace("|", "&#124;") for cell in cells]
            lines.append(f"| {' | '.join(escaped)} |")
        lines.append("")
    return "\n".join(lines)
