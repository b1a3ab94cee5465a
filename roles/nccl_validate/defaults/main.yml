---
nccl_validate_enabled: true
nccl_validate_rdma: false
nccl_validate_burn: false
