---
argument_specs:
  main:
    short_description: Read each node's hardware and label its Kubernetes Node
    description: Reads and checks each host's hardware, applies MIG layouts, and labels the Nodes.
    options:
      gpu_node_kubernetes:
        description:
          - Whether the hosts belong to a Kubernetes cluster.
          - By default C(gpufleet_kubernetes), or else V(true).
        type: bool
      gpu_node_kubeconfig:
        description:
          - The kubeconfig file.
          - By default C(gpufleet_kubeconfig).
        type: path
      gpu_node_context:
        description:
          - The kubeconfig's context.
          - By default C(gpufleet_context).
        type: str
      gpu_node_adopt:
        description:
          - Take over labels that someone else set to other values.
          - By default C(gpufleet_adopt), or else V(false).
        type: bool
      gpu_node_nvidia_smi:
        description:
          - The path of C(nvidia-smi).
          - By default C(gpu_nvidia_smi).
        type: path
      gpu_node_fabric_ports:
        description:
          - The RDMA ports that carry training traffic, if they are not found rightly.
          - By default C(gpu_fabric_ports).
        type: list
        elements: str
      gpu_node_health:
        description:
          - The options of M(gpufleet.ops.gpu_health_info).
          - By default C(gpufleet_health).
        type: dict
      gpu_node_stop_unhealthy:
        description:
          - Whether an unhealthy host fails, which keeps runs from being launched on it. One without
            GPUs always does.
          - By default C(gpufleet_stop_unhealthy), or else V(true).
        type: bool
      gpu_node_mig:
        description:
          - The options of M(gpufleet.ops.mig_config) for the hosts that have C(gpu_mig_config).
          - By default C(gpufleet_mig).
        type: dict
