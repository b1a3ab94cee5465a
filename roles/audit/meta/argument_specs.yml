---
argument_specs:
  main:
    short_description: Report the fleet's health, capacity and cost
    description:
      - Reads each host's health, writes the JSON report and the page, and prints a summary.
    options: &options
      audit_options:
        description:
          - The options of M(gpufleet.ops.fleet_report).
          - By default C(gpufleet_audit).
        type: dict
      audit_health:
        description:
          - The options of M(gpufleet.ops.gpu_health_info).
          - By default C(gpufleet_health), with C(gpu_nvidia_smi) and C(gpu_fabric_ports).
        type: dict
  write:
    short_description: Audit the fleet, and print nothing
    description: The first half of the role, which registers C(audit_report).
    options: *options
  write_for_site:
    short_description: Internal; audit the fleet at the end of site.yml
    description: As C(write), but it uses the playbook's own health check where that still holds.
    options: *options
