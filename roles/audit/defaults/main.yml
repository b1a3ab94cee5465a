---
audit_options: "{{ gpufleet_audit | default({}) }}"
audit_health: >-
  {{ {'nvidia_smi': gpu_nvidia_smi | default(none),
      'fabric_ports': gpu_fabric_ports | default(none)}
     | combine(gpufleet_health | default({})) }}
