"""The findings that the source spells out, each with its fixes."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from tests.lab.paths import CHECKOUT

_INTRODUCTION = """\
# Finding codes

A finding's message names what was seen, and comes with the fix for that case. These are the fixes by code. The codes \
of [health](health.md), the [NCCL check](nccl.md), [the preflight](training.md#starting-and-stopping) and \
[jobs](scheduling.md#checks) are also explained on their own pages, some of them only there.

| Code | Fix |
| --- | --- |
"""


def page() -> str:
    fixes: dict[str, set[str]] = defaultdict(set)
    for path in (CHECKOUT / "plugins").rglob("*.py"):
        for code, fix in _findings(ast.parse(path.read_text()), {}):
            fixes[code].add(fix)
    fixes["bad_option"] = {"Correct the option that the message names."}
    rows = (
        f"| `{code}` | {'<br>'.join(sorted(each)).replace('|', '&#124;')} |\n" for code, each in sorted(fixes.items())
    )
    return _INTRODUCTION + "".join(rows)


def _findings(node: ast.AST, texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    """`texts` has what each variable was last given."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            texts[name] = _text(value, texts)
        case ast.Call(func=ast.Name(id="Finding" | "FleetError"), args=[ast.Constant(value=str(code)), _, fix, *_]):
            if text := _text(fix, texts).strip("… "):
                yield code, text
    for child in ast.iter_child_nodes(node):
        yield from _findings(child, texts)


def _text(node: ast.AST, texts: dict[str, str]) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(_text(part, texts) for part in parts)
        case ast.Name(id=name):
            return texts.get(name, "…")
    return "…"
