"""An action plugin that calls hosts and the orchestrator, as the fleet modules do."""

from ansible_collections.gpufleet.ops.plugins.module_utils._common.module import request
from ansible_collections.gpufleet.ops.plugins.module_utils._repair.reboot import read_boot
from ansible_collections.gpufleet.ops.plugins.module_utils._supervisor import status
from ansible_collections.gpufleet.ops.plugins.plugin_utils._ansible.fleet_action import FleetAction
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.fleet import ask
from ansible_collections.gpufleet.ops.plugins.plugin_utils._common.orchestrator import (
    CONTROL_MODULE,
    reply_to,
)


class ActionModule(FleetAction):
    MODULE = "node_history_info"

    def run_once(self, options, fleet):
        requests = {host: request(status.info, name=f"of-{host}") for host in fleet.batch}
        answers = ask(fleet, CONTROL_MODULE, requests)
        fleet.task.nested_play.run = None  # the controller is the orchestrator, and needs no play
        boot = reply_to(fleet, request(read_boot), "gpufleet.ops._repair_node")
        results = {}
        for host, answer in answers.items():
            results[host] = {"said": answer.findings[0].message, "boot_id": boot["boot_id"]}
        return results
