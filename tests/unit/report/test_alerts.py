"""The example alert rules, the manual's list, and the metrics agree."""

import re

import yaml

from ansible_collections.gpufleet.ops.plugins.module_utils._common.prometheus import Metric
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import run_metrics
from ansible_collections.gpufleet.ops.plugins.plugin_utils._report import metric_names
from tests.lab.paths import CHECKOUT
from tests.support.prometheus import needs_promtool, promtool, samples_in
from tests.unit.report.test_metrics import metrics_of_everything

RULES_FILE = CHECKOUT / "examples/prometheus/alerts.yml"
CASES_FILE = RULES_FILE.with_name("alerts_test.yml")
DECLARED = [*vars(metric_names).values(), *vars(run_metrics).values()]
METRICS = {each.name: each for each in DECLARED if isinstance(each, Metric)}


def rules():
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]:
        yield from group["rules"]


@needs_promtool
def test_promtool_accepts_the_rules_and_their_cases():
    promtool("check", "rules", "--lint=all", "--lint-fatal", RULES_FILE)
    promtool("test", "rules", CASES_FILE)


def test_each_alert_has_a_summary_a_next_step_and_a_case_in_which_it_fires():
    firing = set()
    for case in yaml.safe_load(CASES_FILE.read_text())["tests"]:
        for expected in case["promql_expr_test"]:
            firing.update(re.findall(r'alertname="(\w+)"', str(expected["exp_samples"])))
    alerts = [rule for rule in rules() if "alert" in rule]
    assert {alert["alert"] for alert in alerts} == firing
    for alert in alerts:
        assert set(alert["annotations"]) == {"summary", "next_step"}


def test_the_rules_use_only_metrics_and_labels_that_are_written():
    used = re.findall(r"(?<!:)\b(gpufleet_\w+)(\{.*?\})?", " ".join(r["expr"] for r in rules()))
    assert len(used) > 15
    for name, matchers in used:
        assert set(re.findall(r"(\w+)=", matchers)) <= set(METRICS[name].labels)


def test_every_declared_metric_is_written_with_its_labels():
    written = {}
    for name, labels, _value in samples_in(metrics_of_everything("train")):
        written.setdefault(name, set()).update(labels)
    assert written == {name: set(metric.labels) for name, metric in METRICS.items()}


def test_the_manual_lists_every_metric_with_its_labels():
    manual = (CHECKOUT / "docs/metrics.md").read_text()
    listed = {}
    for name, labels in re.findall(r"(?m)^\| `(gpufleet_\w+)` \|(.*?)\|", manual):
        listed[name] = set(re.findall(r"`(\w+)`", labels))
    of_every_run = {"run", "source"}
    assert listed == {name: set(metric.labels) - of_every_run for name, metric in METRICS.items()}
