---
- name: Run the NCCL check
  gpufleet.ops.nccl_check:
  when: nccl_validate_enabled | bool
  register: nccl_validate_result
