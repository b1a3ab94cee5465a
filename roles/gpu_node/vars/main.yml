---
gpu_node_name: "{{ k8s_node_name | default(inventory_hostname, true) }}"
gpu_node_cluster:
  kubeconfig: "{{ gpu_node_kubeconfig }}"
  context: "{{ gpu_node_context }}"
  adopt: "{{ gpu_node_adopt }}"
