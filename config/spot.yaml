# Spot machines for pods that tolerate scheduling.cast.ai/spot, with room to spare for the rest.
policy:
  spot_instances:
    enabled: true
    # Avoid types of which 15% or more are reclaimed in a month.
    max_reclaim_rate: 15
    # Pay up to 10% more to spread over instance types.
    spot_diversity_enabled: true
    spot_diversity_price_increase_limit: 10
    # Use on-demand machines while no spot is to be had, and try to go back every half hour.
    spot_backups:
      enabled: true
      spot_backup_restore_rate_seconds: 1800

  unschedulable_pods:
    # Keep on-demand room for 10% more than pods request, so that new pods start at once.
    headroom:
      cpu_percentage: 10
      memory_percentage: 10
