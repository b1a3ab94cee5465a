---
- name: Note for the summary whether the NCCL check is turned off
  ansible.builtin.set_fact:
    nccl_validate_off: "{{ not nccl_validate_enabled | bool }}"
  run_once: true

- name: Gather what the earlier tasks of a dry run would have changed
  ansible.builtin.set_fact:
    nccl_validate_planned: "{{ ansible_play_batch | gpufleet.ops.planned_changes(hostvars) }}"
  run_once: true
  when: ansible_check_mode and nccl_validate_enabled | bool

- name: Run the RDMA check
  gpufleet.ops.rdma_check:
  when: nccl_validate_rdma | bool
  register: nccl_validate_rdma_result

- name: Run the NCCL check
  gpufleet.ops.nccl_check:
    planned: "{{ nccl_validate_planned | default(omit) }}"
  when: nccl_validate_enabled | bool
  register: nccl_validate_result
