---
# A check that no host wants is skipped once. Host by host, that takes seconds on a large fleet.
- name: Find the checks that no host wants
  gpufleet.ops._on_any_host:
    switches: [nccl_validate_burn, nccl_validate_rdma, nccl_validate_enabled]
  run_once: true
  register: nccl_validate_checks

- name: Note whether the NCCL check is turned off
  ansible.builtin.set_fact:
    nccl_validate_off: "{{ 'nccl_validate_enabled' in nccl_validate_unwanted }}"
  run_once: true

- name: Gather what the earlier tasks of a dry run would have changed
  ansible.builtin.set_fact:
    nccl_validate_planned: "{{ ansible_play_batch | gpufleet.ops.planned_changes(hostvars) }}"
  run_once: true
  when:
    - ansible_check_mode
    - not nccl_validate_off or 'nccl_validate_burn' not in nccl_validate_unwanted

- name: Run the burn check
  gpufleet.ops.gpu_burn_check:
    planned: "{{ nccl_validate_planned | default(omit) }}"
  when: nccl_validate_burn | bool
  run_once: "{{ 'nccl_validate_burn' in nccl_validate_unwanted }}"
  register: nccl_validate_burn_result

- name: Run the RDMA check
  gpufleet.ops.rdma_check:
  when: nccl_validate_rdma | bool
  run_once: "{{ 'nccl_validate_rdma' in nccl_validate_unwanted }}"
  register: nccl_validate_rdma_result

- name: Run the NCCL check
  gpufleet.ops.nccl_check:
    planned: "{{ nccl_validate_planned | default(omit) }}"
  when: nccl_validate_enabled | bool
  run_once: "{{ 'nccl_validate_enabled' in nccl_validate_unwanted }}"
  register: nccl_validate_result
