# OpenShift or OKD: MachineSets that carry the autoscaler's size annotations.
# Install it in the namespace openshift-machine-api, and delete the ClusterAutoscaler resource.
cloudProvider: openshift

# The resource's resourceLimits and scaleDown go with it, so first write them here. These are samples.
# `oc get clusterautoscaler default -o yaml > ca.yaml; plimsoll config import ca.yaml` prints yours:
# each key is a flag, with - for _.
extraArgs: {}
#  max-nodes-total: 24
#  cores-total: "8:128"
#  memory-total: "4:256"
#  gpu-total: "nvidia.com/gpu:0:16"
#  scale-down-enabled: false

rbac:
  # On OpenStack only. It lets the daemon read quota and server groups.
  cloudsSecret: openstack-cloud-credentials

# From 4.20 the namespace denies traffic by default, which would stop Prometheus.
networkPolicy:
  enabled: true

# OpenShift assigns these.
securityContext:
  runAsUser: null
  runAsGroup: null
  fsGroup: null
