"""A page for each module, filter and inventory plugin, from its own documentation."""

import json
import re
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring

from tests.lab.paths import CHECKOUT

_KINDS = {"modules": "Modules", "filter": "Filters", "inventory": "Inventory"}
_MARKUP = re.compile(r"\b(RV|[CEMOPV])\(([^)]*)\)")


class _Entry(TypedDict):
    """An option or a result, as Ansible's documentation has it."""

    description: str | list[str]
    type: NotRequired[str]
    required: NotRequired[bool]
    choices: NotRequired[list[object]]
    default: NotRequired[object]
    suboptions: NotRequired[dict[str, "_Entry"]]  # of an option
    contains: NotRequired[dict[str, "_Entry"]]  # of a result


def pages() -> dict[str, str]:
    found = {}
    index = ["# Reference"]
    for folder, title in _KINDS.items():
        index += ["", f"## {title}", ""]
        for path in sorted((CHECKOUT / "plugins" / folder).glob("[a-z]*.py")):
            about, examples, returned, _ = get_docstring(
                str(path), fragment_loader, plugin_type=folder.removesuffix("s")
            )
            index.append(f"- [{path.stem}]({path.stem}.md): {about['short_description']}")
            lines = [f"# {path.stem}", "", _text(about["description"])]
            lines += _table("Options", about.get("options"))
            lines += _table("Results", returned)
            lines += ["", "```yaml", examples.strip(), "```", ""]
            found[f"reference/{path.stem}.md"] = "\n".join(lines)
    found["reference/README.md"] = "\n".join([*index, ""])
    return found


def _table(title: str, entries: dict[str, _Entry] | None) -> list[str]:
    if not entries:
        return []
    return ["", f"| {title} | Type | |", "| --- | --- | --- |", *_rows(entries, "")]


def _rows(entries: dict[str, _Entry], prefix: str) -> Iterator[str]:
    """The required ones come first, and each is followed by those that it holds."""
    for name in sorted(entries, key=lambda name: (not entries[name].get("required"), name)):
        entry = entries[name]
        yield f"| `{prefix}{name}` | {entry.get('type', 'str')} | {_explanation(entry)} |"
        nested = entry.get("suboptions") or entry.get("contains") or {}
        yield from _rows(nested, f"{prefix}{name}.")


def _explanation(entry: _Entry) -> str:
    sentences = [_text(entry["description"])]
    if entry.get("required"):
        sentences.append("Required.")
    if choices := entry.get("choices"):
        listed = ", ".join(f"`{choice}`" for choice in choices)
        sentences.append(f"One of {listed}.")
    if entry.get("default") not in (None, [], {}):
        default = json.dumps(entry["default"]).strip('"')
        sentences.append(f"Default `{default}`.")
    return " ".join(sentences)


def _text(description: str | list[str]) -> str:
    if not isinstance(description, str):
        description = " ".join(description)
    return _MARKUP.sub(_as_markdown, description)


def _as_markdown(markup: re.Match[str]) -> str:
    """Our own modules and plugins become links, and all else code."""
    kind, content = markup.groups()
    if kind in ("M", "P") and content.startswith("gpufleet"):
        name = content.removeprefix("gpufleet.ops.").partition("#")[0]
        return f"[{name}]({name}.md)"
    return f"`{content}`"
