---
# A host that cannot be read belongs in the report, so it fails only after that is written.
- name: Read and check the hardware
  gpufleet.ops.gpu_health_info:
  module_defaults:
    gpufleet.ops.gpu_health_info: "{{ audit_health }}"
  # In an `always` section failed hosts come here too. The report has their earlier check.
  when: inventory_hostname in ansible_play_hosts
  run_once: false  # site.yml imports the role with run_once
  register: audit_checked
  ignore_unreachable: true
  ignore_errors: true

- name: Add to the nodes' history
  gpufleet.ops._record_health:
    health_from: audit_checked
    kubeconfig: "{{ audit_options.kubeconfig | default(omit) }}"
    context: "{{ audit_options.context | default(omit) }}"
  run_once: true
