# OpenShift or OKD: MachineSets that carry the autoscaler's size annotations.
# Install it in the namespace openshift-machine-api, and delete the ClusterAutoscaler resource.
cloudProvider: clusterapi
autoDiscovery:
  namespace: openshift-machine-api
extraEnv:
  CAPI_GROUP: machine.openshift.io
rbac:
  # On OpenStack only. It lets the daemon read quota and server groups.
  cloudsSecret: openstack-cloud-credentials

# OpenShift assigns these.
securityContext:
  runAsUser: null
  runAsGroup: null
  fsGroup: null
