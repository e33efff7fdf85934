# Magnum: on the control plane, with the credentials that Magnum left there.
cloudProvider: magnum
autoDiscovery:
  clusterName: my-cluster
# User 65532 must be able to read this file, and magnumCABundlePath.
cloudConfigPath: /etc/kubernetes/cloud-config

# Older clusters have the label node-role.kubernetes.io/master instead.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
  - { key: node-role.kubernetes.io/master, effect: NoSchedule }
  - { key: CriticalAddonsOnly, operator: Exists }
# The cluster's own DNS may be waiting for a node.
dnsPolicy: Default
