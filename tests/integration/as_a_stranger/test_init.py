"""init, and site.yml on the inventory that it writes."""

import re

from tests.support.lab import needs_root

pytestmark = needs_root


def test_init_only_reads_and_site_passes_on_what_it_wrote(initialised, first_site):
    assert len(initialised.writes) == 1  # the token
    assert initialised.ran.task("Read")["localhost"]["findings"] == []
    (summary,) = first_site.ran.succeeded().task("Summary").values()
    lines = "\n".join(summary["msg"])
    for expected in ("2 nodes with 8 x A100", "training-queue", "torch-a100", "NCCL +not checked"):
        assert re.search(expected, lines), lines
    assert (first_site.labels["gpu.pool"], first_site.labels["gpu.rack"]) == ("a100", "r1")
