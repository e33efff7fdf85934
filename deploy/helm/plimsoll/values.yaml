# Values that Cluster Autoscaler's chart also has keep their names and meanings.
# A value that is not listed here is refused, so that none is ignored.

image:
  # No image is published: build deploy/image/Dockerfile, push it, and name it here.
  repository: plimsoll
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# ---- The cloud and its groups

# aws, magnum, clusterapi, gke, gce or externalgrpc.
cloudProvider: aws

# Groups by name: [{name: workers, minSize: 1, maxSize: 10}].
autoscalingGroups: []
# gce: the same, with each name a prefix.
autoscalingGroupsnamePrefix: []

# Groups by discovery, on aws, magnum and clusterapi. It is used when no group is named above.
autoDiscovery:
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

# ---- Behaviour

# Flags. A null value gives a bare flag. A key is cut at its first _, so that a flag can repeat.
extraArgs: {}
# Flags, written out.
customArgs: []
# The priority expander's table: {10: [".*spot.*"]}.
expanderPriorities: {}
# The `policy:` and `prices:` of the configuration file. A change applies without a restart.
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
  # clusterapi: OpenShift's Secret with clouds.yaml, from which quota and server groups are read.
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

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  # Empty is the release's.
  namespace: ""
  interval: 30s
  # Labels by which Prometheus selects it.
  selector: {}

prometheusRule:
  enabled: false
  # Empty is the release's.
  namespace: ""
  # Labels by which Prometheus selects it.
  additionalLabels: {}
  # Empty is Prometheus's own.
  interval: ""
  # The alerts of alerts.yaml, beside this file.
  shippedRules: true
  # More rules. They are a template, so Prometheus's own braces are written {{`{{ $value }}`}}.
  rules: []

podDisruptionBudget:
  maxUnavailable: 1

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

resources:
  requests: { cpu: 50m, memory: 128Mi }

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst

# Variables: {NAME: value}, or {NAME: {name: OBJECT, key: KEY}} from Secrets and ConfigMaps.
extraEnv: {}
extraEnvSecrets: {}
extraEnvConfigMaps: {}
envFromSecret: ""
envFromConfigMap: ""

extraVolumes: []
extraVolumeMounts: []
# {VOLUME: {mountPath: PATH, name: SECRET, items: []}}
extraVolumeSecrets: {}

nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
podLabels: {}
podAnnotations: {}
