---
- name: Report
  ansible.builtin.debug:
    msg: "{{ audit_report.lines }}"
  run_once: true

- name: Fail for what could not be read
  ansible.builtin.fail:
    msg: "{{ audit_report.failure_message }}"
  when: audit_report.failure_message is truthy
  run_once: true
