"""The findings that the source spells out, each with its fixes."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from ansible_collections.gpufleet.ops.plugins.module_utils._gpu import smi_errors
from ansible_collections.gpufleet.ops.plugins.module_utils._gpu.health import odd_ones
from ansible_collections.gpufleet.ops.plugins.module_utils._kube import api
from ansible_collections.gpufleet.ops.plugins.module_utils._nccl import debug_log
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling import scheduler_config
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.checks import references
from ansible_collections.gpufleet.ops.plugins.module_utils._scheduling.jobs import explain
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import preflight
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import content
from tests.lab.paths import CHECKOUT

_INTRODUCTION = """\
# Finding codes

A finding's message names what was seen, and comes with the fix for that case. These are the fixes by code. The codes \
of [health](health.md), [the preflight](training.md#starting-and-stopping) and [jobs](scheduling.md#checks) are \
also explained on their own pages.

| Code | Fix |
| --- | --- |
"""


def page() -> str:
    fixes: dict[str, set[str]] = defaultdict(set)
    for path in (CHECKOUT / "plugins").rglob("*.py"):
        for code, fix in _findings(ast.parse(path.read_text()), {}):
            fixes[code].add(fix)
    for code, fix in _in_tables():
        fixes[code].add(fix)
    fixes["bad_option"] = {"Correct the option that the message names."}
    rows = (
        f"| `{code}` | {'<br>'.join(sorted(each)).replace('|', '&#124;')} |\n" for code, each in sorted(fixes.items())
    )
    return _INTRODUCTION + "".join(rows)


def _in_tables() -> Iterator[tuple[str, str]]:
    yield from (row[1:] for row in (*smi_errors._KNOWN, *debug_log._KNOWN_ERRORS))
    yield from (*explain._WAITING.values(), *explain._EVENTS.values(), *explain._FIXES.items(), *api._REFUSALS.values())
    yield from ((code, fix) for code, (_, _, fix) in odd_ones._TRAITS.items())
    yield from ((f"node_{state}", fix) for state, (_, _, fix) in content._APART.items())
    yield from ((code, f"{fix} in logind.conf.") for code, _, fix in preflight._LOGIND.values())
    yield from ((code, "Create it, or correct the name.") for code in references._CODES.values())
    for feature in scheduler_config._FEATURES:
        yield f"volcano_lacks_{feature}", f"Set gpufleet_volcano: {{{feature}: true}}."


def _findings(node: ast.AST, texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    """`texts` has what each variable was last given."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            texts[name] = _text(value, texts)
        case ast.Call(args=[ast.Constant(value=str(code)), _, fix], func=ast.Attribute(attr="__init__")):
            yield code, _text(fix, texts)
        case ast.Call(
            func=ast.Name(id="Finding" | "FleetError" | "_stuck"), args=[ast.Constant(value=str(code)), _, fix, *_]
        ):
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
