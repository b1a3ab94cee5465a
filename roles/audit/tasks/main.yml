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

- name: Write the report
  gpufleet.ops.fleet_report:
  module_defaults:
    gpufleet.ops.fleet_report: "{{ audit_options }}"
  run_once: true
  register: audit_report

- name: Report
  ansible.builtin.debug:
    msg: "{{ audit_report.lines }}"
  run_once: true

- name: Fail for what could not be read
  ansible.builtin.fail:
    msg: "{% for gap in audit_gaps[:8] %}{{ gap.message }} Fix: {{ gap.fix }}\n{% endfor %}"
  when:
    - ansible_play_hosts | length > 0
    - audit_gaps | length > 0
  run_once: true
  vars:
    # Hosts that failed earlier in the playbook have had their message.
    audit_gaps: >-
      {{ audit_report.gaps | selectattr('severity', '==', 'error')
         | rejectattr('host', 'in', ansible_play_hosts_all | difference(ansible_play_hosts)) }}
