---
nccl_validate_enabled: "{{ gpufleet_kubernetes | default(true) }}"
