---
# These two change how the whole cluster schedules, so they are off unless you set them.
# The hard topology of the runtimes below needs both.
# gpufleet_volcano: {gpu_packing: true, reclaim: true, topology: true}  # the options of volcano_scheduler
# gpufleet_topology: true  # HyperNodes from gpu_rack

# Each entry holds the options of volcano_queue.
gpufleet_queues:
  - name: training-queue
    weight: 1
    reclaimable: true
    capability:
      cpu: 100
      memory: 512Gi
      nvidia.com/gpu: 24
      nvidia.com/hostdev: 6

two_whole_nodes:
  queue: training-queue
  num_nodes: 2
  gpus_per_node: 8
  rdma_per_node: 2
  cpu: 32
  memory: 160Gi
  topology: {mode: hard, highest_tier: 1}
  scripts:
    hello.py: print("in /workspace/scripts")  # or: "{{ lookup('ansible.builtin.file', 'train.py') }}"
  env:
    NCCL_DEBUG: INFO
    NCCL_SOCKET_IFNAME: =net1
  datasets:
    - dest: "{{ cifar10_path }}"
      mount_path: /workspace/data/cifar-10-batches-py

tensorflow_runtime:
  name: tensorflow-distributed-volcano
  framework: tensorflow
  image: nvcr.io/nvidia/tensorflow:24.03-tf2-py3

torch_runtime:
  name: torch-distributed-volcano
  framework: torch
  image: nvcr.io/nvidia/pytorch:24.10-py3

# Each entry holds the options of training_runtime, on top of gpufleet_pod.
gpufleet_runtimes:
  - "{{ two_whole_nodes | combine(tensorflow_runtime) }}"
  - "{{ two_whole_nodes | combine(torch_runtime) }}"
