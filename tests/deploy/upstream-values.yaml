# Every key of Cluster Autoscaler's chart for Kubernetes 1.35, at its default, by topic.

cloudProvider: aws
cloudConfigPath: ""
autoscalingGroups: []
autoscalingGroupsnamePrefix: []
autoDiscovery:
  clusterName: null
  namespace: null
  labels: []
  roles: [worker]
  tags: [k8s.io/cluster-autoscaler/enabled, "k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}"]

awsRegion: ""
awsAccessKeyID: ""
awsSecretAccessKey: ""
secretKeyRefNameOverride: ""
magnumClusterName: ""
magnumCABundlePath: /etc/kubernetes/ca-bundle.crt
clusterAPIMode: incluster-incluster
clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
clusterAPIKubeconfigSecret: ""
clusterAPIConfigMapsNamespace: ""

azureTenantID: ""
azureSubscriptionID: ""
azureResourceGroup: ""
azureClientID: ""
azureClientSecret: ""
azureUserAssignedIdentityID: ""
azureUseManagedIdentityExtension: false
azureUseWorkloadIdentityExtension: false
azureEnableForceDelete: false
azureEnableVMSSEtag: false
azureVMType: vmss
civoApiUrl: https://api.civo.com
civoApiKey: ""
civoClusterID: ""
civoRegion: ""
kwokConfigMapName: kwok-provider-config

extraArgs: { v: 4, logtostderr: true, stderrthreshold: info }
customArgs: []
expanderPriorities: {}
priorityConfigMapAnnotations: {}

image: { repository: registry.k8s.io/autoscaling/cluster-autoscaler, tag: v1.35.0, pullPolicy: IfNotPresent, pullSecrets: [] }
replicaCount: 1
revisionHistoryLimit: 10
updateStrategy: {}
deployment: { annotations: {}, selector: {} }
podDisruptionBudget: { maxUnavailable: 1, annotations: {}, selector: {} }
vpa: { enabled: false, updateMode: Auto, recommender: default, containerPolicy: {} }

priorityClassName: system-cluster-critical
resources: {}
securityContext: {}
containerSecurityContext: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
hostNetwork: false
dnsPolicy: ClusterFirst
dnsConfig: {}
initContainers: []
extraEnv: {}
extraEnvSecrets: {}
extraEnvConfigMaps: {}
envFromSecret: ""
envFromConfigMap: ""
extraVolumes: []
extraVolumeMounts: []
extraVolumeSecrets: {}

rbac:
  create: true
  clusterScoped: true
  pspEnabled: false
  annotations: {}
  additionalRules: []
  serviceAccount: { create: true, name: "", annotations: {}, automountServiceAccountToken: true }
service:
  create: true
  type: ClusterIP
  portName: http
  servicePort: 8085
  labels: {}
  annotations: {}
  selector: {}
  clusterIP: ""
  externalIPs: []
  loadBalancerIP: ""
  loadBalancerSourceRanges: []
serviceMonitor:
  enabled: false
  namespace: monitoring
  selector: { release: prometheus-operator }
  annotations: {}
  path: /metrics
  interval: 10s
  relabelings: {}
  metricRelabelings: {}
prometheusRule: { enabled: false, namespace: monitoring, additionalLabels: {}, interval: null, rules: [] }

nameOverride: ""
fullnameOverride: ""
additionalLabels: {}
podLabels: {}
podAnnotations: {}
extraObjects: []
kubeTargetVersionOverride: ""
