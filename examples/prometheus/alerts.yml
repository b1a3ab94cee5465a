---
# Alerts on the metrics of docs/metrics.md. The limits suit an audit every hour; change them freely.
groups:
  - name: gpufleet-hosts
    rules:
      - alert: GpuHostUnhealthy
        expr: >-
          gpufleet_host_health{health=~"unhealthy|in_error|unknown"} == 1
          unless on (instance, host) gpufleet_host_closed{kind="out"}
        labels: {severity: critical}
        annotations:
          summary: "The health of {{ $labels.host }} is {{ $labels.health }}."
          next_step: "Read its findings in report.html, then run the repair playbook with --limit {{ $labels.host }}."

      - alert: GpuHostOutForDays
        expr: >-
          gpufleet_host_closed{kind="out"}
          and on (instance, host) time() - gpufleet_host_out_timestamp_seconds > 3 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has been out for over 3 days: {{ $labels.reason }}"
          next_step: "When it is mended, run the repair playbook with --limit {{ $labels.host }}."

      - alert: GpuHostRepeatOffender
        expr: >-
          gpufleet_host_repeat_offender == 1
          unless on (instance, host) gpufleet_host_closed{kind="out"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has failed again and again."
          next_step: Read its history with node_history_info, take it out, and call the vendor.

  # Without these, a dead audit would look like a healthy fleet.
  - name: gpufleet-audit
    rules:
      - alert: GpuAuditStale
        expr: >-
          time() - gpufleet_audit_timestamp_seconds > 3 * 3600
          or absent(gpufleet_audit_timestamp_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has seen no audit from the last 3 hours.
          next_step: Run the audit playbook. Check its timer, and that node_exporter can read metrics.prom.

      - alert: GpuHostsNotAudited
        expr: >-
          count by (instance) (
            gpufleet_audit_timestamp_seconds
            - on (instance) group_right gpufleet_host_audit_timestamp_seconds > 3 * 3600
          )
        labels: {severity: warning}
        annotations:
          summary: "The audits have left out {{ $value }} of the hosts for over 3 hours."
          next_step: Run the audit playbook without --limit.

      - alert: GpuAuditError
        expr: gpufleet_findings{host="", severity="error"}
        labels: {severity: warning}
        annotations:
          summary: "The audit found {{ $labels.code }}, which is about no single host."
          next_step: Read the finding in report.html. Part of the fleet may be missing from the metrics.

  - name: gpufleet-runs
    rules:
      # The audit and the supervisor both tell of a run. The one that wrote last is believed.
      - record: run:gpufleet_run_updated:newest
        expr: topk by (run) (1, gpufleet_run_updated_timestamp_seconds)

      - record: run:gpufleet_run_status:running
        expr: >-
          gpufleet_run_status{status="running"} == 1
          and on (run, source) run:gpufleet_run_updated:newest

      - alert: GpuRunFailed
        expr: >-
          max by (run, status) (
            gpufleet_run_status{status=~"nan|gave_up"} == 1
            and on (run, source) run:gpufleet_run_updated:newest
          )
        labels: {severity: critical}
        annotations:
          summary: "The run {{ $labels.run }} has ended: {{ $labels.status }}."
          next_step: "Run the status playbook, mend the cause, then run train with -e gpufleet_restart={{ $labels.run }}."

      - alert: GpuRunUnsupervised
        expr: >-
          max by (run) (
            time() - gpufleet_run_updated_timestamp_seconds{source="supervisor"} > 120
            or (gpufleet_run_supervised == 0 and on (run, source) run:gpufleet_run_updated:newest)
          )
          and on (run) run:gpufleet_run_status:running
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The supervisor of {{ $labels.run }} is silent, so a crash may end the run."
          next_step: Run the status playbook. If the run has no supervisor, the train playbook attaches one.

      # By the age, not the timestamp: the run may have saved since the last audit.
      - alert: GpuRunCheckpointOld
        expr: >-
          max by (run) (
            gpufleet_run_checkpoint_age_seconds > 2 * 3600
            and on (run, source) run:gpufleet_run_status:running
          )
        labels: {severity: warning}
        annotations:
          summary: "The newest checkpoint of {{ $labels.run }} is over 2 hours old."
          next_step: Run the status playbook. Check that the run takes steps, and that its disks have room.

      - alert: GpuRunRestartsOften
        expr: max by (run) (increase(gpufleet_run_restarts_total[2h])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "The run {{ $labels.run }} has restarted 3 times or more in 2 hours."
          next_step: Run the status playbook, which gives each attempt's cause and host.
