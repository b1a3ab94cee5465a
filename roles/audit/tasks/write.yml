---
# A host that cannot be read belongs in the report, so it fails only after that is written.
- name: Read and check the hardware
  gpufleet.ops.gpu_health_info:
  module_defaults:
    gpufleet.ops.gpu_health_info: "{{ audit_health }}"
  # In an `always` section failed hosts come here too. The report has their earlier check.
  when: inventory_hostname in ansible_play_hosts
  register: audit_checked
  ignore_unreachable: true
  ignore_errors: true

- name: Add to the nodes' history
  gpufleet.ops._record_health:
    health_from: audit_checked
    kubeconfig: "{{ audit_options.kubeconfig | default(omit) }}"
    context: "{{ audit_options.context | default(omit) }}"
  run_once: true

- name: Write the report
  gpufleet.ops.fleet_report:
    health_from: [audit_checked, gpu_node_checked]
    datasets_from: datasets_results
  module_defaults:
    gpufleet.ops.fleet_report: "{{ audit_options }}"
  run_once: true
  register: audit_report
