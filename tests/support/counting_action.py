"""A fleet task for tests, which notes each time that its job runs. `behaviour` says how it goes."""

import time
from pathlib import Path

from ansible_collections.gpufleet.ops.plugins.module_utils._common.findings import Finding, failure
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction


class ActionModule(FleetAction):
    MODULE = "inventory_check"  # it has no options

    def run_once(self, options, fleet):
        given = fleet.host_variables(fleet.me, "playbook_dir", "ansible_play_name", "behaviour")
        jobs = Path(given["playbook_dir"]) / f"{given['ansible_play_name']}.jobs"
        with jobs.open("a") as file:
            print(",".join(fleet.taking_part(None)), file=file)
        if given["behaviour"] == "raise":
            raise RuntimeError("nobody foresaw this")
        time.sleep(60 if given["behaviour"] == "hang" else 0.2)
        number = len(jobs.read_text().splitlines())
        results = {host: {"job": number, "meant_for": host} for host in fleet.recipients}
        if given["behaviour"] == "fail on b":
            results["b"] = failure([Finding("unreachable", "b is off.", "Switch it on.", host="b")])
        return results
