---
- name: Verify
  hosts: gpu_nodes
  gather_facts: false
  tasks:
    - name: Ask for what the roles made in the cluster
      ansible.builtin.command:
        argv: [kubectl, get, "nodes,queues,clustertrainingruntimes", --output=json]
      changed_when: false
      delegate_to: localhost
      run_once: true
      register: cluster

    - name: Look for the dataset and the last checkpoint
      ansible.builtin.command:
        argv: [ls, "{{ cifar10_path }}/test_batch", /mnt/nvme/checkpoints/cifar10/step-000000025]
      changed_when: false

    - name: Ask after the run
      gpufleet.ops.supervised_run_info:
        name: cifar10
      register: run

    - name: Check them
      ansible.builtin.assert:
        that:
          - objects[inventory_hostname].labels['gpu.model'] == 'A100'
          - objects[inventory_hostname].labels['gpu.role'] == gpu_role
          - "'training-queue' in objects and 'torch-distributed-volcano' in objects"
          - run.status == 'done' and run.attempts | length == 1
      vars:
        objects: "{{ (cluster.stdout | from_json)['items'] | map(attribute='metadata') | rekey_on_member('name') }}"
