# Alerts about Stallhorn itself. Send them by a path that does not pass through Stallhorn.
# Prometheus reads this file as it is, for a scrape job named stallhorn. The chart's PrometheusRule is made from it.
groups:
  - name: stallhorn
    rules:
      - alert: StallhornDown
        expr: max by (namespace, job) (up{job="stallhorn"}) == 0 or absent(up{job="stallhorn"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of Stallhorn answers, so Airflow's failures page no one.
          description: Read the replicas' logs. A mistake in the rules, or a missing secret, stops one from starting.

      - alert: StallhornReplicaDown
        expr: up{job="stallhorn"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
          description: Read its log.

      - alert: StallhornCannotStoreEvents
        expr: max by (namespace, job) (stallhorn_store_up{job="stallhorn"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is away or full, so Stallhorn refuses events and sends nothing.
          description: The log line "events cannot be stored" gives the cause.

      - alert: StallhornHasNoLeader
        expr: max by (namespace, job) (stallhorn_leader{job="stallhorn"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the lease, so nothing is decided or delivered.
          description: Check that the replicas can reach Redis, and that no other Stallhorn uses the same key prefix.

      - alert: StallhornLeaderKeepsChanging
        expr: sum by (namespace, job) (increase(stallhorn_leases_taken_total{job="stallhorn"}[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: The lease keeps changing hands, and each change delays pages by seconds.
          description: Look for a slow Redis, or for replicas that are short of CPU.

      - alert: StallhornBacklogIsOld
        expr: max by (namespace, job) (stallhorn_backlog_age_seconds{job="stallhorn"}) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Events have waited {{ $value | humanizeDuration }} to be decided.
          description: Pages are late, not lost. Check the leader's log and CPU.

      - alert: StallhornNotificationsUndelivered
        expr: max by (namespace, job) (stallhorn_undelivered_notifications{job="stallhorn"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Notifications have not reached their receiver ({{ $value }} now).
          description: The log line "delivery failed" names the receiver and the cause. Stallhorn keeps trying.

      - alert: StallhornReceiverKeepsFailing
        expr: >-
          sum by (namespace, job, receiver)
          (increase(stallhorn_delivery_failures_total{job="stallhorn", reason!="throttled"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sends to {{ $labels.receiver }} keep failing.
          description: The log line "delivery failed" gives the cause.

      - alert: StallhornNotifiesSlowly
        expr: >-
          histogram_quantile(0.9, sum by (namespace, job, receiver, le)
          (rate(stallhorn_time_to_notify_seconds_bucket{job="stallhorn"}[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One in ten first notifications to {{ $labels.receiver }} takes over 30 seconds.
          description: The receiver is probably throttling. Route less to it, or split it.

      - alert: StallhornRefusesEvents
        expr: sum by (namespace, job, status) (increase(stallhorn_ingest_refusals_total{job="stallhorn"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Posts of events were refused with HTTP {{ $labels.status }}, so failures may have paged no one.
          description: 401 is a wrong ingest token. 503 is Redis away or full, or the backlog at its limit.

      - alert: StallhornRulesAreInvalid
        expr: min by (namespace, job) (stallhorn_rules_valid{job="stallhorn"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rules file has a mistake. The old rules stay in force, but no replica can start.
          description: The log gives the line and the cause, as does `stallhorn check`.

      - alert: StallhornFault
        expr: sum by (namespace, job) (increase(stallhorn_faults_total{job="stallhorn"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A bug made Stallhorn set an input or a message aside.
          description: The log has the traceback. Please report it.
