"""The internal module that serves a repair's requests on a host."""

from __future__ import annotations

from typing import cast

from ...module_utils._gpu.hardware import HardwareOptions
from .._common.fleet import Fleet
from .._gpu.host_health import health_options

NODE_MODULE = "gpufleet.ops._repair_node"


def hardware_options(fleet: Fleet, host: str) -> HardwareOptions:
    """So that a repair sees the driver and the ports that the health check does."""
    given = fleet.those_of("gpu_facts", health_options(fleet, host))
    return cast(HardwareOptions, fleet.validated("gpu_facts", given))
