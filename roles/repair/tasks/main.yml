---
- name: Repair, then sum up even if that fails
  block:
    - name: Repair the hosts
      gpufleet.ops.node_repair:
        select: "{{ repair_select }}"
        reboot: "{{ repair_reboot }}"
        at_once: "{{ repair_at_once }}"
        max_out_percent: "{{ repair_max_out_percent }}"
        return_repeat_offenders: "{{ repair_return_repeat_offenders }}"
        take_over: "{{ repair_take_over }}"
        force: "{{ repair_force }}"
        wait_for_save: "{{ repair_wait_for_save }}"
        out_timeout: "{{ repair_out_timeout }}"
        reboot_timeout: "{{ repair_reboot_timeout }}"
        ready_timeout: "{{ repair_ready_timeout }}"
      register: repair_result
  always:
    - name: Summary
      ansible.builtin.debug:
        msg: >-
          {{ ansible_play_hosts_all
             | map('extract', hostvars)
             | map(attribute='repair_result.lines', default=[])
             | flatten }}
      run_once: true
      when: repair_result.lines is defined
