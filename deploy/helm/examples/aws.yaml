# AWS: tagged Auto Scaling groups, spot before on-demand, and compaction.
cloudProvider: aws
awsRegion: eu-west-1
autoDiscovery:
  clusterName: my-cluster
rbac:
  serviceAccount:
    annotations:
      eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/plimsoll

extraArgs:
  balance-similar-node-groups: true
  expander: priority,price
expanderPriorities:
  20: [".*spot.*"]
  10: [".*"]

persistence:
  enabled: true
policy:
  node_downscaler:
    evictor:
      enabled: true
      surge_single_replicas: true
