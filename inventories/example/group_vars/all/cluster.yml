---
# By default KUBECONFIG, then ~/.kube/config, with its current context.
# gpufleet_kubeconfig: ~/.kube/gpu-cluster
# gpufleet_context: production

# The options of gpu_health_info. Put them in a group's variables where the hardware differs.
gpufleet_health:
  expected_gpus: 8
  # expected_ports: 8
  # expected_rate_gbit: 400

# For every pod that the collection makes. The nvidia.com/gpu taint is always tolerated.
gpufleet_pod:
  network_attachment: hostdevice-net  # only where there is InfiniBand
  shm_size: 128Gi
  # runtime_class: nvidia
  # image_pull_secrets: [registry-login]
  # tolerations: [{key: dedicated, value: training, effect: NoSchedule}]
  # privileged: true

# The options of nccl_check, for site.yml and for ad hoc checks alike.
gpufleet_nccl:
  image: nvcr.io/nvidia/pytorch:24.10-py3
  require: gdrdma
  rdma_per_node: 8
  # min_busbw_gbs: 150
  # gid_index: 3  # RoCE only
