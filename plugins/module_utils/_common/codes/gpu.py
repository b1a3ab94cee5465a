"""GPUs, health and MIG."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # A PCIe switch above a GPU sends peer-to-peer traffic by way of the CPU, which slows it.
    # Fix: Turn off ACS (or IO virtualisation) in the BIOS, unless the host runs virtual machines.
    "acs_enabled",
    # A disk that a run writes to is all but full, or will be within ten minutes.
    # Fix: Free space now, or keep fewer checkpoints.
    "disk_filling",
    # A file system that a run writes to fails, or has stopped answering.
    # Fix: Check the mount and its server. A rank that touches it may hang.
    "disk_unresponsive",
    # nvidia-smi failed, with a message that names no known cause.
    # Fix: Look for NVRM lines in `dmesg`; reload or reinstall the driver, or reboot the host.
    "driver_broken",
    # nvidia-smi cannot load the driver's libraries.
    # Fix: Reinstall the driver's user-space libraries, then run `ldconfig`.
    "driver_library_missing",
    # The driver was upgraded under the running kernel, so its libraries and its module differ.
    # Fix: Drain the host and reboot it.
    "driver_mismatch",
    # The host has no nvidia-smi, neither its own nor in the GPU Operator's driver container.
    # Fix: Install the NVIDIA driver, set gpu_nvidia_smi to the program's path, or take this host
    # out of gpu_nodes.
    "driver_missing",
    # The user may not open the GPUs' device files.
    # Fix: Give this user access to /dev/nvidia*, or use become.
    "driver_no_permission",
    # The driver's kernel module is not loaded.
    # Fix: Load it with `modprobe nvidia`; after a kernel upgrade, rebuild or reinstall it first.
    "driver_not_loaded",
    # nvidia-smi cannot start its management library, and does not say why.
    # Fix: If this is a container that lost its GPUs to a `systemctl daemon-reload`, restart it;
    # else reboot the host.
    "driver_nvml_error",
    # A GPU has had memory errors that it could not correct since the driver loaded.
    # Fix: Drain the host, then reset the GPU or reboot. Have it replaced if they come back.
    "ecc_uncorrectable",
    # The host has NVSwitches and no fabric manager runs, or a GPU has not joined the NVLink fabric.
    # Fix: Start nvidia-fabricmanager, in the same version as the driver; /var/log/fabricmanager.log
    # says why it ended.
    "fabric_manager_down",
    # The driver does not report a GPU's name, UUID, memory, MIG mode or MIG profile.
    # Fix: See what `nvidia-smi -q` says of it, as root; a GPU that shows errors there needs a
    # reset.
    "gpu_fields_missing",
    # A GPU no longer answers on the PCI bus.
    # Fix: Drain the host and power-cycle it; if the GPU stays away, have it reseated or replaced.
    "gpu_lost",
    # The driver says that a GPU needs a reset before it can work again.
    # Fix: Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot.
    "gpu_reset_required",
    # The driver shows fewer GPUs than expected_gpus, or than are on the PCI bus.
    # Fix: Look for Xid 79 and NVRM lines in `dmesg`, then power-cycle the host.
    "gpus_missing",
    # A GPU's hardware holds its clocks back, and does not say whether for heat or for power.
    # Fix: Check its cooling and power.
    "hw_slowdown",
    # An SSH session may lock less memory than min_memlock_mib, which RDMA needs.
    # Fix: Set `* - memlock unlimited` in /etc/security/limits.conf.
    "memlock_low",
    # A GPU has bad memory that it cannot take out of use.
    # Fix: Have the GPU replaced.
    "memory_repair_failed",
    # A Node keeps its MIG layout because its GPUs are in use.
    # Fix: Drain the Node, or set force: true.
    "mig_busy",
    # The MIG manager reports that it could not apply the layout.
    # Fix: Read the log of the nvidia-mig-manager pod on that Node, mend the cause, and delete that
    # pod to retry.
    "mig_failed",
    # The MIG layout does not fit the Node's cards, or the Node's labels do not say how many it has.
    # Fix: Choose a layout that the message lists, or describe your own in custom_layouts. Label a
    # new Node before you slice it.
    "mig_layout",
    # No MIG manager runs on the Node, so nothing would apply the layout.
    # Fix: Install the GPU Operator with migManager.enabled=true.
    "mig_manager_missing",
    # A Node keeps its MIG layout because the rollout stopped at another Node's failure.
    # Fix: Mend that failure, then run again.
    "mig_not_started",
    # A GPU's MIG mode will change at its next reset.
    # Fix: Drain the host and reset the GPU, or undo the change with `nvidia-smi -mig`.
    "mig_pending",
    # The MIG manager says that a Node has its layout, yet the Node offers other resources.
    # Fix: Check its GPUs and the device plugin's pod on it.
    "mig_resources",
    # A Node did not offer the resources of its new MIG layout in time.
    # Fix: Read the log of the nvidia-mig-manager pod on that Node, mend the cause, and delete that
    # pod to retry.
    "mig_timeout",
    # GPUDirect RDMA cannot work, as the host has neither a peer memory module nor DMA-BUF.
    # Fix: Run `modprobe nvidia-peermem`, or use the open kernel modules on Linux 5.12 or later.
    "no_gpudirect",
    # The driver says that a GPU's NVLink fabric is unhealthy, or has lost bandwidth.
    # Fix: See the fabric manager's log, which a rack has on its NVLink switch trays; reset the GPUs
    # once the fabric is mended.
    "nvlink_fabric_unhealthy",
    # A GPU has fewer active NVLinks than its neighbours, or than its board should give it.
    # Fix: Drain the host and reboot it; if the links stay down, have the board or the bridge
    # checked.
    "nvlink_inactive",
    # An NVMe file system, or a disk that a run writes to, is fuller than max_nvme_percent.
    # Fix: Remove old checkpoints and datasets.
    "nvme_full",
    # The hosts of a pool differ in their driver version.
    # Fix: Install the pool's driver version.
    "odd_driver",
    # The hosts of a pool differ in the number or the model of their GPUs.
    # Fix: Look for a lost GPU, or move the host to another pool.
    "odd_gpus",
    # The hosts of a pool differ in the firmware of their fabric adapters.
    # Fix: Update the adapters' firmware.
    "odd_nic_firmware",
    # The hosts of a pool differ in the names of their fabric ports.
    # Fix: Look for a lost adapter; one NCCL_IB_HCA cannot fit both.
    "odd_nic_names",
    # The hosts of a pool differ in the rates of their fabric ports.
    # Fix: Check the slower host's cables and switch ports.
    "odd_nic_rates",
    # The hosts of a pool differ in their GPUs' VBIOS version.
    # Fix: Update the GPU firmware.
    "odd_vbios",
    # A GPU's PCIe link has fewer lanes than the card can use.
    # Fix: Reseat the card and its riser, unless the slot is that narrow.
    "pcie_narrow",
    # A fabric port is not active. It is no error if nothing shows that the port was ever cabled.
    # Fix: Check its cable and switch port, or the subnet manager if its state is INIT. If training
    # does not use it, list the real ones in gpu_fabric_ports.
    "port_down",
    # A fabric port is slower than expected_rate_gbit, or than the host's fastest.
    # Fix: Reseat or replace its cable; the slowest port paces every collective.
    "port_slow",
    # A fabric port's link_downed has risen since an earlier look, and not in our maintenance.
    # Fix: Reseat or replace its cable, and check its switch port. The playbook repair clears the
    # finding, and so do 24 hours without another rise.
    "link_flapped",
    # A fabric port has had over 120 symbol errors in an hour. It is only noted if the looks were
    # too far apart to tell.
    # Fix: Clean and reseat its cable, or replace it. It is cleared as link_flapped is.
    "link_symbol_errors",
    # A fabric port's error counter has stopped at its highest value, so no rise can show.
    # Fix: Check its cable, then reset the port's counters with `perfquery -R`.
    "link_counter_saturated",
    # The host lacks a fabric port that was named, that expected_ports counts, or that its other
    # GPUs or the hosts of its pool have.
    # Fix: Compare `lspci` with the adapter driver's lines in `dmesg`. Check a busy host again when
    # it is idle, as a pod can hide an adapter.
    "ports_missing",
    # The host's power brake holds a GPU's clocks back.
    # Fix: Check the host's power supplies.
    "power_brake",
    # A GPU keeps using bad memory until it is reset.
    # Fix: Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot.
    "row_remap_pending",
    # /dev/shm, which data loaders and NCCL use, is smaller than min_shm_mib.
    # Fix: Enlarge it: `mount -o remount,size=50% /dev/shm`.
    "shm_small",
    # nvidia-smi described the GPUs, but exited with an error.
    # Fix: Run nvidia-smi on the host to see more.
    "smi_complaint",
    # nvidia-smi gave no answer in time, which usually means a hung GPU or driver.
    # Fix: Look for Xid lines in `dmesg`, then drain and reboot the host.
    "smi_timeout",
    # The XML of nvidia-smi is cut short or malformed.
    # Fix: Look for NVRM lines in `dmesg`, and reboot the host. If this is only a warning, the plain
    # output could be read; upgrade the driver.
    "smi_unreadable",
    # Heat holds a GPU's clocks back.
    # Fix: Check the fans or the coolant flow, and the inlet temperature.
    "thermal_slowdown",
    # A GPU or an NVSwitch has logged a hardware error in the last xid_hours.
    # Fix: Drain the host and reboot it, which also clears this; have the hardware checked if it
    # comes back.
    "xid",
]
