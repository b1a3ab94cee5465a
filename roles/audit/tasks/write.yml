---
- name: Check
  ansible.builtin.import_tasks: check.yml

- name: Report
  ansible.builtin.import_tasks: report.yml
