---
# Each entry holds the options of train_job. A job is submitted once.
gpufleet_train_jobs:
  - name: tf-distributed-training
    runtime: tensorflow-distributed-volcano
    command: [python3, -m, trainkit.examples.cifar10_tensorflow]
    env: {EPOCHS: 10}

# Each entry holds the options of tf_job, on top of gpufleet_pod.
gpufleet_tf_jobs:
  - name: tf-mnist-train
    namespace: ml
    image: tensorflow/tensorflow:2.14.0-gpu
    command: [python3, -m, trainkit.examples.mnist_tfjob]
    workers: 4
    mig_profile: 1g.10gb
    network_attachment:  # slices use no RDMA
    shm_size: 1Gi
    node_selector:
      gpu.vendor: nvidia
      gpu.model: A100
      gpu.mem: 80gb
      gpu.mig: enabled
      gpu.mig.profile: 1g.10gb
      gpu.pool: mig
    chief_selector: {gpu.role: chief}
    worker_selector: {gpu.role: worker}
    output: {claim: tf-output-pvc, size: 500Gi}
    upload:
      destination: s3://tf-result-bucket/job-{pod}
      secret: objstore-cred
      # With these, the Secret is made for you:
      # endpoint: https://s3.example.com
      # access_key: "{{ vault_s3_access_key }}"
      # secret_key: "{{ vault_s3_secret_key }}"
