# Cluster API: it runs in the management cluster, and scales the workload cluster `work`.
# Install it in that Cluster's namespace, where Cluster API keeps the Secret named below.
cloudProvider: clusterapi
clusterAPIMode: kubeconfig-incluster
clusterAPIKubeconfigSecret: work-kubeconfig
autoDiscovery:
  clusterName: work
  namespace: default
