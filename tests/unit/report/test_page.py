import json
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import page, terminal
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.health import health_in
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.node_map import pool_maps
from tests.support.reports import invented_report


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("Run `a` or `b c`.", "Run <code>a</code> or <code>b c</code>."),
        ("<b>`<i>&`</b>", "&lt;b&gt;<code>&lt;i&gt;&amp;</code>&lt;/b&gt;"),
        (r"`\1`", r"<code>\1</code>"),
        ("One ` alone", "One ` alone"),
        ("One `\nand ` another line", "One `\nand ` another line"),
    ],
)
def test_backticks_become_code_and_all_else_stays_text(text, html):
    assert page.with_code(text) == html


def test_every_message_and_fix_shows_its_code():
    report = invented_report(4)
    report["findings"] = [
        Finding("os_error", "First `<one>`.", "Fix `two`.").as_dict(),
        Finding("os_error", "Second.", "Fix `three`.", host="<host>").as_dict(),
    ]
    html = page.render(report)
    for code in ("&lt;one&gt;", "two", "three"):
        assert f"<code>{code}</code>" in html
    assert "`" not in html
    assert "<host>" not in html


def test_a_node_that_is_not_ready_is_not_counted_as_healthy():
    report = invented_report(16)
    assert "<dd>15 <small>of 16</small>" in page.render(report)
    assert "Health  15 healthy, 1 in error (gpu10)" in terminal.lines(report)


def test_a_report_of_the_first_release_still_renders():
    report = json.loads(Path(__file__).with_name("released_report.json").read_text())
    assert "train: uncorrectable ECC error" in page.render(report)
    assert "Health  4 healthy" in terminal.lines(report)


def test_tiles_are_in_natural_order_and_named_by_what_differs():
    report = invented_report(3)
    report["capacity"] = None
    names = ["gpu-prod-10.example.com", "gpu-prod-9.example.com", "gpu-prod-1.example.com"]
    for host, name in zip(report["hosts"], names, strict=True):
        host["name"] = name
    (pool,) = pool_maps(report, health_in(report))
    assert [tile.short_name for tile in pool.tiles] == ["1", "9", "10"]
