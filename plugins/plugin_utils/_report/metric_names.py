"""The audit's metrics, but for those of runs, which are in _supervisor/run_metrics.py."""

from __future__ import annotations

from ...module_utils._common.prometheus import Metric

_HOST = ("host",)
_RESOURCE = ("pool", "resource", "unit")

AUDITED = Metric("gpufleet_audit_timestamp_seconds", (), "When the audit ran.")
LEFT_OUT = Metric("gpufleet_audit_hosts_left_out", (), "The fleet's hosts that it did not look at.")
FINDINGS = Metric("gpufleet_findings", ("host", "code", "severity"), "The report's findings.")

HOST_INFO = Metric(
    "gpufleet_host_info", ("host", "node", "pool", "rack", "model"), "What the host is. Always 1."
)
HOST_AUDITED = Metric(
    "gpufleet_host_audit_timestamp_seconds", _HOST, "When an audit last included the host."
)
HEALTH = Metric("gpufleet_host_health", ("host", "health"), "1 for its health, 0 for the rest.")
GPUS = Metric("gpufleet_host_gpus", _HOST, "The GPUs that the host shows.")
BUSY_GPUS = Metric("gpufleet_host_busy_gpus", _HOST, "Those with a compute process.")
CLOSED = Metric(
    "gpufleet_host_closed",
    ("host", "kind", "reason"),
    "1 for a host that is out, quarantined or cordoned.",
)
OUT_SINCE = Metric("gpufleet_host_out_timestamp_seconds", _HOST, "When it was taken out.")
REPEAT_OFFENDER = Metric(
    "gpufleet_host_repeat_offender", _HOST, "Whether the machine has failed again and again."
)

NCCL_CHECKED = Metric("gpufleet_nccl_check_timestamp_seconds", (), "When the last check began.")
NCCL_PASSED = Metric("gpufleet_nccl_passed", _HOST, "1 if the host passed it, 0 if it failed.")
NCCL_BANDWIDTH = Metric(
    "gpufleet_nccl_bus_bandwidth_bytes_per_second",
    ("host", "transport"),
    "The all-reduce's peak bus bandwidth.",
)
RDMA_CHECKED = Metric("gpufleet_rdma_check_timestamp_seconds", (), "When the last check began.")
RDMA_BANDWIDTH = Metric(
    "gpufleet_rdma_bandwidth_bytes_per_second",
    ("host", "port", "direction"),
    "What the port sent or received.",
)

POOL_GPUS = Metric(
    "gpufleet_pool_gpus", (*_RESOURCE, "state"), "GPUs or slices: used, free or unavailable."
)
POOL_STRANDED = Metric(
    "gpufleet_pool_stranded_gpus", ("pool",), "Free whole GPUs on partly used nodes."
)
POOL_EMPTY = Metric("gpufleet_pool_empty_nodes", ("pool",), "Nodes whose whole GPUs are all free.")
POOL_FRAGMENTATION = Metric(
    "gpufleet_pool_fragmentation_ratio", ("pool",), "The share of its free GPUs that are stranded."
)
FRAGMENTATION = Metric("gpufleet_fragmentation_ratio", (), "The same for the whole cluster.")
PENDING_PODS = Metric("gpufleet_pending_pods", (), "The pods that wait for GPUs.")
