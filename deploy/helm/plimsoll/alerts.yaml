# Prometheus rules. Alerts on cluster_autoscaler_* metrics that you have already keep working.
# One Prometheus for several clusters needs a `cluster` label on the targets.
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollAbsent
        expr: absent(plimsoll_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Plimsoll process is being scraped.

      - alert: PlimsollHasNoLeader
        expr: sum by (cluster, job) (plimsoll_leader) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica holds the Lease, so none scales. See who does hold it.

      - alert: PlimsollIsBlind
        expr: plimsoll_synced == 0 and ignoring (source) plimsoll_leader == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Plimsoll cannot read the {{ $labels.source }}. Its log says why."

      - alert: PlimsollHalted
        expr: plimsoll_halted == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Too many nodes are unready, so scaling has stopped. Run `plimsoll status`.

      - alert: PlimsollConfigRejected
        expr: plimsoll_config_rejected == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The configuration file is invalid, and the next start would fail. Run `plimsoll status`.

      - alert: PlimsollPodsGetNoMachine
        expr: plimsoll_waiting_pods > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Pods get no machine: {{ $labels.reason }}. Run `plimsoll why pod/NAME`."

      - alert: PlimsollBackoffPersists
        # The window bridges the attempts between one backoff and the next.
        expr: max_over_time(plimsoll_backoffs[20m]) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.scope }} has been failing for an hour: {{ $labels.class }}."

      - alert: PlimsollDrainsAreAbandoned
        expr: sum by (cluster, job, reason) (increase(plimsoll_drains_abandoned_total[1h])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Drains keep being given up: {{ $labels.reason }}."

      - alert: PlimsollDrainIsOverdue
        expr: plimsoll_drains_overdue > 0
        labels: { severity: warning }
        annotations:
          summary: A node that is to be replaced has been blocked past its deadline. Run `plimsoll status`.

      - alert: PlimsollIsPaused
        expr: plimsoll_paused{scope="scale-down"} == 1
        for: 24h
        labels: { severity: warning }
        annotations:
          summary: Scaling has been paused for a day. Run `plimsoll status`.

      - alert: PlimsollJournalIsSlow
        expr: histogram_quantile(0.99, rate(plimsoll_journal_commit_seconds_bucket[10m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The journal's disk is slow, and every action waits for it.

      - alert: PlimsollStreamLags
        expr: min_over_time(plimsoll_bus_lag_records[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: NATS is not taking events, so standbys are falling behind.
