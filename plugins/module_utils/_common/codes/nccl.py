"""The NCCL check."""

from __future__ import annotations

from typing import Literal

Code = Literal[
    # TODO
    # Fix: Check image and image_pull_secrets, and that the node reaches the registry.
    "image_pull_failed",
    # TODO
    # Fix: Pull the image on the nodes beforehand, or raise pull_timeout.
    "image_pull_slow",
    # TODO
    # Fix: Correct logs.
    "log_unreadable",
    # TODO
    # Fix: Check the switches' uplinks and routes. If the racks' uplinks are oversubscribed, lower
    # max_parallel.
    "nccl_bad_link",
    # TODO
    # Fix: Reseat or replace its cable, and check its switch port.
    "nccl_bad_nic",
    # TODO
    # Fix: Its health check shows no cause. Check its cables and switch ports; per_nic: true finds
    # the adapter.
    "nccl_bad_node",
    # TODO
    # Fix: Check again with more hosts. If all fail alike, suspect a setting.
    "nccl_cannot_tell",
    # TODO
    # Fix: Check that the nodes reach each other on the chosen interface, and that no peer died
    # first.
    "nccl_connection",
    # TODO
    # Fix: Check again when more are idle.
    "nccl_coverage",
    # TODO
    # Fix: Check the GPU with `nvidia-smi` and `dmesg`, and that the driver is new enough for the
    # image.
    "nccl_cuda_error",
    # TODO
    # Fix: Start no more ranks on a node than it has GPUs.
    "nccl_duplicate_gpu",
    # TODO
    # Fix: Read the log before this line; the first warning is usually the cause.
    "nccl_error",
    # TODO
    # Fix: Check the port, cable and switch towards the peer named; on RoCE, also the GID index and
    # PFC.
    "nccl_fabric_error",
    # TODO
    # Fix: Check again; if it comes back, use all_pairs: true.
    "nccl_fluke",
    # TODO
    # Fix: Allow unlimited locked memory (IPC_LOCK, `ulimit -l`), and load nvidia-peermem or use
    # DMA-BUF.
    "nccl_memory_registration",
    # TODO
    # Fix: It takes a job on two nodes or more, with NCCL_DEBUG=INFO.
    "nccl_no_evidence",
    # TODO
    # Fix: Load nvidia-peermem or use DMA-BUF, and check NCCL_NET_GDR_LEVEL against `nvidia-smi topo
    # -m`.
    "nccl_no_gdr",
    # TODO
    # Fix: Set the interface (NCCL_SOCKET_IFNAME) to one that exists where NCCL runs.
    "nccl_no_interface",
    # TODO
    # Fix: Check it together with another idle host that has the same GPUs.
    "nccl_no_peer",
    # TODO
    # Fix: To test the adapters, run across two NVLink domains, or set NCCL_MNNVL_ENABLE=0.
    "nccl_nvlink_only",
    # TODO
    # Fix: Read the end of its log. / Read the probe's log; it needs PyTorch, and CUDA for NCCL.
    "nccl_probe_failed",
    # TODO
    # Fix: Enlarge /dev/shm; in a pod, raise shm_size.
    "nccl_shm_too_small",
    # TODO
    # Fix: Check it again when it is idle.
    "nccl_skipped_busy",
    # TODO
    # Fix: Run without --check.
    "nccl_skipped_check_mode",
    # TODO
    # Fix: None; to check it, turn MIG off first.
    "nccl_skipped_mig",
    # TODO
    # Fix: Check the rates of the fabric ports, the PCIe links and ACS.
    "nccl_slow",
    # TODO
    # Fix: Give NCCL active RDMA devices (in a pod: rdma_resource, network_attachment) and unset
    # NCCL_IB_DISABLE. / Use backend: nccl, or set require: any.
    "nccl_socket",
    # TODO
    # Fix: Check the network between the hosts, and read the probe's log. / Look for a rank that
    # died or fell behind, then check the network. / Run nccl_check, and read the other pods' logs.
    "nccl_timeout",
    # TODO
    # Fix: None, unless the run also failed.
    "nccl_warning",
    # TODO
    # Fix: Do not train here: test the GPUs' memory and the adapters.
    "nccl_wrong_values",
    # TODO
    # Fix: Check the node's kubelet, the network attachment and host_mounts. / Install it there, or
    # give its full path. / Use an image that has python3 and PyTorch, and check runtime_class.
    "probe_not_started",
    # TODO
    # Fix: Check the namespace's quota and Pod Security level; the probe needs the capability
    # IPC_LOCK.
    "probe_refused",
    # TODO
    # Fix: Look for a fault that they share, or raise max_quarantine_percent.
    "quarantine_refused",
    # TODO
    # Fix: Raise its capability, lower rdma_per_node, or name another.
    "queue_too_small",
    # TODO
    # Fix: Add the tolerations that its taints need, or free what is named; with a queue, Volcano
    # must be running.
    "unschedulable",
]
