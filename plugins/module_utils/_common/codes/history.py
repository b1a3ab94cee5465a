"""The nodes' history."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # Kubernetes refused a Node's Events, so `kubectl describe node` lacks them.
    # Fix: Allow `create` on `events` in the namespace `default`.
    "events_not_written",
    # The nodes' history on the orchestrator could not be read.
    # Fix: Mend what the message names.
    "history_not_read",
    # The nodes' history on the orchestrator could not be updated. The task went on without it.
    # Fix: Mend what the message names.
    "history_not_recorded",
    # A machine has had too many separate incidents: by default, 3 in 30 days.
    # Fix: Read its history with node_history_info, and have the failing part replaced.
    "repeat_offender",
]
