# The least cost over a day in which replicas come and go. docs/performance.md has the figures.
# Try it on your own history first: plimsoll backtest --history FILE --config savings.yaml
policy:
  unschedulable_pods:
    trend_window: 1h
  node_downscaler:
    empty_nodes:
      delay_seconds: 60
    steering:
      soft_taints: true
      # Needs the right to patch pods, which the chart then grants.
      pod_deletion_cost: true
    evictor:
      enabled: true
      replace_nodes: true
      # Higher evicts less, and costs more.
      eviction_cost: 4m
      # The price of evictions already rules out savings that are too small.
      min_saving_percentage: 0
