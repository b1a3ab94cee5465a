---
# By default KUBECONFIG, then ~/.kube/config, with its current context.
# gpufleet_kubeconfig: ~/.kube/gpu-cluster
# gpufleet_context: production

# For every pod that the collection makes. The nvidia.com/gpu taint is always tolerated.
gpufleet_pod:
  network_attachment: "{{ rdma_network }}"
  shm_size: 128Gi
  # runtime_class: nvidia
  # image_pull_secrets: [registry-login]
  # tolerations: [{key: dedicated, value: training, effect: NoSchedule}]
  # privileged: true

# The options of nccl_check, for site.yml and for ad hoc checks alike.
gpufleet_nccl:
  image: "{{ pytorch_image }}"
  require: gdrdma
  rdma_per_node: 8
  # min_busbw_gbs: 150
  # gid_index: 3  # RoCE only

# The burn check loads every idle GPU before the NCCL check. It launches as that does.
nccl_validate_burn: false
gpufleet_burn:
  seconds: 60
  # quarantine: true
