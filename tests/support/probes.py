"""A simulated fleet for the NCCL check: a launcher that writes the logs that real probes would."""

import json

from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.conclusions import conclude
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.investigation import Investigation
from ansible_collections.gpufleet.ops.plugins.plugin_utils._nccl.outcome import Outcome, Target
from tests.support.options import options_of

PORTS = tuple(
    {"name": f"mlx5_{n}", "state": "ACTIVE", "rate_gbit": 200, "link_layer": "InfiniBand"}
    for n in range(8)
)


def probe_log(*paths, busbw=180, wrong=0):
    events = [
        {"event": "started", "ranks": 1, "ports": []},
        {"event": "joined"},
        {
            "event": "row",
            "collective": "all_reduce",
            "bytes": 1 << 30,
            "busbw_gbs": busbw,
            "wrong": wrong,
        },
        {"event": "finished"},
    ]
    channels = [
        f"a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/{path}" for path in paths
    ]
    return "\n".join([*channels, *(f"GPUFLEET-PROBE {json.dumps(event)}" for event in events)])


def at(busbw):
    return Outcome(probe_log("IB/0/GDRDMA", busbw=busbw), 0)


def target(host, rack=None, **more):
    return Target(host, host, 8, 8, rack=rack, **{"model": "A100", "ports": PORTS, **more})


def fleet(size, rack_size=None):
    return [
        target(f"n{number}", f"r{number // rack_size}" if rack_size else None)
        for number in range(size)
    ]


def check(targets, behave, health=None, **given):
    """`behave(trial, host)` gives each outcome. Returns the verdicts, the conclusions and the investigation."""
    options = options_of("nccl_check", **given)

    def launch(trials):
        hosts = [host for trial in trials for host in trial.hosts]
        assert len(hosts) == len(set(hosts))
        assert len(trials) <= options["max_parallel"]
        return [{host: behave(trial, host) for host in trial.hosts} for trial in trials]

    investigation = Investigation(targets, options, launch, lambda *_: {})
    investigation.run()
    conclusions, _ = conclude(investigation, health or {}, options)
    assert len(conclusions) == len(targets)
    not_passed = {
        host: each.verdict for host, each in conclusions.items() if each.verdict != "pass"
    }
    return not_passed, conclusions, investigation
