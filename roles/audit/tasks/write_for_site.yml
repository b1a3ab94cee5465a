---
- name: Decide whether the first health check still holds
  gpufleet.ops._earlier_check:
    began: "{{ site_checked_at | default(omit) }}"
  run_once: true
  register: audit_earlier_check

# Included, as imported tasks would register audit_checked even when skipped.
- name: Check again
  ansible.builtin.include_tasks: check.yml
  when: not audit_earlier_check.holds | default(false)
  run_once: "{{ audit_earlier_check.holds | default(false) }}"

- name: Report
  ansible.builtin.import_tasks: report.yml

# Unlike set_fact, this leaves the template for each host to fill in, so one process will do.
- name: Keep the first check as audit_checked
  ansible.builtin.include_vars: earlier_check.yml
  when: audit_earlier_check.holds | default(false)
  run_once: true
