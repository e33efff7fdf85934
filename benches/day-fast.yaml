# config/savings.yaml for a day that runs sixty times as fast: every wait is divided by sixty.
policy:
  unschedulable_pods:
    trend_window: 1m
  node_downscaler:
    empty_nodes:
      delay_seconds: 1
    cooldown_after_miss: 24m
    rollout_timeout: 10s
    steering:
      soft_taints: true
      pod_deletion_cost: true
      idle_after: 2m
    evictor:
      enabled: true
      replace_nodes: true
      eviction_cost: 4s
      min_saving_percentage: 0
      payback_period: 1m
      cycle_interval: 1s
      cooldown_after_move: 30s
      node_grace_period_minutes: 0
      pod_eviction_failure_back_off_interval: 167ms
