# Values that Cluster Autoscaler's chart also has keep their names and meanings. Its keys for other
# clouds are taken at their defaults. Any other value that is not listed here is refused.

# Whose names the objects get, and whose defaults the ServiceMonitor and the PrometheusRule:
#   plimsoll            RELEASE-plimsoll
#   cluster-autoscaler  RELEASE-PROVIDER-cluster-autoscaler, which a cloud role may already trust
# Empty keeps the names that the release has. A new release gets the first, unless its values have
# a key that only Cluster Autoscaler's chart uses, such as rbac.pspEnabled, or name its image.
naming: ""

image:
  # To use an image of your own, make it with deploy/image/build, push it, and name it here.
  repository: plimsoll
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# ---- The cloud and its groups

# aws, magnum, clusterapi, openshift, gke, gce or externalgrpc.
cloudProvider: aws

# Groups by name: [{name: workers, minSize: 1, maxSize: 10}].
autoscalingGroups: []
# gce: the same, with each name a prefix.
autoscalingGroupsnamePrefix: []

# Groups by discovery, on aws, magnum and clusterapi. They add to those that are named above.
autoDiscovery:
  # This may be a template, as may namespace, roles, clusterName, magnumClusterName and awsRegion.
  clusterName: ""
  # aws: tags, each of which may be a template.
  tags:
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
  # magnum
  roles: [worker]
  # clusterapi: a namespace, and labels as [{key: value}].
  namespace: ""
  labels: []

# Names the cluster on any provider. On gke: projects/PROJECT/locations/LOCATION/clusters/NAME.
clusterName: ""
magnumClusterName: ""

# The provider's own file, from one of three places.
# Its text, from which the chart makes a Secret: --set-file cloudConfig=FILE.
cloudConfig: ""
# A Secret that exists, with the key `cloud-config`. It is mounted at /etc/plimsoll/cloud.
cloudConfigSecret: ""
# A path in the pod. On magnum it is mounted from the node, and so is magnumCABundlePath.
cloudConfigPath: ""
magnumCABundlePath: /etc/kubernetes/ca-bundle.crt

# clusterapi: how the workload cluster, and then the management cluster, are reached:
# incluster-incluster, incluster-kubeconfig, kubeconfig-incluster or kubeconfig-kubeconfig.
# With single-kubeconfig, the workload kubeconfig reaches both.
clusterAPIMode: incluster-incluster
clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
# The management cluster's kubeconfig.
clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
# A Secret that exists, such as Cluster API's CLUSTER-kubeconfig. Its keys become files in the
# directory of the workload kubeconfig, or with incluster-kubeconfig, of the management one.
clusterAPIKubeconfigSecret: ""
# kubeconfig-incluster: the workload cluster's namespace for the Lease and the ConfigMaps.
# Empty is kube-system.
clusterAPIConfigMapsNamespace: ""

awsRegion: us-east-1
# Prefer a role for the ServiceAccount.
awsAccessKeyID: ""
awsSecretAccessKey: ""
# A Secret that exists, with AwsAccessKeyId and AwsSecretAccessKey, to be read in place of those two.
# As in Cluster Autoscaler's chart, they must still have some value.
secretKeyRefNameOverride: ""

# ---- Behaviour

# Flags. A null value gives a bare flag. A key is cut at its first _, so that a flag can repeat.
extraArgs: {}
# Flags, written out.
customArgs: []
# The priority expander's table: {10: [".*spot.*"]}.
expanderPriorities: {}
priorityConfigMapAnnotations: {}
# The `policy:` and `prices:` of the configuration file, checked against its schema.
# A change applies without a restart.
policy: {}
prices: {}

# ---- History and standbys

# One replica leads, and the others stand by.
replicaCount: 1

# Without it, the journal lasts as long as the pod. With several replicas it makes a StatefulSet.
persistence:
  enabled: false
  size: 2Gi
  # Empty is the default class.
  storageClass: ""

nats:
  # With a URL, events go to NATS, and standbys can follow them.
  url: ""
  # How many servers keep the stream.
  replicas: 1
  # A Secret that exists, and which of these keys it has:
  # signing-key, credentials, nkey, ca, cert, key.
  secret: ""
  secretKeys: [signing-key]

api:
  # A Secret that exists, with the key `token`. With it the Service carries the page and the API,
  # on port 8086. Without it they are reached by `kubectl port-forward`. Only the leader
  # serves them, so with several replicas, forward to its pod.
  tokenSecret: ""

# ---- Kubernetes

rbac:
  create: true
  # Off, no ClusterRole is made: for Cluster API, from a namespace of the management cluster.
  clusterScoped: true
  additionalRules: []
  # For the roles and their bindings. These and the account's may be templates.
  annotations: {}
  # clusterapi, openshift: the Secret with clouds.yaml that the machines name in cloudsSecret or
  # identityRef. With it the daemon reads flavors, quota and server groups.
  cloudsSecret: ""
  serviceAccount:
    create: true
    name: ""
    annotations: {}
    automountServiceAccountToken: true

service:
  create: true
  type: ClusterIP
  servicePort: 8085
  portName: http
  annotations: {}
  labels: {}
  # In place of the chart's own labels.
  selector: {}
  clusterIP: ""
  externalIPs: []
  loadBalancerIP: ""
  loadBalancerSourceRanges: []

# For a namespace that denies traffic by default. It opens the pod's ports, and lets all traffic out.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy. Empty is everyone.
  from: []

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  # Left out: the release's, or with Cluster Autoscaler's naming, `monitoring`.
  # namespace: ""
  # Empty: 30s, or with Cluster Autoscaler's naming, 10s.
  interval: ""
  # Labels by which Prometheus selects it. That naming adds `release: prometheus-operator`.
  selector: {}
  path: /metrics
  annotations: {}
  # relabelings: []
  # metricRelabelings: []

prometheusRule:
  enabled: false
  # Left out, as for the ServiceMonitor.
  # namespace: ""
  # Labels by which Prometheus selects it.
  additionalLabels: {}
  # Empty is Prometheus's own.
  interval: ""
  # The alerts of alerts.yaml, beside this file.
  shippedRules: true
  # More rules. They are a template, so Prometheus's own braces are written {{`{{ $value }}`}}.
  rules: []

podDisruptionBudget:
  # Or minAvailable.
  maxUnavailable: 1
  annotations: {}
  # In place of the chart's own labels.
  selector: {}

deployment:
  annotations: {}
  # In place of the chart's own labels. The pods get these too.
  selector: {}
# A Deployment's strategy. With persistence, or without leader election, it is always Recreate.
updateStrategy: {}
revisionHistoryLimit: 10
# The oldest that is taken is 1.21. The objects are the same for every version.
kubeTargetVersionOverride: ""

# A VerticalPodAutoscaler for the daemon.
vpa:
  enabled: false
  updateMode: Auto
  recommender: default
  containerPolicy: {}

securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }

containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

# Enough for 1,000 nodes; docs/deployment.md has larger sizes. With this memory request and no `vpa`,
# the memory limit is 1Gi unless you give one.
resources:
  requests: { cpu: 50m, memory: 128Mi }

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst
dnsConfig: {}
initContainers: []

# Variables: {NAME: value}, or {NAME: {name: OBJECT, key: KEY}} from Secrets and ConfigMaps.
# With no name, the object has the release's.
extraEnv: {}
extraEnvSecrets: {}
extraEnvConfigMaps: {}
envFromSecret: ""
envFromConfigMap: ""

extraVolumes: []
extraVolumeMounts: []
# {VOLUME: {mountPath: PATH, name: SECRET, items: []}}
extraVolumeSecrets: {}

# More manifests, as objects or as text. Each is a template.
extraObjects: []

nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
podLabels: {}
podAnnotations: {}
