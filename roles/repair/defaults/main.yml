---
# An empty --limit, as from an unset shell variable, names no host.
repair_select: "{{ 'all' if ansible_limit | default('', true) | trim(' ,') else 'faulty' }}"
repair_reboot: false
repair_at_once: 2
repair_max_out_percent: 25
repair_return_repeat_offenders: false
repair_take_over: false
repair_force: false
repair_wait_for_save: false
repair_out_timeout: 1800
repair_reboot_timeout: 1800
repair_ready_timeout: 900
