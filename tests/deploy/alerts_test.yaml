# For `promtool test rules`.
rule_files: [../../helm/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a rolling update, with a handover of the lease and a failed send, fires nothing
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn", instance="old"}', values: 1x10 0 stale}
      - {series: 'up{job="stallhorn", instance="new"}', values: _x9 0 1x50}
      - {series: 'stallhorn_leader{job="stallhorn", instance="old"}', values: 1x10 stale}
      - {series: 'stallhorn_leader{job="stallhorn", instance="new"}', values: _x10 0 0 1x48}
      - {series: 'stallhorn_leases_taken_total{job="stallhorn", instance="new"}', values: _x10 0 0 1x48}
      - {series: 'stallhorn_store_up{job="stallhorn", instance="old"}', values: 1x10 stale}
      - {series: 'stallhorn_store_up{job="stallhorn", instance="new"}', values: _x10 0 1x49}
      - {series: 'stallhorn_rules_valid{job="stallhorn", instance="old"}', values: 1x8 0 0 stale}
      - {series: 'stallhorn_backlog_age_seconds{job="stallhorn", instance="new"}', values: _x10 3 0x49}
      - {series: 'stallhorn_undelivered_notifications{job="stallhorn", instance="new"}', values: 0x12 1 1 0x40}
      - {series: 'stallhorn_faults_total{job="stallhorn", instance="new"}', values: _x10 0x50}
      - {series: 'stallhorn_ingest_refusals_total{job="stallhorn", status="401"}', values: 3x10 0x50}
      - {series: 'stallhorn_delivery_failures_total{job="stallhorn", receiver="oncall", reason="transient"}', values: 0x12 2x48}
      - {series: 'stallhorn_delivery_failures_total{job="stallhorn", receiver="chat", reason="throttled"}', values: 0+5x60}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="oncall", le="30.0"}', values: 0+19x60}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="oncall", le="120.0"}', values: 0+20x60}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="oncall", le="+Inf"}', values: 0+20x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 50m, exp_samples: []}

  - name: every replica has stopped answering
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn", instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="stallhorn", instance="b"}', values: 1x4 0x20}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate) (ALERTS{alertstate="firing"})', eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornDown", severity="critical", job="stallhorn"}'}

  - name: there is no target at all, though another job is up
    interval: 1m
    input_series:
      - {series: 'up{job="airflow"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornDown", severity="critical", job="stallhorn"}'}

  - name: one replica of two is down
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn", instance="a"}', values: 1x20}
      - {series: 'up{job="stallhorn", instance="b"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornReplicaDown", severity="warning", instance="b", job="stallhorn"}'}

  - name: no replica can reach Redis
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_store_up{job="stallhorn", instance="a"}', values: 1 0x20}
      - {series: 'stallhorn_store_up{job="stallhorn", instance="b"}', values: 1x4 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornCannotStoreEvents", severity="critical", job="stallhorn"}'}

  - name: the leader stands down and no one takes over
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_leader{job="stallhorn", instance="a"}', values: 1x4 0x20}
      - {series: 'stallhorn_leader{job="stallhorn", instance="b"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornHasNoLeader", severity="critical", job="stallhorn"}'}

  - name: the lease changes hands every minute
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_leases_taken_total{job="stallhorn"}', values: 0x15 1+1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 21m, exp_samples: []}
      - expr: *firing
        eval_time: 22m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornLeaderKeepsChanging", severity="warning", job="stallhorn"}'}

  - name: events wait longer and longer
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_backlog_age_seconds{job="stallhorn"}', values: 0+60x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornBacklogIsOld", severity="critical", job="stallhorn"}'}

  - name: a notification stays undelivered
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_undelivered_notifications{job="stallhorn"}', values: 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornNotificationsUndelivered", severity="critical", job="stallhorn"}'}

  - name: a receiver fails every minute
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_delivery_failures_total{job="stallhorn", receiver="oncall", reason="permanent"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornReceiverKeepsFailing", severity="warning", job="stallhorn", receiver="oncall"}'}

  - name: half of the first notifications are late
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="chat", le="30.0"}', values: 0+1x30}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="chat", le="120.0"}', values: 0+2x30}
      - {series: 'stallhorn_time_to_notify_seconds_bucket{job="stallhorn", receiver="chat", le="+Inf"}', values: 0+2x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornNotifiesSlowly", severity="warning", job="stallhorn", receiver="chat"}'}

  - name: one post has a wrong token
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_ingest_refusals_total{job="stallhorn", status="401"}', values: 0x4 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornRefusesEvents", severity="warning", job="stallhorn", status="401"}'}

  - name: one replica cannot load the rules
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_rules_valid{job="stallhorn", instance="a"}', values: 1x20}
      - {series: 'stallhorn_rules_valid{job="stallhorn", instance="b"}', values: 1 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornRulesAreInvalid", severity="warning", job="stallhorn"}'}

  - name: one input is set aside
    interval: 1m
    input_series:
      - {series: 'up{job="stallhorn"}', values: 1x60}
      - {series: 'stallhorn_faults_total{job="stallhorn"}', values: 0x4 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{alertname="StallhornFault", severity="warning", job="stallhorn"}'}
