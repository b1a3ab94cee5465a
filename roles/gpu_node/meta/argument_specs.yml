---
argument_specs:
  main:
    short_description: Read each node's hardware and label its Kubernetes Node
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
