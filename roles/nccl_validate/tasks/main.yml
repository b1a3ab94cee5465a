---
- name: Note which checks are turned off
  ansible.builtin.set_fact:
    nccl_validate_off: "{{ not nccl_validate_enabled | bool }}"
    nccl_validate_burn_off: >-
      {{ not nccl_validate_burn | bool
         and ansible_play_batch | map('extract', hostvars)
             | map(attribute='nccl_validate_burn', default=false) | map('bool') is not any }}
  run_once: true

- name: Gather what the earlier tasks of a dry run would have changed
  ansible.builtin.set_fact:
    nccl_validate_planned: "{{ ansible_play_batch | gpufleet.ops.planned_changes(hostvars) }}"
  run_once: true
  when: ansible_check_mode and not (nccl_validate_off and nccl_validate_burn_off)

- name: Run the burn check
  gpufleet.ops.gpu_burn_check:
    planned: "{{ nccl_validate_planned | default(omit) }}"
  when: nccl_validate_burn | bool
  run_once: "{{ nccl_validate_burn_off }}"  # skipping it host by host takes seconds on a large fleet
  register: nccl_validate_burn_result

- name: Run the RDMA check
  gpufleet.ops.rdma_check:
  when: nccl_validate_rdma | bool
  register: nccl_validate_rdma_result

- name: Run the NCCL check
  gpufleet.ops.nccl_check:
    planned: "{{ nccl_validate_planned | default(omit) }}"
  when: nccl_validate_enabled | bool
  register: nccl_validate_result
