"""Other people's data, whose keys are not ours to declare.

These are the only untyped dictionaries. Read what is needed from one, and pass that on with a type.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# A Kubernetes object or a part of one, as the API server sends or takes it.
KubeObject = dict[str, Any]

# What Ansible hands over or takes: variables, raw task arguments, argument specs, task results.
AnsibleData = dict[str, Any]

# A host's entry in hostvars, whose values are evaluated as they are read.
HostVariables = Mapping[str, Any]

# The JSON of another program, such as rclone's listing or PyTorch's flight recorder.
ToolOutput = dict[str, Any]
