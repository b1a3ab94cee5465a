---
- name: Read and check the hardware
  gpufleet.ops.gpu_health_info:
    nvidia_smi: "{{ gpu_node_nvidia_smi }}"
    fabric_ports: "{{ gpu_node_fabric_ports }}"
    set_facts: true
  module_defaults:
    gpufleet.ops.gpu_health_info: >-
      {{ gpu_node_health if gpu_node_health is mapping
         else undef('gpu_node_health is not a mapping. Fix: Write it as {option: value}.') }}
  register: gpu_node_checked
