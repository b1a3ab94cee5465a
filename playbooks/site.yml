---
- name: Label the nodes
  ansible.builtin.import_playbook: label.yml

- name: Stage the datasets
  ansible.builtin.import_playbook: stage.yml

- name: Apply the queues and runtimes
  ansible.builtin.import_playbook: schedule.yml

- name: Prove the network
  ansible.builtin.import_playbook: validate.yml

# Not train.yml: a play in which every host fails is the last, and the report is wanted then too.
- name: Train
  hosts: ~^gpu_(nodes|spares)$
  gather_facts: false
  tasks:
    - name: Train, then report
      block:
        - name: Train
          ansible.builtin.import_role:
            name: gpufleet.ops.training
          tags: train
      always:
        - name: Summary
          ansible.builtin.debug:
            msg: "{{ ansible_play_hosts_all | gpufleet.ops.fleet_summary(hostvars, ansible_play_hosts) }}"
          run_once: true
          tags: always
        - name: Audit
          ansible.builtin.import_role:
            name: gpufleet.ops.audit
          tags: audit
