"""The burn check: which hosts take part, and what is kept of it."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # Fewer hosts could be checked than min_coverage_percent asks for.
    # Fix: Check again when more are idle.
    "burn_coverage",
    # The host's last burn check failed, and no pass as strict has followed. It gates launches.
    # Fix: Mend the host, and check it again as the message says.
    "burn_failed_earlier",
    # A GPU that the host shows as idle was not among those that the burn could use.
    # Fix: Check the device plugin, which holds back a GPU that it thinks unhealthy.
    "burn_gpu_not_offered",
    # A host's GPUs, or some of them, are in use and were left alone.
    # Fix: Check it again when it is idle.
    "burn_skipped_busy",
    # Check mode loads no GPU.
    # Fix: Run without --check.
    "burn_skipped_check_mode",
    # A host's GPUs, or some of them, use MIG and were left alone.
    # Fix: To check them, turn MIG off first.
    "burn_skipped_mig",
]
