---
gpu_node_kubernetes: "{{ gpufleet_kubernetes | default(true) }}"
gpu_node_kubeconfig: "{{ gpufleet_kubeconfig | default(none) }}"
gpu_node_context: "{{ gpufleet_context | default(none) }}"
gpu_node_adopt: "{{ gpufleet_adopt | default(false) }}"
gpu_node_nvidia_smi: "{{ gpu_nvidia_smi | default(none) }}"
