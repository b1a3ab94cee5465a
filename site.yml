---
- name: Take the fleet to a finished training run
  ansible.builtin.import_playbook: playbooks/site.yml
