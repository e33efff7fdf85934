# Create node groups from the cloud's catalogue, and delete them when they stay empty.
policy:
  cluster_autoscaling:
    enabled: true
    # Both maxima are required. They count every node of the cluster.
    max_cpu_cores: 256
    max_memory_gb: 1024
    # No group is created with a type of GPU that is not listed.
    gpu_resources:
      - { resource_type: nvidia-l4, maximum: 8 }
    max_groups: 10

  node_templates:
    # For any pod.
    - name: general
      constraints: { min_cpu: 4, max_cpu: 32 }
    # For pods that select team=data and tolerate the taint.
    - name: data
      custom_labels: { team: data }
      custom_taints:
        - { key: dedicated, value: data, effect: NoSchedule }
      constraints:
        min_memory: 65536 # MiB

  # Groups that exist already.
  node_pools:
    - { name: web, min_count: 2, max_count: 40 }
    - { name: ledger, autoscaling: false }
