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
PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
PUBLIC_MODULES = sorted(path.stem for path in CHECKOUT.glob("plugins/modules/[a-z]*.py"))


def blocks(page):
    texts = re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())
    return list(map(yaml.safe_load, texts))


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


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
            assert not anchor or anchor in anchors(path), (page, anchor)


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+\.py)`", (DOCS / "architecture.md").read_text())
    files = [
        str(path) for folder in ("plugins", "tests") for path in (CHECKOUT / folder).rglob("*.py")
    ]
    assert len(named) > 20
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_variables_in_the_examples_would_be_accepted():
    judged = []
    for page in PAGES:
        for block in blocks(page):
            if isinstance(block, dict):
                judged += [{name: block[name]} for name in JUDGED if name in block]
    assert len(judged) > 5
    for declared in judged:
        assert list(faults_in(declared, unknown=lambda _hosts: [])) == []


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_a_modules_examples_would_be_accepted(module):
    (tasks,) = blocks(DOCS / f"reference/{module}.md")
    full_name = f"gpufleet.ops.{module}"
    calls = [task[full_name] or {} for task in tasks if full_name in task]
    assert calls
    for options in calls:
        if "{{" in str(options.get("nodes")):
            options["nodes"] = {}
        validated(module, options)
