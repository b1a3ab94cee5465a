---
# Only the hosts that a `when` on the role lets through come to the include. Its run_once tasks
# would otherwise be skipped for all with the first. Our playbooks import stage.yml itself.
- name: Stage each dataset
  ansible.builtin.include_tasks: stage.yml
  when: datasets_list is truthy
