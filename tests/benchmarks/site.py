"""What a site.yml with nothing to change costs, on a small fleet and on a larger one."""

import time
from collections.abc import Iterator

from tests.benchmarks.measure import Ratio, fresh_lab

_SITE = (
    "exec",
    "--",
    "env",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS=1",
    "ansible-playbook",
    "site.yml",
    "--skip-tags=validate,train",
)


def measure() -> Iterator[Ratio]:
    with fresh_lab("--nodes", "16") as lab:
        lab(*_SITE)
        began = time.monotonic()
        output = lab(*_SITE)
        seconds = time.monotonic() - began
        few = lab(*_SITE, "--limit=localhost,node1,node2").count("\nTASK [")
    if output.count(" changed=0 ") < 16:
        raise SystemExit(f"bench: the second run changed something:\n{output[-3000:]}")
    tasks = output.count("\nTASK [")
    yield Ratio(
        "an unchanged site.yml on 16 nodes, seconds",
        seconds,
        "without validate and train",
        at_most=60,
    )
    yield Ratio(
        "its tasks, against those for 2 nodes", tasks / few, f"{tasks} and {few}", at_most=1
    )
