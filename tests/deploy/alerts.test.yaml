# For `promtool test rules`.
rule_files: [../../deploy/helm/plimsoll/alerts.yaml]
tests:
  - name: a healthy leader with a standby raises nothing
    interval: 1m
    input_series:
      - { series: 'plimsoll_build_info{job="p",instance="a"}', values: 1x120 }
      - { series: 'plimsoll_leader{job="p",instance="a"}', values: 1x120 }
      - { series: 'plimsoll_leader{job="p",instance="b"}', values: 0x120 }
      - { series: 'plimsoll_synced{job="p",instance="a",source="cloud"}', values: 1x120 }
      - { series: 'plimsoll_synced{job="p",instance="b",source="cloud"}', values: 0x120 }
      - { series: 'plimsoll_halted{job="p",instance="a"}', values: 0x120 }
      - { series: 'plimsoll_config_rejected{job="p",instance="a"}', values: 0x120 }
      - { series: 'plimsoll_drains_overdue{job="p",instance="a"}', values: 0x120 }
      - { series: 'plimsoll_paused{job="p",instance="a",scope="scale-down"}', values: 1x120 }
      - { series: 'plimsoll_bus_lag_records{job="p",instance="a"}', values: 0x100 9x3 0x17 }
      - { series: 'plimsoll_backoffs{job="p",instance="a",scope="w"}', values: _x100 1x5 stale }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 2h, exp_samples: [] }

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'plimsoll_leader{job="idle",instance="a"}', values: 0x120 }
      - { series: 'plimsoll_leader{job="p",instance="a"}', values: 1x120 }
      - { series: 'plimsoll_synced{job="p",instance="a",source="cloud"}', values: 0x120 }
      - { series: 'plimsoll_halted{job="p",instance="a"}', values: 1x120 }
      - { series: 'plimsoll_config_rejected{job="p",instance="a"}', values: 1x120 }
      - { series: 'plimsoll_waiting_pods{job="p",instance="a"}', values: 3x120 }
      - { series: 'plimsoll_backoffs{job="p",instance="a"}', values: 1x70 stale _x9 1x40 }
      - { series: 'plimsoll_drains_abandoned_total{job="p",instance="a"}', values: 0+1x120 }
      - { series: 'plimsoll_journal_commit_seconds_bucket{le="1"}', values: 0x120 }
      - { series: 'plimsoll_journal_commit_seconds_bucket{le="+Inf"}', values: 0+9x120 }
      - { series: 'plimsoll_bus_lag_records{job="p",instance="a"}', values: 5+5x120 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 2h
        exp_samples: [{ value: 10 }]

  - name: an overdue drain raises its alert at once, and a pause after a day
    interval: 1m
    input_series:
      - { series: 'plimsoll_drains_overdue{job="p",instance="a"}', values: 0x59 1x9 }
      - { series: 'plimsoll_paused{job="p",instance="a",scope="scale-down"}', values: 1x1500 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing",alertname="PlimsollDrainIsOverdue"})
        eval_time: 62m
        exp_samples: [{ value: 1 }]
      - expr: count(ALERTS{alertstate="firing",alertname="PlimsollIsPaused"})
        eval_time: 25h
        exp_samples: [{ value: 1 }]
