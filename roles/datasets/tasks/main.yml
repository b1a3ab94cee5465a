---
# Hosts that declare a dataset alike share its transfer, and come to the same include for it.
# The loop is over fingerprints, as Ansible prints a loop's item and an entry may hold keys.
- name: Stage each dataset
  ansible.builtin.include_tasks: stage.yml
  loop: "{{ datasets_by_fingerprint | list }}"
  loop_control:
    loop_var: datasets_fingerprint
    label: "{{ datasets_entry.dest | default('no dest') }}"
