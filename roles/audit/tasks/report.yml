---
- name: Write the report
  gpufleet.ops.fleet_report:
    health_from: [audit_checked, gpu_node_checked]
    datasets_from: datasets_results
  module_defaults:
    gpufleet.ops.fleet_report: "{{ audit_options }}"
  run_once: true
  register: audit_report
