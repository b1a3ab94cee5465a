"""The page, in a real browser."""

import shutil

import pytest

from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.page import render
from tests.support.browser import evaluated
from tests.support.reports import invented_report

MARKUP = """"><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}"""
LOOK = """{
  ran: window.ran || 0,
  active: document.querySelectorAll('img, a, link, iframe, [src], [href], [onerror]').length,
  text: document.body.textContent,
  sections: [...document.querySelectorAll('section')].map(each => each.id),
  findings: document.querySelector('#findings').innerText,
  code: [...document.querySelectorAll('#findings code')].map(each => each.textContent),
  tiles: document.querySelectorAll('.node').length,
  overflow: document.documentElement.scrollWidth - innerWidth,
  height: document.documentElement.scrollHeight,
  cells: ['used', 'free', 'stranded']
    .map(kind => getComputedStyle(document.querySelector('.cells .' + kind)))
    .map(style => [style.borderTopStyle, style.backgroundImage.slice(0, 4)].join()),
  colours: [...new Set([...document.querySelectorAll('section, section *')]
    .map(each => getComputedStyle(each).color))],
  card: getComputedStyle(document.querySelector('section')).backgroundColor,
}"""

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")


def luminance(colour):
    """WCAG's relative luminance of `rgb(r, g, b)`, with the 0.05 that its contrast ratio adds."""
    total = 0.05
    for weight, part in zip((0.2126, 0.7152, 0.0722), colour[4:-1].split(","), strict=True):
        channel = int(part) / 255
        if channel <= 0.04045:
            total += weight * channel / 12.92
        else:
            total += weight * ((channel + 0.055) / 1.055) ** 2.4
    return total


def test_markup_stays_text(tmp_path):
    report = invented_report(4, MARKUP, title=MARKUP, cost={"currency": MARKUP})
    seen = evaluated(tmp_path, render(report), LOOK)
    assert (seen["ran"], seen["active"]) == (0, 0)
    assert f"default/{MARKUP}-waits" in seen["text"]
    assert f"{MARKUP}: uncorrectable ECC error" in seen["text"]


def test_a_command_in_a_finding_shows_as_code(tmp_path):
    seen = evaluated(tmp_path, render(invented_report(16)), LOOK)
    assert "kubectl describe node" in seen["code"]
    assert "`" not in seen["findings"]


@pytest.mark.parametrize(
    ("nodes", "width", "dark"), [(4, 500, False), (4, 1280, True), (1000, 1280, False)]
)
def test_it_is_readable(tmp_path, nodes, width, dark):
    seen = evaluated(tmp_path, render(invented_report(nodes)), LOOK, dark=dark, size=(width, 900))
    assert seen["sections"] == ["findings", "nodes", "nccl", "datasets", "runs", "cost"]
    assert seen["tiles"] == nodes
    assert seen["overflow"] <= 0
    assert seen["height"] < 6000
    assert len(set(seen["cells"])) == 3  # they differ in more than colour
    card = luminance(seen["card"])
    assert (card < 0.5) == dark
    for colour in seen["colours"]:
        darker, lighter = sorted([card, luminance(colour)])
        assert lighter / darker >= 4.5
