"""Gives each host the results that its own tasks would have registered, and starts no worker."""

import json
import os
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "scripted_hosts"

    def v2_playbook_on_play_start(self, play: Any) -> None:
        manager = play.get_variable_manager()
        for line in Path(os.environ["SCRIPTED_HOSTS"]).read_text().splitlines():
            host, registered = json.loads(line)
            manager.set_nonpersistent_facts(host, registered)
            manager.set_host_facts(host, registered["gpu_node_checked"]["ansible_facts"])
