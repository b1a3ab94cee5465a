"""GPUs, health and MIG."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Turn off ACS (or IO virtualisation) in the BIOS, unless the host runs virtual machines.
    "acs_enabled",
    # TODO
    # Fix: Look for NVRM lines in `dmesg`; reload or reinstall the driver, or reboot the host.
    "driver_broken",
    # TODO
    # Fix: Reinstall the driver's user-space libraries, then run `ldconfig`.
    "driver_library_missing",
    # TODO
    # Fix: The driver was upgraded under the running kernel. Drain the host and reboot it.
    "driver_mismatch",
    # TODO
    # Fix: Install the NVIDIA driver, set gpu_nvidia_smi to the program's path, or take this host
    # out of gpu_nodes.
    "driver_missing",
    # TODO
    # Fix: Give this user access to /dev/nvidia*, or use become.
    "driver_no_permission",
    # TODO
    # Fix: Load it with `modprobe nvidia`; after a kernel upgrade, rebuild or reinstall it first.
    "driver_not_loaded",
    # TODO
    # Fix: If this is a container that lost its GPUs to a `systemctl daemon-reload`, restart it;
    # else reboot the host.
    "driver_nvml_error",
    # TODO
    # Fix: Have it replaced if they come back.
    "ecc_uncorrectable",
    # TODO
    # Fix: Start nvidia-fabricmanager, in the same version as the driver; /var/log/fabricmanager.log
    # says why it ended.
    "fabric_manager_down",
    # TODO
    # Fix: See what `nvidia-smi -q` says of it, as root; a GPU that shows errors there needs a
    # reset.
    "gpu_fields_missing",
    # TODO
    # Fix: Drain the host and power-cycle it; if the GPU stays away, have it reseated or replaced.
    "gpu_lost",
    # TODO
    # Fix: Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot.
    "gpu_reset_required",
    # TODO
    # Fix: Look for Xid 79 and NVRM lines in `dmesg`, then power-cycle the host.
    "gpus_missing",
    # TODO
    # Fix: Check its cooling and power.
    "hw_slowdown",
    # TODO
    # Fix: Set `* - memlock unlimited` in /etc/security/limits.conf.
    "memlock_low",
    # TODO
    # Fix: Have it replaced.
    "memory_repair_failed",
    # TODO
    # Fix: Drain it, or set force: true.
    "mig_busy",
    # TODO
    # Fix: Read the log of the nvidia-mig-manager pod on …, mend the cause, and delete that pod to
    # retry.
    "mig_failed",
    # TODO
    # Fix: Choose one of those, or describe a layout of your MIG manager's configuration in
    # custom_layouts. / Give it …, or none. / Give the slices of one card, as {3g.40gb: 1, 2g.20gb:
    # 2}. / Run the label playbook without gpu_mig_config first.
    "mig_layout",
    # TODO
    # Fix: Install the GPU Operator with migManager.enabled=true.
    "mig_manager_missing",
    # TODO
    # Fix: Mend that, then run again.
    "mig_not_started",
    # TODO
    # Fix: Or undo the change with `nvidia-smi -mig`.
    "mig_pending",
    # TODO
    # Fix: Check its GPUs and the device plugin's pod on it.
    "mig_resources",
    # TODO
    # Fix: Read the log of the nvidia-mig-manager pod on …, mend the cause, and delete that pod to
    # retry.
    "mig_timeout",
    # TODO
    # Fix: Run `modprobe nvidia-peermem`, or use the open kernel modules on Linux 5.12 or later.
    "no_gpudirect",
    # TODO
    # Fix: Drain the host and reboot it; if the links stay down, have the board or the bridge
    # checked.
    "nvlink_inactive",
    # TODO
    # Fix: Remove old checkpoints and datasets.
    "nvme_full",
    # TODO
    # Fix: Install the pool's driver version.
    "odd_driver",
    # TODO
    # Fix: Look for a lost GPU, or move the host to another pool.
    "odd_gpus",
    # TODO
    # Fix: Update the adapters' firmware.
    "odd_nic_firmware",
    # TODO
    # Fix: Look for a lost adapter; one NCCL_IB_HCA cannot fit both.
    "odd_nic_names",
    # TODO
    # Fix: Check its cables and switch ports.
    "odd_nic_rates",
    # TODO
    # Fix: Update the GPU firmware.
    "odd_vbios",
    # TODO
    # Fix: Reseat the card and its riser, unless the slot is that narrow.
    "pcie_narrow",
    # A fabric port is not active.
    # Fix: Check its cable and switch port.
    "port_down",
    # TODO
    # Fix: Reseat or replace its cable; the slowest port paces every collective.
    "port_slow",
    # TODO
    # Fix: Check it again when it is idle. / Compare `lspci` with the adapter driver's lines in
    # `dmesg`.
    "ports_missing",
    # TODO
    # Fix: Check the host's power supplies.
    "power_brake",
    # TODO
    # Fix: Drain the host, then reset the GPU (`nvidia-smi --gpu-reset`) or reboot.
    "row_remap_pending",
    # TODO
    # Fix: Enlarge it: `mount -o remount,size=50% /dev/shm`.
    "shm_small",
    # TODO
    # Fix: Run nvidia-smi on the host to see more.
    "smi_complaint",
    # TODO
    # Fix: Look for Xid lines in `dmesg`, then drain and reboot the host.
    "smi_timeout",
    # TODO
    # Fix: Run it on the host and look for NVRM lines in `dmesg`; reboot the host if it still breaks
    # off. / Upgrade the driver.
    "smi_unreadable",
    # TODO
    # Fix: Check the fans or the coolant flow, and the inlet temperature.
    "thermal_slowdown",
    # TODO
    # Fix: Drain the host and reboot it; have the board checked if this comes back.
    "xid",
]
