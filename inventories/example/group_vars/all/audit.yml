---
# The options of fleet_report.
gpufleet_audit:
  fit:
    - {name: training-job-8gpus, gpus_per_node: 8, pool: train}
    - {nodes: 2, gpus_per_node: 8, pool: train}
  cost:
    electricity_price_per_kwh: 0.12
    pue: 1.4
    cooling_type: air
    currency: EUR
  # gpu_hour_price: 2.10     # what a stranded or lost GPU-hour is worth
  # free_count_label: true   # gpu.nvidia.com/free-count, as of each report
