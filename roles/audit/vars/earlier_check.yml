---
audit_checked: "{{ gpu_node_checked | default({}) }}"
