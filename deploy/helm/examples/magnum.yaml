# Magnum, with named groups and credentials from a Secret. See deploy/kubernetes/cloud-config.yaml.
cloudProvider: magnum
magnumClusterName: my-cluster
cloudConfigSecret: plimsoll-cloud-config
autoscalingGroups:
  - { name: default-worker, minSize: 1, maxSize: 10 }
