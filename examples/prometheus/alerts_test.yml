---
# promtool test rules alerts_test.yml
# Each case lists every alert that fires, so any other that does fails it. Time begins at 0.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: A sick host has an alert, unless it is out
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0x3}
      - {series: 'gpufleet_host_health{host="well",health="unhealthy"}', values: 0x3}
      - {series: 'gpufleet_host_health{host="sick",health="unhealthy"}', values: 1x3}
      - {series: 'gpufleet_host_repeat_offender{host="well"}', values: 0x3}
      - {series: 'gpufleet_host_repeat_offender{host="sick"}', values: 1x3}
      - {series: 'gpufleet_host_health{host="off",health="unknown"}', values: 1x3}
      - {series: 'gpufleet_host_repeat_offender{host="off"}', values: 1x3}
      - {series: 'gpufleet_host_closed{host="off",kind="out",reason="fans"}', values: 1x3}
      - {series: 'gpufleet_host_out_timestamp_seconds{host="off"}', values: 0x3}
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="GpuHostUnhealthy",host="sick"}', value: 1}
          - {labels: '{alertname="GpuHostRepeatOffender",host="sick"}', value: 1}

  - name: A host that was forgotten outside has one, with its reason as it was typed
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0x1}
      - {series: 'gpufleet_host_closed{host="off",kind="out",reason="\"fan\"\nC:\\ é"}', values: 1x1}
      - {series: 'gpufleet_host_out_timestamp_seconds{host="off"}', values: -300000+0x1}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="GpuHostOutForDays"}', value: 1}]
    alert_rule_test:
      - alertname: GpuHostOutForDays
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, host: "off", kind: out, reason: "\"fan\"\nC:\\ é"}
            exp_annotations:
              summary: "off has been out for over 3 days: \"fan\"\nC:\\ é"
              next_step: When it is mended, run the repair playbook with --limit off.

  - name: An audit that is missing has one
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="GpuAuditStale"}', value: 1}]

  - name: An audit that has stopped has one, and its hosts have none
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0x48}
      - {series: 'gpufleet_host_audit_timestamp_seconds{host="a"}', values: 0x48}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples: [{labels: '{alertname="GpuAuditStale"}', value: 1}]

  - name: Audits that leave out a host, or cannot read the cluster, have one
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0+300x48}
      - {series: 'gpufleet_host_audit_timestamp_seconds{host="a"}', values: 0+300x48}
      - {series: 'gpufleet_host_audit_timestamp_seconds{host="b"}', values: 0x48}
      - {series: 'gpufleet_findings{code="api_unreachable",severity="error"}', values: 1x48}
      - {series: 'gpufleet_findings{code="jobs_waiting",severity="warning"}', values: 1x48}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - {labels: '{alertname="GpuHostsNotAudited"}', value: 1}
          - {labels: '{alertname="GpuAuditError"}', value: 1}

  - name: A live supervisor is believed over an old audit
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="gpt",source="audit"}', values: -1+0x6}
      - {series: 'gpufleet_run_status{run="gpt",source="audit",status="gave_up"}', values: 1x6}
      - {series: 'gpufleet_run_checkpoint_age_seconds{run="gpt",source="audit"}', values: 9000x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="gpt",source="supervisor"}', values: 0+300x6}
      - {series: 'gpufleet_run_status{run="gpt",source="supervisor",status="running"}', values: 1x6}
      - {series: 'gpufleet_run_checkpoint_age_seconds{run="gpt",source="supervisor"}', values: 60x6}
      - {series: 'gpufleet_run_restarts_total{run="gpt",source="supervisor"}', values: 0 0 1 1 2 2 2}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: Runs in trouble have one each, and a run that is done has none
    interval: 5m
    input_series:
      - {series: gpufleet_audit_timestamp_seconds, values: 0x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="done",source="supervisor"}', values: 0x6}
      - {series: 'gpufleet_run_status{run="done",source="supervisor",status="done"}', values: 1x6}
      - {series: 'gpufleet_run_checkpoint_age_seconds{run="done",source="supervisor"}', values: 9000x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="nan",source="supervisor"}', values: 0x6}
      - {series: 'gpufleet_run_status{run="nan",source="supervisor",status="nan"}', values: 1x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="silent",source="supervisor"}', values: 0x6}
      - {series: 'gpufleet_run_status{run="silent",source="supervisor",status="running"}', values: 1x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="alone",source="audit"}', values: 0x6}
      - {series: 'gpufleet_run_status{run="alone",source="audit",status="running"}', values: 1x6}
      - {series: 'gpufleet_run_supervised{run="alone",source="audit"}', values: 0x6}
      - {series: 'gpufleet_run_updated_timestamp_seconds{run="crashy",source="supervisor"}', values: 0+300x6}
      - {series: 'gpufleet_run_status{run="crashy",source="supervisor",status="running"}', values: 1x6}
      - {series: 'gpufleet_run_checkpoint_age_seconds{run="crashy",source="supervisor"}', values: 9000x6}
      - {series: 'gpufleet_run_restarts_total{run="crashy",source="supervisor"}', values: 0 0 1 1 2 2 3}
    promql_expr_test:
      - expr: count by (alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="GpuRunFailed",run="nan"}', value: 1}
          - {labels: '{alertname="GpuRunUnsupervised",run="silent"}', value: 1}
          - {labels: '{alertname="GpuRunUnsupervised",run="alone"}', value: 1}
          - {labels: '{alertname="GpuRunCheckpointOld",run="crashy"}', value: 1}
          - {labels: '{alertname="GpuRunRestartsOften",run="crashy"}', value: 1}
