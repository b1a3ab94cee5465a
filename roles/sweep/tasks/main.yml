---
- name: Check every host, and load the idle ones
  gpufleet.ops.fleet_sweep:
  run_once: true
  register: sweep_result

- name: Write the report, then sum up even if that fails
  block:
    - name: Audit
      ansible.builtin.import_role:
        name: gpufleet.ops.audit
        tasks_from: write
      when: sweep_report | bool
  always:
    - name: Summary
      ansible.builtin.debug:
        msg: "{{ sweep_result.lines }}"
      run_once: true

- name: Fail for the faults that were found
  ansible.builtin.fail:
    msg: "{{ sweep_result.failure_message }}"
  when: sweep_result.failure_message is truthy
  run_once: true
