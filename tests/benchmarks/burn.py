"""The burn check on CPUs: whether it names a throttled node and a wrong one, and nobody else."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tests.benchmarks.measure import Lab, Ratio, fresh_lab
from tests.support.burn_faults import ONE_BIT

if TYPE_CHECKING:
    from ansible_collections.gpufleet.ops.plugins.plugin_utils._burn.results import Report

_HEALTHY_CHECKS = 10
_NODES = "node1,node2,node3"
_LAUNCHERS = ("kubernetes", "ssh")


class _Checked(NamedTuple):
    report: Report
    figures: str

    def names_only(self, node: str, code: str) -> bool:
        hosts = self.report["hosts"]
        not_passed = [host for host, result in hosts.items() if result["verdict"] != "pass"]
        codes = [finding["code"] for finding in hosts[node]["findings"]]
        return self.report["bad_nodes"] == not_passed == [node] and code in codes


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "3") as lab:
        lab("fault", "node2", "hot")
        throttled = _check(lab, "throttled", launcher="kubernetes")
        lab("fault", "node2", "heal")
        named = throttled.names_only("node2", "burn_slow")
        yield Ratio("a node with half a CPU is named", named, throttled.figures, at_least=1)

        lab("ssh", "node3", "mkdir /wrong && cat > /wrong/sitecustomize.py", stdin=ONE_BIT)
        wrong = _check(lab, "one bit", launcher="ssh", env={"PYTHONPATH": "/wrong"})
        named = wrong.names_only("node3", "burn_wrong_bits")
        yield Ratio("a node that is wrong in one bit is named", named, wrong.figures, at_least=1)

        not_passed = second_tries = 0
        for number in range(_HEALTHY_CHECKS):
            report = _check(lab, f"healthy {number + 1}", launcher=_LAUNCHERS[number % 2]).report
            not_passed += report["overall"] != "pass" or report["coverage_percent"] < 100
            second_tries += any(len(result["logs"]) > 1 for result in report["hosts"].values())
    checks = f"{_HEALTHY_CHECKS} checks of 3 nodes, the launchers in turn"
    figures = f"{checks}; {second_tries} needed a second try"
    yield Ratio("healthy checks that did not pass", not_passed, figures, at_most=0)


def _check(lab: Lab, title: str, **options: object) -> _Checked:
    """It prints each host's figures and findings, which would explain a miss."""
    arguments = json.dumps({"output_dir": str(lab.folder), **options})
    command = ["ansible", _NODES, "-m", "gpu_burn_check", "-a", arguments]
    began = time.monotonic()
    output = lab("exec", "--", "sh", "-c", '"$@" 2>&1 || true', "-", *command)
    seconds = time.monotonic() - began
    latest = lab.folder / "latest"
    if not latest.exists():
        raise SystemExit(f"bench: the burn check wrote no report:\n{output[-3000:]}")
    report: Report = json.loads((latest / "report.json").read_text())
    latest.unlink()

    hosts = []
    messages = []
    for host, result in report["hosts"].items():
        hosts.append(f"{host} {result['verdict']}")
        for gpu in result["gpus"]:
            gflops = (gpu["matmul_tflops"] or 0) * 1000
            hosts[-1] += f" ({gflops:.1f} GFLOPS in try {gpu['tries']}, bits {gpu['bits']})"
        for finding in result["findings"]:
            if finding["severity"] != "info":
                messages.append(f"         {host} {finding['code']}: {finding['message']}")
    figures = ", ".join(hosts)
    print(f"       {title}, {options['launcher']}, {seconds:.0f} s: {figures}", flush=True)
    for message in messages:
        print(message, flush=True)
    return _Checked(report, figures)
