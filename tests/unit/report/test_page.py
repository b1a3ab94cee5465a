import json
from pathlib import Path

import pytest

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import page, terminal
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.health import health_in
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.node_map import pool_maps
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report.run_charts import (
    attempt_rows,
    loss_chart,
)
from tests.support.reports import invented_history, invented_report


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


def test_histories_come_worst_first_and_stay_text():
    report = invented_report(40)
    report["history"] = {f"gpu{n:02}": invented_history(f"gpu{n:02}", n % 2) for n in range(1, 41)}
    report["history"]["<host>"] = invented_history("<host>", 3, "<script>\n`<b>`")
    section = page.render(report).partition('id="history"')[2].partition("</section>")[0]

    assert section.index("&lt;host&gt;") < section.index("repeat offender") < section.index("gpu01")
    assert "&lt;script&gt;\n<code>&lt;b&gt;</code>" in section
    assert "9 more nodes" in section
    assert "Nothing is on record for 20 nodes" in section


def test_a_run_shows_its_moves_its_lost_steps_and_its_loss():
    report = invented_report(4)
    (run,) = report["runs"]
    first, second = run["attempts"]
    first.update(cause="moved", host=None, loss=3.25)
    second.update(hosts=["gpu01", "gpu04"], loss=2.5)

    assert [row.steps_lost for row in attempt_rows(run)] == [1000, None]
    assert [(point.x, point.y) for point in loss_chart(run)] == [(0, 0), (100, 100)]
    html = page.render(report)
    for text in ("gpu02 → gpu04", "1 planned move", "Attempt 1: 3.25 at step 9,000"):
        assert text in html

    second.update(resumed_from=9000, loss=float("nan"))
    assert attempt_rows(run)[0].steps_lost == 0
    assert loss_chart(run) == []


def test_a_host_that_is_out_says_so_on_its_tile_without_kubernetes():
    report = invented_report(2)
    report["capacity"] = None
    report["closed"] = {"gpu02": {"kind": "out", "reason": "firmware", "since": 1.0}}
    (pool,) = pool_maps(report, health_in(report))
    assert [tile.faults for tile in pool.tiles] == [[], ["out"]]
