# Consolidation: pack pods onto fewer and cheaper nodes, gently during the working week.
policy:
  node_downscaler:
    empty_nodes:
      delay_seconds: 120
    evictor:
      enabled: true
      # See the moves in `plimsoll log` first. Remove this line to make them.
      dry_run: true
      # Also swap nodes for a cheaper set, which is Ready before the first eviction.
      replace_nodes: true
      min_saving_percentage: 10
      # Start the new pod of a one-replica Deployment before the old one goes.
      surge_single_replicas: true
      # The lowest cap that applies wins.
      disruption_budgets:
        - nodes: 10%
        - nodes: "1"
          days: [mon, tue, wed, thu, fri]
          start: "08:00" # UTC, unless time_zone is set
          duration: 10h
