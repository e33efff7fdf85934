# GKE: two pools, whose own autoscaling must be off, and new pools within limits.
cloudProvider: gke
clusterName: projects/my-project/locations/europe-west4/clusters/my-cluster
rbac:
  serviceAccount:
    annotations:
      iam.gke.io/gcp-service-account: plimsoll@my-project.iam.gserviceaccount.com

policy:
  node_pools:
    - { name: web, min_count: 1, max_count: 20 }
    - { name: batch, total_min_count: 0, total_max_count: 30 }
  cluster_autoscaling:
    enabled: true
    max_cpu_cores: 256
    max_memory_gb: 1024
