"""The shape of `ansible_facts.gpufleet`, which gpu_facts and gpu_health_info return.

Unless a field says otherwise, None is a value that the driver or the kernel does not report.
"""

from __future__ import annotations

from typing import TypedDict


class GpuProcess(TypedDict):
    """A compute process. A display server is none."""

    pid: int | None
    name: str | None


class MigDevice(TypedDict):
    """One slice of a GPU."""

    index: int | None
    profile: str | None  # as 3g.40gb or 1g.10gb+me
    uuid: str | None
    memory_mib: int | None


class _QueriedGpu(TypedDict):
    index: int  # its place in nvidia-smi's output
    name: str | None  # as NVIDIA A100-SXM4-80GB
    uuid: str | None
    pci_bus_id: str | None
    vbios: str | None
    memory_mib: int | None  # of the whole card, also under MIG
    mig_enabled: bool | None  # False on a card without MIG; None if the driver shows an error
    mig_pending: bool  # the MIG mode changes at the next reset
    mig_devices: list[MigDevice]
    processes: list[GpuProcess]
    power_limit_w: float | None
    power_draw_w: float | None
    temperature_c: int | None
    pcie_width: int | None  # the lanes in use
    pcie_max_width: int | None  # the lanes that the card has
    slowdowns: list[str]  # what holds the clocks back now, as hw_thermal_slowdown
    ecc_uncorrectable: int | None  # errors since the driver loaded; None without ECC
    memory_repair_pending: bool  # bad memory stays in use until the next reset
    memory_repair_failed: bool  # bad memory cannot be taken out of use
    reset_required: bool
    fabric_state: str | None  # of joining the NVLink fabric, as Completed; None if there is none
    fabric_status: str | None  # how the joining went, as Success


class Gpu(_QueriedGpu, total=False):
    """What an earlier release stored lacks the keys below."""

    serial: str | None  # of its board, as on the label; consumer cards have none
    recovery_action: str | None  # what the driver asks for, as Reboot
    fabric_health: str | None  # Healthy, Limited Capacity or Unhealthy
    fabric_faults: list[str]  # what is wrong with the NVLink fabric, as `bandwidth: Degraded`
    fabric_clique: str | None  # the same for all GPUs that NVLink joins across hosts
    sm_clock_mhz: int | None
    default_power_limit_w: float | None  # the card's own, before anyone has set another
    pcie_max_generation: int | None  # that the card and its slot can do together
    nvlinks: int  # how many are active; only gpu_health_info gives this


class _SysfsPort(TypedDict):
    name: str  # the RDMA device, as mlx5_0
    port: int  # its number on that device, from 1
    state: str | None  # ACTIVE, DOWN, or INIT while it waits for a subnet manager
    physical_state: str | None  # as LinkUp, Polling or Disabled
    rate_gbit: float | None  # means nothing unless the port is active
    link_layer: str | None  # InfiniBand or Ethernet; Unknown on EFA
    firmware: str | None
    model: str | None
    board_id: str | None
    card: str | None  # the same for both ports of a dual-port adapter


class Port(_SysfsPort, total=False):
    """An RDMA port. What an earlier release stored may lack any of the keys below."""

    netdev: str | None  # its network interface, as eth0 or ib0
    driver: str | None  # as mlx5_core or efa; None for Soft-RoCE
    pci_address: str | None
    physical_function: str | None  # if it is a virtual function, its parent's PCI address
    manages_nvswitch: bool  # it leads to the NVSwitches of the host's own board, as on B200
    has_received: bool | None  # RDMA traffic, since its driver loaded; None while it is active

    # Only a host's facts have these. A port read from sysfs lacks them.
    gid_index: int | None  # of the GID to connect by
    ip_address: str | None  # in that GID, if someone has given the port one
    gpu_distance: str | None  # to the nearest GPU: PIX, PXB, PHB, NODE or SYS, nearest first
    nearest_gpus: list[int]  # the indexes of the GPUs at that distance


class Nic(Port):
    """A port in a host's facts. It has every key of Port."""

    fabric: bool  # it carries training traffic


class NvmeDrive(TypedDict):
    name: str  # the controller, as nvme0
    model: str | None
    serial: str | None
    firmware: str | None
    size_bytes: int  # of all its namespaces


class DriverFacts(TypedDict):
    """What nvidia-smi says. If the driver is missing, broken or hung, every value is None."""

    driver_version: str | None
    cuda_version: str | None  # the newest that the driver supports
    attached_gpus: int | None  # the driver's own count, which may exceed len(gpus)
    gpus: list[Gpu] | None  # never empty in a host's facts


class HardwareFacts(DriverFacts):
    """The whole of `ansible_facts.gpufleet`."""

    driver_in_container: bool | None  # it is the GPU Operator's; None without a working driver
    nics: list[Nic]
    nvme: list[NvmeDrive]
    address: str  # the source address of the default route
    machine_id: str | None  # tells a host from the one that had its name before


class AnsibleFacts(TypedDict):
    gpufleet: HardwareFacts


class HardwareOptions(TypedDict):
    """The options of the `hardware` documentation fragment, which are all that gpu_facts has."""

    nvidia_smi: str | None  # its path; None to search for it
    sysfs_root: str
    timeout: float  # seconds for each call of nvidia-smi
    fabric_ports: list[str] | None  # as mlx5_0 or mlx5_0:1; None to work them out
