---
# Copy this folder, put in your own hosts, and run: ansible-playbook -i YOUR_FOLDER site.yml
gpu_nodes:
  vars:
    ansible_user: ubuntu
    ansible_become: true  # datasets and checkpoints go to folders that root owns
  children:
    trainers:
      vars:
        gpu_pool: train
        gpu_role: worker
      hosts:
        gpu01: {gpu_rack: rack1, gpu_role: chief}
        gpu02: {gpu_rack: rack1}
        # When the Node's name is not the inventory's:
        gpu03: {gpu_rack: rack2, k8s_node_name: gpu03.example.com}
    sliced:
      vars:
        gpu_pool: mig
        # gpu_mig_config: all-1g.10gb  # repartitions idle nodes, through the GPU Operator
        gpu_role: worker
      hosts:
        gpu04: {gpu_rack: rack2}
        gpu05: {gpu_rack: rack2, gpu_role: chief}

# Where the supervisors of the runs live. It needs its own SSH key for the nodes.
# Without this group they live on the machine that runs Ansible.
orchestrator:
  hosts:
    ops01: {ansible_user: ubuntu}
