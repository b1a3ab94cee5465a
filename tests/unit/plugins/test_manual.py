import re

import pytest
import yaml

from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.declarations import (
    JUDGED,
    faults_in,
)
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.options import validated
from tests.lab.paths import CHECKOUT
from tests.manual.pages import NOTICE, generated

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page):
    return [
        yaml.safe_load(block) for block in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())
    ]


def test_the_generated_pages_are_current():
    stored = {
        str(page.relative_to(DOCS)): page.read_text()
        for page in PAGES
        if page.read_text().startswith(NOTICE)
    }
    assert stored == generated(), "run `make docs`"


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert anchor in [
                    re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
                ], (
                    page,
                    anchor,
                )


def test_the_variables_in_the_examples_would_be_accepted():
    shown = [
        each
        for page in PAGES
        for block in blocks(page)
        if isinstance(block, dict)
        for each in block.items()
    ]
    ours = [(name, value) for name, value in shown if name in JUDGED]
    assert len(ours) > 5
    assert [
        str(finding) for name, value in ours for finding in faults_in({name: value}, lambda _: [])
    ] == []


@pytest.mark.parametrize(
    "module", sorted(path.stem for path in CHECKOUT.glob("plugins/modules/[a-z]*.py"))
)
def test_a_modules_examples_would_be_accepted(module):
    (tasks,) = blocks(DOCS / f"reference/{module}.md")
    calls = [task[name] or {} for task in tasks if (name := f"gpufleet.ops.{module}") in task]
    assert calls
    for options in calls:
        validated(
            module,
            {
                name: {} if name == "nodes" and "{{" in str(value) else value
                for name, value in options.items()
            },
        )
