---
- name: Take the fleet to training
  ansible.builtin.import_playbook: gpufleet.ops.site
