"""A page for each module, filter and inventory plugin, from its own documentation."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ansible.plugins.loader import fragment_loader
from ansible.utils.plugin_docs import get_docstring

from tests.lab.paths import CHECKOUT

_KINDS = {"modules": "Modules", "filter": "Filters", "inventory": "Inventory"}
_MARKUP = re.compile(r"\b(RV|[CEMOPV])\(([^)]*)\)")


def pages() -> dict[str, str]:
    found, index = {}, ["# Reference"]
    for folder, title in _KINDS.items():
        index += ["", f"## {title}", ""]
        for path in sorted((CHECKOUT / "plugins" / folder).glob("[a-z]*.py")):
            about, examples, returned, _ = get_docstring(
                str(path), fragment_loader, plugin_type=folder.removesuffix("s")
            )
            index.append(f"- [{path.stem}]({path.stem}.md): {about['short_description']}")
            lines = [f"# {path.stem}", "", _text(about["description"])]
            lines += _table("Options", about.get("options")) + _table("Results", returned)
            found[f"reference/{path.stem}.md"] = "\n".join(
                [*lines, "", "```yaml", examples.strip(), "```", ""]
            )
    return {**found, "reference/README.md": "\n".join([*index, ""])}


def _table(title: str, entries: dict[str, Any] | None) -> list[str]:
    return (
        ["", f"| {title} | Type | |", "| --- | --- | --- |", *_rows(entries, "")] if entries else []
    )


def _rows(entries: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, entry in sorted(
        entries.items(), key=lambda item: (not item[1].get("required"), item[0])
    ):
        notes = ["Required."] if entry.get("required") else []
        if choices := entry.get("choices"):
            notes.append(f"One of {', '.join(f'`{each}`' for each in choices)}.")
        if entry.get("default") not in (None, [], {}):
            notes.append(f"Default `{json.dumps(entry['default']).strip(chr(34))}`.")
        yield f"| `{prefix}{name}` | {entry.get('type', 'str')} | {' '.join([_text(entry['description']), *notes])} |"
        yield from _rows(entry.get("suboptions") or entry.get("contains") or {}, f"{prefix}{name}.")


def _text(description: str | list[str]) -> str:
    def marked(found: re.Match[str]) -> str:
        name = found[2].removeprefix("gpufleet.ops.").partition("#")[0]
        return (
            f"[{name}]({name}.md)"
            if found[1] in "MP" and found[2].startswith("gpufleet")
            else f"`{found[2]}`"
        )

    return _MARKUP.sub(
        marked, description if isinstance(description, str) else " ".join(description)
    )
